"""The tables and keys of a profile, from the emulator's schema."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from nvmelab.introspection.emulator import describe

Schema = dict[str, Any]
NUMBER, NAME = "N", "NAME"
"""In a table's path, these stand for a part that the user chooses."""
_PLAIN_TYPES = {"string": "text", "object": "table", "array": "list"}


@dataclass(frozen=True)
class Key:
    name: str
    description: str
    type: str
    """Such as `integer`, or the name of one of the `value_types`."""
    is_list: bool
    choices: list[str]
    default: object
    """None if there is none, or if only the description can say it."""
    is_required: bool
    kinds: list[str]
    """The kinds of namespace that take it, unless all do."""


@dataclass(frozen=True)
class Table:
    path: tuple[str, ...]
    is_list: bool
    description: str
    keys: list[Key]


def tables() -> list[Table]:
    """Every table, each before those within it. The first is the top level."""
    return list(_tables(describe().schema, (), False, ""))


def value_types() -> dict[str, str]:
    """The types that are written in a way of their own, such as `Size`, with how."""
    return {
        name: _description(schema)
        for name, schema in describe().schema["$defs"].items()
        if "properties" not in schema and not _choices(schema)
    }


def _tables(
    schema: Schema, path: tuple[str, ...], is_list: bool, description: str
) -> Iterator[Table]:
    keys, inner = [], list[Table]()
    for name, field in schema["properties"].items():
        _, value = _resolve(field)
        part, member = _member(value)
        type_name, element = _resolve(member or field)
        repeats = value.get("type") in ("array", ["array", "null"])
        if "properties" in element:
            inner += _tables(element, (*path, name, *part), repeats, _description(field))
            continue
        if part:
            type_name, element = _resolve(field)
        keys.append(
            Key(
                name,
                _description(field),
                type_name,
                repeats,
                _choices(element),
                field.get("default"),
                name in schema.get("required", ()),
                field.get("x-kinds", []),
            )
        )
    yield Table(path, is_list, description, keys)
    yield from inner


def _resolve(schema: Schema) -> tuple[str, Schema]:
    """The name and the definition of a value's type, whether or not the value is optional."""
    given = next(it for it in schema.get("anyOf", [schema]) if it.get("type") != "null")
    if "$ref" in given:
        name = given["$ref"].rpartition("/")[2]
        return name, describe().schema["$defs"][name]
    name = given["type"] if isinstance(given["type"], str) else given["type"][0]
    return _PLAIN_TYPES.get(name, name), given


def _member(schema: Schema) -> tuple[tuple[str, ...], Schema | None]:
    """What a list or a map holds, and the part that a map adds to the path."""
    if patterns := schema.get("patternProperties"):
        return (NUMBER,), next(iter(patterns.values()))
    if isinstance(schema.get("additionalProperties"), dict):
        return (NAME,), schema["additionalProperties"]
    return (), schema.get("items")


def _choices(schema: Schema) -> list[str]:
    """Variants that have doc comments are listed apart from the others."""
    groups = schema.get("oneOf", [schema])
    return [
        word for it in groups for word in it.get("enum", [it["const"]] if "const" in it else [])
    ]


def _description(schema: Schema) -> str:
    return " ".join(schema.get("description", "").split())
