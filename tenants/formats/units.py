"""Parses and formats durations, memory, CPU and Kubernetes quantities.

A parser's ValueError is a sentence for the user.
"""

import re
from decimal import ROUND_CEILING, Decimal
from functools import lru_cache

NUMBER = r"[0-9]{1,20}(?:\.[0-9]{1,9})?|\.[0-9]{1,9}"
QUANTITY = rf"(?:{NUMBER})(?:[eE][+-]?[0-9]{{1,2}})?"  # JSON writers and Kubernetes both use exponents
MAX_DURATION_S = 10 * 365 * 86_400
GIB = 2**30
MAX_BYTES = 2**60
MAX_CPUS = 1_000_000
MAX_QUANTITY = 2**53  # Kubernetes accepts 1e5000

SECONDS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}
TIME_WORDS = {
    word: seconds
    for words, seconds in (
        ("y yr yrs year years", 365 * 86_400),
        ("w wk wks week weeks", 7 * 86_400),
        ("d day days", 86_400),
        ("h hr hrs hour hours", 3_600),
        ("m min mins minute minutes", 60),
        ("s sec secs second seconds", 1),
    )
    for word in words.split()
}
BINARY = {f"{letter}i": 1024**power for power, letter in enumerate("KMGTP", start=1)}
DECIMAL = {letter: 1000**power for power, letter in enumerate("KMGTP", start=1)} | {"k": 1000, "": 1}
QUANTITY_SUFFIXES = {
    suffix: Decimal(1000) ** power for power, suffix in enumerate(("n", "u", "m", "", *"kMGTPE"), start=-3)
} | {f"{letter}i": Decimal(1024) ** power for power, letter in enumerate("KMGTPE", start=1)}


def parse_duration(text: str) -> int:
    """Returns the seconds in `90m`, `1 week`, `1h 30m`, `1:30:00` or `2-12:00:00`. A bare number is seconds."""
    text = text.strip().lower()
    term = rf"({NUMBER})\s*([a-z]++)\s*+(?:,\s*+)?(?:and\s++)?"
    if re.fullmatch(NUMBER, text):
        seconds = Decimal(text)
    elif clock := re.fullmatch(r"(?:([0-9]{1,5})-)?([0-9]{1,6}):([0-5][0-9]):([0-5][0-9])", text):
        seconds = Decimal(
            sum(int(part or 0) * unit for part, unit in zip(clock.groups(), SECONDS.values(), strict=True))
        )
    elif re.fullmatch(f"(?:{term}){{1,6}}", text) and all(word in TIME_WORDS for _, word in re.findall(term, text)):
        seconds = Decimal(sum(Decimal(amount) * TIME_WORDS[word] for amount, word in re.findall(term, text)))
    elif "mo" in text:
        raise ValueError("Months differ in length. Write this duration in days or weeks, like 30 days.")
    else:
        raise ValueError(f"{text[:40]!r} is not a duration. Write it like 90 min, 12h, 2 days, 1 week or 1:30:00.")
    if seconds > MAX_DURATION_S:
        raise ValueError("A duration can be 10 years at most.")
    return _round_up(seconds)


def format_duration(seconds: int) -> str:
    """Formats seconds exactly, as `parse_duration` reads them back: 5400 is `1h30m`."""
    parts = []
    for letter, unit in SECONDS.items():
        amount, seconds = divmod(seconds, unit)
        if amount:
            parts.append(f"{amount}{letter}")
    return "".join(parts) or "0s"


def rough_duration(seconds: float) -> str:
    """Formats seconds for reading, to two units: `3 h 20 min`."""
    whole = round(seconds)
    for name, unit, next_name, next_unit in (("d", 86_400, "h", 3_600), ("h", 3_600, "min", 60), ("min", 60, "s", 1)):
        if whole >= unit:
            rest = whole % unit // next_unit
            return f"{whole // unit} {name}" + (f" {rest} {next_name}" if rest else "")
    return f"{whole} s"


def parse_bytes(text: str) -> int:
    """Returns the bytes in `256Gi`, `256 GiB`, `500M` or `256 GB`. As in Kubernetes, case matters."""
    text = text.strip()
    written = re.fullmatch(rf"({QUANTITY})\s*([A-Za-z]{{0,2}}?)B?", text)
    if written and written[2] == "m":
        raise ValueError(f"{text!r} means thousandths of a byte. Write {written[1]}Mi or {written[1]}M.")
    unit = written and (BINARY | DECIMAL).get(written[2])
    if not written or not unit:
        raise ValueError(f"{text[:40]!r} is not an amount of memory. Write it like 512Mi, 256Gi or 256 GB.")
    amount = _round_up(Decimal(written[1]) * unit)
    if amount > MAX_BYTES:
        raise ValueError("Memory can be 1024Pi at most.")
    return amount


def format_bytes(amount: int) -> str:
    """Formats bytes exactly, as `parse_bytes` reads them back, in Gi where that is exact."""
    for suffix, unit in (("Gi", 1024**3), ("G", 1000**3), ("Mi", 1024**2), ("M", 1000**2), ("Ki", 1024)):
        if amount and amount % unit == 0:
            return f"{amount // unit}{suffix}"
    return str(amount)


def readable_bytes(amount: int) -> str:
    """Formats bytes exactly, but for reading: `4,096 Gi`."""
    written = format_bytes(amount)
    digits = written.rstrip("KMGi")
    return f"{int(digits):,} {written[len(digits) :] or 'bytes'}"


def parse_cpu(text: str) -> int:
    """Returns the millicores in `32`, `0.5` or `500m`."""
    written = re.fullmatch(rf"({QUANTITY})\s*(m?)", text.strip())
    if not written:
        raise ValueError(f"{text.strip()[:40]!r} is not a number of CPUs. Write it like 32, 0.5 or 500m.")
    millis = _round_up(Decimal(written[1]) * (1 if written[2] else 1000))
    if millis > MAX_CPUS * 1000:
        raise ValueError(f"CPUs can be {MAX_CPUS:,} at most.")
    return millis


def format_cpu(millis: int) -> str:
    return f"{millis}m" if millis % 1000 else str(millis // 1000)


@lru_cache(maxsize=4096)
def parse_quantity(text: str, scale: int = 1) -> int:
    """Reads a quantity exactly as Kubernetes writes one, multiplies it by `scale` and rounds it up."""
    written = re.fullmatch(r"\+?([0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:([eE][+-]?[0-9]{1,10})|([A-Za-z]*))", text)
    if not written or (written[3] or "") not in QUANTITY_SUFFIXES:
        raise ValueError(f"{text[:40]!r} is not a Kubernetes quantity. Write it like 4, 500m or 5Gi.")
    number = min(Decimal(written[1] + (written[2] or "")), Decimal("1e30"))  # a larger product could overflow
    amount = number * QUANTITY_SUFFIXES[written[3] or ""] * scale
    return _round_up(min(amount, Decimal(MAX_QUANTITY)))


def _round_up(amount: Decimal) -> int:
    return int(amount.to_integral_value(ROUND_CEILING))
