"""Says how data differs from what was due: where, how much, and what it looks like."""

from collections.abc import Mapping
from typing import NamedTuple

from nvmelab.paths.base import UNTOUCHED

_SHOWN = 4
_WHOLE = 8
"""Data of up to this many bytes is compared whole."""
_SHORT = 16
"""Data of up to this many bytes, such as a key, is named by all of them."""
_FILLS = {
    0x00: "zeros",
    0xFF: "all FFh",
    UNTOUCHED: f"the {UNTOUCHED:02X}h that the host's buffer held before",
}


class Difference(NamedTuple):
    """`sentence` follows a subject such as "the data read"; the others complete "... is"."""

    sentence: str
    expected: str
    actual: str


def count(number: int, noun: str) -> str:
    plural = noun[:-1] + "ies" if noun.endswith("y") else noun + "s"
    return f"{number} {noun if number == 1 else plural}"


def summary(data: bytes) -> str:
    if not data:
        return "empty"
    if len(data) > _SHOWN and (fill := _fill(data)):
        return f"{fill} ({len(data)} bytes)"
    text = data.rstrip(b"\0")
    if _SHOWN <= len(text) <= 256 and text.isascii() and text.decode().isprintable():
        return f'"{text.decode()}"'
    if len(data) <= _SHORT:
        return _hex(data)
    return f"{len(data)} bytes that start with {_hex(data[:_SHOWN])}"


def difference(
    actual: bytes, expected: bytes, block_size: int = 0, others: Mapping[str, bytes] | None = None
) -> Difference:
    """`others` is data that might have been returned by mistake, each under a noun phrase."""
    if max(len(actual), len(expected)) <= _WHOLE or not (actual and expected):
        have, want = summary(actual), summary(expected)
        return Difference(f"is {have}, and should be {want}", want, have)
    wrong = [at for at, (a, b) in enumerate(zip(actual, expected, strict=False)) if a != b]
    if len(actual) != len(expected):
        have, want = (f"{count(len(each), 'byte')} long" for each in (actual, expected))
        rest = f"; it differs from byte {wrong[0]}" if wrong else "; the rest agrees"
        return Difference(f"is {have}, and should be {want}{rest}", want, have)
    first, end = wrong[0], wrong[-1] + 1
    if 0 < block_size < len(actual) and len(actual) % block_size == 0:
        blocks = len({at // block_size for at in wrong})
        index, offset = divmod(first, block_size)
        place = f"byte {offset} of block {index}"
        extent = f"{blocks} of {count(len(actual) // block_size, 'block')}"
        end = max(at for at in wrong if at // block_size == index) + 1
    else:
        place, extent = f"byte {first}", f"{len(wrong)} of {len(actual)} bytes"
    have, want = (_hex(each[first : min(first + _SHOWN, end)]) for each in (actual, expected))
    looks = _resemblance(actual, expected, slice(first, end), block_size, others or {})
    if end == first + 1 and (flipped := actual[first] ^ expected[first]).bit_count() == 1:
        start = f"is wrong in {extent}; the first " if wrong[1:] else ""
        sentence = f"{start}has one bit flipped: bit {flipped.bit_length() - 1} of {place}"
    else:
        due = _fill(expected[first:end]) if end - first > _SHOWN else None
        instead = f" in place of {due or want}" if due or not looks else ""
        sentence = f"is wrong in {extent}: from {place} it holds {looks or have}{instead}"
    found = f"{have} at {place}{f', which is {looks}' if looks else ''} ({extent} wrong)"
    return Difference(sentence, f"{want} at {place}", found)


def _resemblance(
    actual: bytes, expected: bytes, span: slice, block_size: int, others: Mapping[str, bytes]
) -> str | None:
    piece = actual[span]
    if len(piece) <= _SHOWN:
        return None
    if fill := _fill(piece):
        return fill
    # Data that is mostly one value, as a log page is, would match anywhere.
    if len(set(piece)) <= _SHOWN:
        return None
    if (at := expected.find(piece)) >= 0:
        if block_size and (at - span.start) % block_size == 0:
            return f"what belongs in block {at // block_size}"
        return f"what belongs at byte {at}"
    if other := next((name for name, other in others.items() if piece in other), None):
        return other
    start = expected[span][:_SHORT]
    if len(set(start)) > _SHOWN and (shift := piece.find(start)) > 0:
        return f"the right data, {count(shift, 'byte')} too far on"
    return None


def _fill(data: bytes) -> str | None:
    return _FILLS.get(data[0], f"all {data[0]:02X}h") if len(set(data)) == 1 else None


def _hex(data: bytes) -> str:
    return " ".join(f"{byte:02X}" for byte in data) + "h"
