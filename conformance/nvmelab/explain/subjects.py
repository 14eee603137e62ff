"""Names an operand of an assertion, in the specification's words where it has any."""

import ast
import enum
import inspect
import re
import typing
from typing import Any

from nvmelab.explain import glossary
from nvmelab.explain.finding import Subject
from nvmelab.explain.scope import UNKNOWN, Scope
from nvmelab.explain.values import like, show, words
from nvmelab.wire.layout import Field, Structure, Word, title_of

_SIGNS: dict[type[ast.AST], str] = {
    ast.Add: "plus",
    ast.Sub: "minus",
    ast.Mult: "times",
    ast.Div: "divided by",
    ast.FloorDiv: "divided by",
    ast.Mod: "modulo",
    ast.BitAnd: "masked with",
    ast.BitOr: "together with",
    ast.BitXor: "exclusive-or",
    ast.LShift: "shifted left by",
    ast.RShift: "shifted right by",
}
_SET_OPERATIONS: dict[type[ast.AST], str] = {
    ast.BitAnd: "what {} has in common with {}",
    ast.BitXor: "the difference between {} and {}",
    ast.Sub: "what {} has and {} lacks",
}
_CONVERSIONS = {
    "set",
    "frozenset",
    "list",
    "tuple",
    "dict",
    "sorted",
    "bool",
    "int",
    "bytes",
    "str",
}
_VIEWS = {"keys", "values", "items", "decode", "strip", "rstrip", "splitlines", "raw", "name"}
_AGGREGATES = {"max": "the largest of {}", "min": "the least of {}", "sum": "the total of {}"}
_Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp
UNNAMED = Subject("the value")


def is_constant(node: ast.AST) -> bool:
    """Whether the test itself spells the value out, so that it cannot be the device's."""
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name.isupper()
        case ast.Call() | ast.Subscript():
            return False
    operands = (child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr))
    return not hasattr(node, "generators") and all(map(is_constant, operands))


def key_of(scope: Scope, node: ast.AST, table: Any) -> str | None:
    """The entry of a glossary's table for a function, a method or an attribute."""
    if isinstance(node, ast.Attribute):
        owner = scope.value(node.value)
        owners = getattr(
            owner if isinstance(owner, type) else scope.kind(node.value), "__mro__", ()
        )
        keys = [f"{owner.__name__}.{node.attr}" for owner in owners]
    else:
        keys = [getattr(scope.definition(node), "__qualname__", "")]
    return next((key for key in keys if key in table), None)


def subject_of(scope: Scope, node: ast.AST) -> Subject:
    if is_constant(node) and (value := scope.value(node)) is not UNKNOWN:
        return Subject(show(value, brief=True), True)
    match node:
        case ast.Name():
            return _variable(scope, node)
        case ast.Attribute():
            return _attribute(scope, node)
        case ast.Call():
            return _call(scope, node)
        case ast.Subscript():
            return _part(scope, node)
        case ast.BinOp():
            return _arithmetic(scope, node)
        case ast.UnaryOp(operand=inner) | ast.Starred(value=inner) | ast.NamedExpr(value=inner):
            return subject_of(scope, inner)
        case ast.ListComp() | ast.SetComp() | ast.GeneratorExp() | ast.DictComp():
            return _collected(scope, node)
        case ast.Tuple(elts=members) | ast.List(elts=members) | ast.Set(elts=members) if members:
            each = list(dict.fromkeys(subject_of(scope, member) for member in members))
            text = " and ".join(subject.text for subject in each)
            return Subject(text, all(subject.is_precise for subject in each))
        case ast.Compare(left=left) | ast.BoolOp(values=[left, *_]):
            return Subject(f"the condition on {subject_of(scope, left).text}")
        case ast.IfExp(body=body, orelse=other):
            return subject_of(scope, other if scope.value(node.test) is False else body)
    return UNNAMED


def _variable(scope: Scope, name: ast.Name) -> Subject:
    if origin := scope.origin(name):
        followed = subject_of(scope, origin)
        filled_later = isinstance(origin, ast.List | ast.Dict | ast.Constant)
        if not filled_later and not is_constant(origin) and followed.is_precise:
            return followed
    if isinstance(value := scope.value(name), Structure | Word):
        return Subject(title_of(type(value)), True)
    return Subject(_noun(name.id, value))


def is_plural(noun: str) -> bool:
    return noun.endswith("s") and not noun.endswith(("ss", "us"))


