"""Formats and parses sets of ranks as short text, such as "0-3 7", for the annotations of a Job."""

import re
from collections.abc import Iterable
from itertools import groupby


def format_ranges(ranks: Iterable[int]) -> str:
    runs = ([rank for _, rank in run] for _, run in groupby(enumerate(sorted(ranks)), lambda pair: pair[1] - pair[0]))
    return " ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def parse_ranges(text: str, size: int) -> set[int]:
    """Returns the ranks that the text names, of those that a gang of this size has."""
    bounds = re.findall(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", text)
    return {rank for first, last in bounds for rank in range(int(first), min(size, int(last or first) + 1))}
