"""Shows a value as an engineer would write it down, never as Python prints it."""

import dataclasses
import enum
import errno
import re
from collections.abc import Collection, Mapping, Set
from typing import Any

from nvmelab.command import Completion
from nvmelab.explain import data, glossary
from nvmelab.explain.scope import UNKNOWN
from nvmelab.wire import Status, describe_completion
from nvmelab.wire.blocks import Block
from nvmelab.wire.layout import Structure, Word, fields_of, title_of
from nvmelab.wire.text import describe_status

_MOST_ENTRIES = 8
_LONGEST_TEXT = 120


def words(identifier: str) -> str:
    """`change_count` and `ChangeCount` are both "change count"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", identifier).replace("_", " ").lower().split()
    return " ".join(_acronym(word) or word for word in spaced)


def _acronym(word: str) -> str | None:
    stem = word.removesuffix("s")
    return stem.upper() + word[len(stem) :] if stem in _ACRONYMS else None


_ACRONYMS = {
    *("ana", "cid", "cntlid", "cq", "cqe", "crc", "csi", "fdp", "fid", "io", "lba", "lid", "nsid"),
    *("pi", "pid", "prp", "sgl", "sq", "sqe", "sqid", "uuid", "zrwa"),
}


def parts(value: object) -> dict[str, Any] | None:
    """The named parts of a word, a structure or a record. None for anything else."""
    if isinstance(value, Word | Structure):
        return {f.name: getattr(value, name) for name, f in fields_of(type(value)).items()}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return {_part_name(value, name): getattr(value, name) for name in value._fields}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = [field.name for field in dataclasses.fields(value) if field.compare and field.repr]
        return {_part_name(value, name): getattr(value, name) for name in fields}
    return None


def _part_name(record: object, attribute: str) -> str:
    return glossary.PARTS.get(f"{type(record).__name__}.{attribute}") or words(attribute)


def like(value: Any, model: object) -> Any:
    """A bare number as the kind of enumeration or word that it is compared with."""
    if isinstance(model, list | tuple | Set) and model and type(value) in (int, list, set):
        member = next(iter(model))
        if type(value) is int:
            return like(value, member)
        if len({type(each) for each in model}) == 1:
            return type(value)(like(each, member) for each in value)
    if type(value) is int and isinstance(model, enum.IntEnum | enum.IntFlag | Word):
        try:
            return type(model)(value)
        except ValueError:
            pass
    return value


def show(value: Any, *, brief: bool = False) -> str:
    """`brief` is for a value among others."""
    match value:
        case None:
            return "absent"
        case bool():
            return "true" if value else "false"
        case Status():
            return describe_status(value)
        case enum.Flag():
            return f"{(value.name or 'none').replace('|', ' and ')} ({value.value:X}h)"
        case enum.IntEnum() if value >= 0 and not brief:
            return f"{value.name} ({value:X}h)"
        case enum.Enum():
            return value.name
        case Word():
            fields = [f"{name} {each}" for name, each in (parts(value) or {}).items() if each]
            if reserved := value.reserved:
                fields.append(f"reserved bits {reserved:X}h")
            return f"{value:X}h ({', '.join(fields)})" if fields else f"{value:X}h"
        case int():
            return _number(value, brief)
        case float():
            return f"{value:.4g}"
        case str():
            return f'"{value[:_LONGEST_TEXT]}{"..." * (len(value) > _LONGEST_TEXT)}"'
        case bytes() | bytearray():
            return data.summary(bytes(value))
        case Block():
            metadata = f" with metadata {data.summary(value.metadata)}" if value.metadata else ""
            return data.summary(value.data) + metadata
        case Completion():
            return describe_completion(value)
        case Structure():
            numbers = {k: v for k, v in (parts(value) or {}).items() if type(v) is int and v}
            held = listing([f"{name} {_number(each, True)}" for name, each in numbers.items()])
            return title_of(type(value)) + (f" with {held}" if held else "")
        case range():
            return f"{value.start} to {value.stop - 1}"
        case re.Match():
            return show(value[0])
    return _compound(value, brief)


def _number(value: int, brief: bool) -> str:
    if -value in errno.errorcode:
        name = "EOPNOTSUPP" if -value == errno.EOPNOTSUPP else errno.errorcode[-value]
        return f"{value} ({name})"
    if value >= 1 << 28:
        return f"{value:X}h"
    return str(value) if brief or value < 256 else f"{value} ({value:X}h)"


def _compound(value: Any, brief: bool) -> str:
    if (named := parts(value)) is not None:
        if "__str__" in vars(type(value)):
            return str(value)
        return f"({listing([f'{k} {show(v, brief=True)}' for k, v in named.items()])})"
    if isinstance(value, dict):
        entries = [f"{show(k, brief=True)}: {show(v, brief=True)}" for k, v in value.items()]
    elif isinstance(value, list | tuple | Set | type({}.values())):
        entries = [show(each, brief=True) for each in in_order(value)]
    else:
        return "something else" if value is UNKNOWN else f"a {words(type(value).__name__)}"
    return f"[{listing(entries)}]" if entries else "none" if brief else "empty"


def in_order(group: Collection[Any]) -> list[Any]:
    """A set's order differs from run to run, and a reason should not."""
    if not isinstance(group, Set | Mapping):
        return list(group)
    return sorted(group, key=lambda each: (0, each) if isinstance(each, int) else (1, show(each)))


def listing(entries: list[str]) -> str:
    rest = len(entries) - _MOST_ENTRIES
    return ", ".join(entries[:_MOST_ENTRIES]) + (f" and {rest} more" if rest > 0 else "")


def entries(group: Collection[Any]) -> str:
    """The members of a group, without brackets."""
    return listing([show(each, brief=True) for each in in_order(group)])
