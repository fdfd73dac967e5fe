"""What a benchmark reports."""

import resource
from dataclasses import dataclass
from importlib import import_module


@dataclass(frozen=True)
class Figure:
    """One measured value. Its target, if it has one, applies at the full size."""

    name: str
    value: float
    unit: str
    at_most: float | None = None
    at_least: float | None = None

    @property
    def target(self):
        if self.at_most is not None:
            return f"≤ {self.at_most:,g}"
        return "" if self.at_least is None else f"≥ {self.at_least:,g}"

    @property
    def is_met(self):
        return (self.at_most is None or self.value <= self.at_most) and (
            self.at_least is None or self.value >= self.at_least
        )


def peak_memory(name="peak memory", at_most=None):
    """Returns the peak resident memory of this whole process so far, its inputs included."""
    return Figure(name, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6, "MB", at_most=at_most)


def figures_of(benchmark, size):
    return list(import_module(f"{__package__}.{benchmark}").measure(size))
