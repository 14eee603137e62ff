"""The CRCs of the three guards (NVM 1.2, 5.3.1).

A message is held in one integer, as a polynomial over GF(2). Python divides that several times
faster than it can walk a table byte by byte.
"""

from functools import cache, lru_cache

_POLYNOMIALS = {16: 0x1_8BB7, 32: 0x1_1EDC6F41, 64: 0x1_AD93D23594C93659}
_MIRRORED_BYTES = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


@lru_cache(maxsize=1024)
def crc(width: int, message: bytes) -> int:
    """CRC-16/T10-DIF, CRC-32C or CRC-64/NVME."""
    polynomial = _POLYNOMIALS[width]
    if width == 16:
        return _remainder(int.from_bytes(message) << width, polynomial)
    # The wider two take the lowest bit of a byte first, start from all ones, and end inverted.
    ones = (1 << width) - 1
    dividend = int.from_bytes(message.translate(_MIRRORED_BYTES)) << width
    remainder = _remainder(dividend ^ ones << 8 * len(message), polynomial) ^ ones
    return int.from_bytes(remainder.to_bytes(width // 8).translate(_MIRRORED_BYTES), "little")


def _remainder(dividend: int, polynomial: int) -> int:
    """Halves a long dividend again and again: its upper part is multiplied by a known remainder."""
    cut = 1 << dividend.bit_length().bit_length()
    while (cut := cut // 2) > polynomial.bit_length():
        upper, dividend = dividend >> cut, dividend & (1 << cut) - 1
        for exponent in _terms(cut, polynomial):
            dividend ^= upper << exponent
    return _long_division(dividend, polynomial)


@cache
def _terms(power: int, polynomial: int) -> list[int]:
    """The exponents in the remainder of x to this power."""
    remainder = _long_division(1 << power, polynomial)
    return [exponent for exponent in range(remainder.bit_length()) if remainder >> exponent & 1]


def _long_division(dividend: int, polynomial: int) -> int:
    length = polynomial.bit_length()
    while (excess := dividend.bit_length() - length) >= 0:
        dividend ^= polynomial << excess
    return dividend
