"""Parses JSON in bounded memory, and refuses what no report could show or write again."""

import json
from typing import Any

MOST_VALUES = 6_000_000
"""A result has about 25."""
MOST_DEPTH = 16
_MOST_DIGITS = 40
"""A capacity is a 128-bit number."""


def parse(data: bytes | bytearray) -> object:
    """Raises ValueError. A value takes far more memory than its text, so they are counted first."""
    if sum(map(data.count, b",[{")) > MOST_VALUES:
        raise ValueError(f"it has more than {MOST_VALUES:,} commas and brackets")
    try:
        document = json.loads(
            data,
            object_pairs_hook=_object,
            parse_int=_integer,
            parse_float=_real,
            parse_constant=_real,
        )
        _check_depth([document], MOST_DEPTH)
    except RecursionError:
        raise ValueError(f"it is nested more than {MOST_DEPTH} deep") from None
    return document


def _object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    found: dict[str, object] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"an object has the key {key!r} twice")
        found[key] = value
    return found


def _integer(text: str) -> int:
    if len(text) > _MOST_DIGITS:
        raise ValueError(f"a number has more than {_MOST_DIGITS} digits")
    return int(text)


def _real(text: str) -> float:
    if not abs(number := float(text)) < 10**_MOST_DIGITS:
        raise ValueError(f"the number {text} is out of range")
    return number


def _check_depth(container: list[Any] | dict[str, Any], room: int) -> None:
    if room < 0:
        raise RecursionError
    for value in container.values() if isinstance(container, dict) else container:
        if isinstance(value, (list, dict)):
            _check_depth(value, room - 1)