def _noun(identifier: str, value: object) -> str:
    """A variable's name is often an adjective or a plural, so it is put beside a noun."""
    text = words(identifier)
    if isinstance(value, bytes):
        return "the data" if text == "data" else f'the data "{text}"'
    if isinstance(value, list | set | dict):
        return f"the list of {text}" if is_plural(text) else f'the list "{text}"'
    if text.partition(" ")[0] in _PREPOSITIONS:
        return f"the value {text}"
    is_noun = not (text.endswith("ed") or is_plural(text) or text in _ADJECTIVES)
    return f"the {text}" if is_noun else f'the value "{text}"'


_PREPOSITIONS = {"at", "by", "from", "in", "on", "with", "without"}
_ADJECTIVES = {"before", "after", "first", "second", "last", "old", "new", "found", "each", "other"}


def _attribute(scope: Scope, node: ast.Attribute) -> Subject:
    owner, definition = scope.kind(node.value), scope.definition(node)
    if isinstance(definition, Field):
        return Subject(definition.describe(owner), True)
    if key := key_of(scope, node, glossary.VALUES):
        return _phrase(scope, key, node, {})
    if isinstance(kind := scope.kind(node), type) and issubclass(kind, Structure | Word):
        return Subject(title_of(kind), True)
    if node.attr == "reserved" and isinstance(owner, type) and issubclass(owner, Word):
        return Subject(f"the reserved part of {title_of(owner)}", True)
    if node.attr in _VIEWS:
        return subject_of(scope, node.value)
    value = scope.value(node)
    is_list = typing.get_origin(scope.kind(node)) is list
    noun = _noun(node.attr, [] if is_list else value)
    if part := key_of(scope, node, glossary.PARTS):
        noun = f"the {glossary.PARTS[part]}"
    if isinstance(owner, type) and issubclass(owner, Structure | Word):
        return Subject(f"{noun} of {title_of(owner)}", True)
    if (whole := subject_of(scope, node.value)).is_precise:
        return whole.within(f"{noun} of {{}}")
    if isinstance(owner, type) and owner.__module__.startswith("nvmelab.wire."):
        return Subject(f"{noun} of the {words(owner.__name__)}", True)
    return Subject(noun)


def _call(scope: Scope, node: ast.Call) -> Subject:
    function, definition = node.func, scope.definition(node.func)
    name = getattr(function, "id", None) or getattr(function, "attr", "")
    if key := key_of(scope, function, glossary.VALUES):
        return _phrase(scope, key, function, _arguments(definition, node))
    if isinstance(function, ast.Name) and node.args:
        first = subject_of(scope, node.args[0])
        if name == "len":
            is_data = isinstance(scope.value(node.args[0]), bytes)
            return first.within("the length of {}" if is_data else "the number of entries in {}")
        if name == "getattr" and isinstance(field := scope.value(node.args[1]), str):
            return subject_of(scope, ast.Attribute(node.args[0], field, ast.Load()))
        if name == "map" and node.args[1:]:
            return subject_of(scope, ast.Call(node.args[0], [], []))
        if name in _AGGREGATES:
            return subject_of(scope, ast.Tuple(node.args, ast.Load())).within(_AGGREGATES[name])
        if name in _CONVERSIONS or isinstance(definition, enum.EnumType):
            return first
    if isinstance(function, ast.Attribute):
        if name in _VIEWS:
            return subject_of(scope, function.value)
        if name == "join" and node.args and (pieces := comprehension_of(scope, node.args[0])):
            return subject_of(scope, pieces.elt)
        if name in ("from_bytes", "split", "join") and node.args:
            return subject_of(scope, node.args[0])
        if name == "count" and node.args:
            counted = subject_of(scope, node.args[0]).text
            return subject_of(scope, function.value).within(f"the count of {counted} in {{}}")
        if name == "get" and node.args:
            return _part(scope, ast.Subscript(function.value, node.args[0], ast.Load()))
    if isinstance(kind := scope.kind(node), type) and issubclass(kind, Structure | Word):
        return Subject(title_of(kind), True)
    if text := documented(definition, "The"):
        head = re.split(
            r" (?:of|that|in|for|from|on|which|to|with|whose|about|by|a|an|the) ", text
        )[0]
        return Subject(f"the {'list of ' * is_plural(head)}{text}", True)
    return Subject(f'the result of "{words(name)}"') if name else UNNAMED


def comprehension_of(scope: Scope, node: ast.AST) -> _Comprehension | None:
    """The comprehension that an expression is, or that a variable was assigned."""
    found = scope.origin(node) if isinstance(node, ast.Name) else node
    return found if isinstance(found, _Comprehension) else None


def documented(definition: Any, opening: str) -> str | None:
    """The rest of the first clause of a function's docstring, if that starts with this word."""
    text = inspect.getdoc(definition) if inspect.isroutine(definition) else None
    clause = re.match(rf"{opening} ([^.,;:`]+)(?:[.,;:]|$)", text or "")
    return " ".join(clause[1].split()) if clause else None


