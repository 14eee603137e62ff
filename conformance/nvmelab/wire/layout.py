"""Declares fields as the specifications' figures do: by last and first bit or byte."""

import struct
from typing import ClassVar, Self

_STRUCT_CODES = {2: "H", 4: "I", 8: "Q"}


class Field:
    """`name` is the specification's. By default it is the attribute's name, in capitals."""

    def __init__(self, name: str, place: str, *, is_one_bit: bool = False) -> None:
        self.name, self.place, self.is_one_bit = name, place, is_one_bit

    def __set_name__(self, owner: type, attribute: str) -> None:
        self.name = self.name or ("Reserved" if attribute == "reserved" else attribute.upper())

    def describe(self, owner: type) -> str:
        """As in "NUSE of Identify Namespace (bytes 23:16)"."""
        return f"{self.name} of {title_of(owner)} ({self.place})"


def fields_of(owner: type) -> dict[str, Field]:
    """The fields of a kind of `Word` or `Structure`, by attribute."""
    return {name: field for name, field in vars(owner).items() if isinstance(field, Field)}


def title_of(owner: type) -> str:
    """What messages call a kind of `Word` or `Structure`."""
    return getattr(owner, "TITLE", owner.__name__)


def _place(unit: str, last: int, first: int | None) -> str:
    return f"{unit} {last}" if first in (None, last) else f"{unit}s {last}:{first}"


class Bits(Field):
    """Bits `high` down to `low` of a `Word`."""

    def __init__(self, high: int, low: int | None = None, *, name: str = "") -> None:
        super().__init__(name, _place("bit", high, low), is_one_bit=low in (None, high))
        self.low = high if low is None else low
        self.mask = (2 << high) - (1 << self.low)

    def __get__(self, word: int, owner: type) -> int:
        return (word & self.mask) >> self.low


class Word(int):
    """An integer whose subclasses name its bits."""

    TITLE: ClassVar[str]

    @classmethod
    def of(cls, **fields: int) -> Self:
        """The word with these fields, and zeros elsewhere."""
        return cls(0).replace(**fields)

    def replace(self, **fields: int) -> Self:
        """A copy with these fields changed."""
        word = int(self)
        for name, value in fields.items():
            bits: Bits = vars(type(self))[name]
            if value << bits.low & ~bits.mask:
                raise ValueError(f"{value:#x} does not fit {type(self).__name__}.{name}")
            word = word & ~bits.mask | value << bits.low
        return type(self)(word)

    @property
    def reserved(self) -> int:
        """The bits that are set outside every field."""
        fields = (field for field in vars(type(self)).values() if isinstance(field, Bits))
        return self & ~sum(field.mask for field in fields)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self:#x})"


class Structure:
    """Bytes from a device, whose subclasses name the fields."""

    TITLE: ClassVar[str]

    def __init__(self, raw: bytes) -> None:
        self.raw = raw

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


class Bytes(Field):
    """Bytes `last` down to `first` of a `Structure`."""

    def __init__(self, last: int, first: int, *, name: str = "") -> None:
        super().__init__(name, _place("byte", last, first))
        self.span = slice(first, last + 1)

    def __get__(self, structure: Structure, owner: type) -> bytes:
        return structure.raw[self.span]


class Unsigned(Field):
    """A little-endian number in a `Structure`, or the given bits of it."""

    def __init__(
        self, last: int, first: int | None = None, bits: Bits | None = None, *, name: str = ""
    ) -> None:
        place = _place("byte", last, first) + (f", {bits.place}" if bits else "")
        super().__init__(name, place, is_one_bit=bool(bits and bits.is_one_bit))
        self.span = slice(last if first is None else first, last + 1)
        self.bits = bits

    def __get__(self, structure: Structure, owner: type) -> int:
        number = int.from_bytes(structure.raw[self.span], "little")
        return self.bits.__get__(number, owner) if self.bits else number


def numbers(raw: bytes, size: int) -> list[int]:
    """An array of little-endian numbers of `size` bytes each."""
    if size in _STRUCT_CODES and len(raw) % size == 0:
        return list(struct.unpack(f"<{len(raw) // size}{_STRUCT_CODES[size]}", raw))
    return [int.from_bytes(raw[at : at + size], "little") for at in range(0, len(raw), size)]
