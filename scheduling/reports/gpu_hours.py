"""An amount of GPU-hours with its cost, and the rule for how much of it is billed."""

from dataclasses import dataclass, fields

PRECISION = 8  # decimal places; beyond them lies the error of floats


def round_to(figure: float, places: int) -> float:
    """Rounds as `round` does, which takes several times as long when it is given places."""
    return round(figure * (scale := 10.0**places)) / scale


@dataclass(frozen=True)
class GpuHours:
    """The GPU-hours of some attempts. What they held is either guaranteed or borrowed."""

    guaranteed: float = 0
    borrowed: float = 0
    lost: float = 0  # the held hours whose work an interruption threw away
    priced: float = 0  # the billed hours during which their pool had a rate
    cost: float = 0

    @property
    def held(self) -> float:
        return self.guaranteed + self.borrowed

    @property
    def billed(self) -> float:
        return max(0.0, round_to(self.held - self.lost, PRECISION))

    @property
    def unpriced(self) -> float:
        return max(0.0, round_to(self.billed - self.priced, PRECISION - 2))


FIGURES = [field.name for field in fields(GpuHours)]