def _arguments(definition: Any, call: ast.Call) -> dict[str, ast.expr]:
    names = list(inspect.signature(definition).parameters) if callable(definition) else []
    positional = zip((name for name in names if name != "self"), call.args, strict=False)
    return dict(positional) | {each.arg: each.value for each in call.keywords if each.arg}


def _phrase(scope: Scope, key: str, node: ast.AST, arguments: dict[str, ast.expr]) -> Subject:
    """Fill in a glossary's phrase. A part in brackets is left out if its value is not known."""

    def fill(optional: re.Match[str]) -> str:
        before, name, after = optional.groups()
        if name == "self" and isinstance(node, ast.Attribute):
            owner = subject_of(scope, node.value)
            return f"{before}{owner.text}{after}" if owner.is_precise else ""
        root, dot, attribute = name.partition(".")
        source = node.value if root == "self" and isinstance(node, ast.Attribute) else None
        source = source or arguments.get(root)
        value = scope.value(ast.Attribute(source, attribute) if source and dot else source)
        if value is UNKNOWN:
            return ""
        return f"{before}{show(like(value, glossary.KINDS.get(name)), brief=True)}{after}"

    text = re.sub(r"\[([^{]*)\{([\w.]+)\}([^]]*)\]", fill, glossary.VALUES[key])
    return Subject(text, True, key.startswith(glossary.SELF_EVIDENT))


def _part(scope: Scope, node: ast.Subscript) -> Subject:
    whole, group = subject_of(scope, node.value), scope.value(node.value)
    is_data = isinstance(group, bytes) or scope.kind(node.value) is bytes
    is_data |= isinstance(scope.value(node), bytes) and isinstance(node.slice, ast.Slice)
    if isinstance(node.slice, ast.Slice):
        first = scope.value(node.slice.lower or ast.Constant(0))
        end = scope.value(node.slice.upper)
        if not (is_data and isinstance(first, int) and first >= 0):
            return whole.within("a part of {}")
        if isinstance(end, int) and end > 0:
            return whole.within(f"{{}}, in bytes {end - 1}:{first},")
        return whole.within(f"{{}}, from byte {first} on,")
    index = scope.value(node.slice)
    if index is UNKNOWN:
        return whole.within("an entry of {}")
    if isinstance(index, str):
        return Subject(f"the value of {show(index)}", True)
    if isinstance(index, int) and index == -1:
        return whole.within(f"the last {'byte' if is_data else 'entry'} of {{}}")
    return whole.within(f"{'byte' if is_data else 'entry'} {show(index, brief=True)} of {{}}")


def _arithmetic(scope: Scope, node: ast.BinOp) -> Subject:
    left, right = subject_of(scope, node.left), subject_of(scope, node.right)
    if isinstance(node.op, ast.Sub) and left == right:
        return left.within("the change in {}")
    if isinstance(node.op, ast.BitAnd):
        mask = scope.value(node.right)
        if mask == 0xFFFF_FFFF:
            return left
        if isinstance(mask, int) and mask.bit_count() > 1 and "0" not in f"{mask:b}".strip("0"):
            low = (mask & -mask).bit_length() - 1
            return left.within(f"{{}}, in bits {mask.bit_length() - 1}:{low},")
        if isinstance(mask, int) and mask.bit_count() == 1:
            label = getattr(mask, "name", None) or getattr(node.right, "id", "")
            label = f" ({label})" if label.isupper() else ""
            return left.within(f"bit {mask.bit_length() - 1}{label} of {{}}")
    if isinstance(scope.value(node), set | frozenset) and type(node.op) in _SET_OPERATIONS:
        text = _SET_OPERATIONS[type(node.op)].format(left.text, right.text)
        return Subject(text, left.is_precise and right.is_precise)
    text = f"{left.text} {_SIGNS.get(type(node.op), 'with')} {right.text}"
    return Subject(text, left.is_precise and right.is_precise)


def _collected(
    scope: Scope, node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp
) -> Subject:
    loop = node.generators[0]
    member = subject_of(scope, node.value if isinstance(node, ast.DictComp) else node.elt)
    source = subject_of(scope, loop.iter)
    if member.is_precise:
        # An entry of a table is named as "the value retrieved, for 7,".
        is_table = isinstance(node, ast.DictComp)
        return member if is_table else member.within("the list of values of {}")
    if loop.ifs:
        return Subject("the list of those that the test picks out")
    return source if source.is_precise else Subject("the list that the test gathers")
