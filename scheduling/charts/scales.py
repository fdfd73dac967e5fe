"""The units of a chart's axis: where its ticks go, and how a value is written."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count

from tenants.formats.units import rough_duration

MAX_INTERVALS = 4  # as many labels as fit across a phone
MINUTE, HOUR, DAY = 60, 3_600, 86_400


def number(value: float) -> str:
    """Formats a number: whole from 100 up, and with three significant figures or fewer below."""
    places = 0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2
    return f"{value:,.{places}f}".rstrip("0").rstrip(".") if places else f"{value:,.0f}"


def _short_number(value: float) -> str:
    for suffix, size in (("M", 1e6), ("k", 1e3)):
        if value >= size:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"


def _short_duration(seconds: float) -> str:
    if seconds > DAY and seconds % (DAY / 2) == 0:
        return f"{seconds / DAY:g} d"
    for name, size in (("d", DAY), ("h", HOUR), ("min", MINUTE)):
        if seconds and seconds % size == 0:
            return f"{seconds // size:g} {name}"
    return f"{seconds:g} s" if seconds else "0"


def _decimal_steps(smallest_power: int = -2) -> Iterator[float]:
    return (digit * 10.0**power for power in count(smallest_power) for digit in (1, 2, 3, 5))


def _whole_steps() -> Iterator[float]:
    return _decimal_steps(0)


def clock_steps() -> Iterator[float]:
    """Yields round lengths of time in seconds, from one second upwards."""
    yield from (unit * amount for unit in (1, MINUTE) for amount in (1, 2, 5, 10, 15, 30))
    yield from (HOUR * amount for amount in (1, 2, 3, 6, 12))
    yield from (DAY * amount for amount in _whole_steps())


def _percent_steps() -> Iterator[float]:
    return (25 if step == 30 else step for step in _decimal_steps())


@dataclass(frozen=True)
class Unit:
    """An axis's name, and its functions for values, tick labels and tick spacing."""

    name: str
    text: Callable[[float], str] = number
    tick_text: Callable[[float], str] = _short_number
    steps: Callable[[], Iterator[float]] = _decimal_steps

    def ticks(self, largest: float) -> list[float]:
        """Returns round values from zero to the first that reaches `largest`."""
        largest = largest or 1
        step = next(step for step in self.steps() if step * MAX_INTERVALS >= largest)
        return [step * index for index in range(max(1, math.ceil(largest / step - 1e-9)) + 1)]


def whole(name: str) -> Unit:
    return Unit(name, steps=_whole_steps)


def duration(name: str) -> Unit:
    """Returns the unit for values in seconds."""
    return Unit(name, rough_duration, _short_duration, clock_steps)


def percent(name: str) -> Unit:
    return Unit(name, lambda value: f"{number(value)}%", lambda value: f"{value:g}%", _percent_steps)
