"""Lengths of time as people write them."""

import re

from nvmelab.errors import LabError

LONGEST = 7 * 24 * 3600
_UNITS = {
    "ns": 1e-9,
    "us": 1e-6,
    "ms": 1e-3,
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hour", "hours"), 3600.0),
}
_NUMBER = r"[0-9]{1,12}(?:\.[0-9]{0,9})?|\.[0-9]{1,9}"
_PART = re.compile(rf"\s*({_NUMBER})\s*([a-z]+)")


def seconds_in(text: str) -> float | None:
    """The seconds in "90", "90s", "5m" or "1h 30min". None for anything else."""
    lowered = text.strip().lower()
    if re.fullmatch(_NUMBER, lowered):
        lowered += "s"
    parts = _PART.findall(lowered)
    if not parts or _PART.sub("", lowered) or any(unit not in _UNITS for _, unit in parts):
        return None
    return sum(float(number) * _UNITS[unit] for number, unit in parts)


def parse(text: str) -> float:
    if (seconds := seconds_in(text)) is None:
        raise LabError(f"{text!r} is no duration: write it as in 90, 90s, 5m or 1h30m")
    if not 0.001 <= seconds <= LONGEST:
        raise LabError(f"{text!r} is out of range: give from 1ms to {LONGEST // 3600}h")
    return seconds


def in_words(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:g} s"
    hours, rest = divmod(round(seconds), 3600)
    parts = {"h": hours, "min": rest // 60, "s": rest % 60}
    return " ".join(f"{count} {unit}" for unit, count in parts.items() if count)
