"""The values in a failed `assert`, found without running anything that could reach the device.

Most were kept by pytest's rewriting of the statement. The rest are worked out from the frame's
variables, by operations on plain data only.
"""

import ast
import builtins
import dataclasses
import enum
import inspect
import linecache
import operator
import traceback
import typing
from collections.abc import Callable, Mapping
from functools import cached_property
from types import FrameType, GeneratorType, ModuleType
from typing import Any, Self

from nvmelab.wire.layout import Structure, Word

UNKNOWN: Any = type("Unknown", (), {})()
"""Stands for a value that cannot be had safely."""

_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda member, group: member in group,
    ast.NotIn: lambda member, group: member not in group,
}
_PURE = (len, bool, set, sorted, list, tuple, min, max, sum, any, all)
_DISPLAYS = {ast.Tuple: tuple, ast.List: list, ast.Set: set}
_PLAIN = (int, float, str, bytes, bytearray, range, enum.Enum, Structure, type(None))
_CONTAINERS: tuple[type, ...] = (
    tuple,
    list,
    set,
    frozenset,
    dict,
    type({}.keys()),
    type({}.items()),
)


def is_plain(value: object) -> bool:
    """Whether it is mere data, so that comparing or indexing it does nothing else."""
    return isinstance(value, _PLAIN + _CONTAINERS) or dataclasses.is_dataclass(value)


def syntax_of(frame: FrameType) -> ast.Module:
    """That of the file whose code the frame runs."""
    return ast.parse("".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals)))


@dataclasses.dataclass
class Scope:
    statement: ast.Assert
    function: ast.AST
    """The function around the statement."""
    variables: Mapping[str, Any]
    constants: Mapping[str, Any]
    """The module's globals."""
    recorded: Mapping[ast.AST, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, error: BaseException) -> Self | None:
        """None unless an `assert` statement raised the error."""
        *_, (frame, line) = traceback.walk_tb(error.__traceback__)
        tree = syntax_of(frame)
        around = [
            node
            for node in ast.walk(tree)
            if isinstance(node, ast.Assert | ast.FunctionDef)
            and node.lineno <= line <= (node.end_lineno or 0)
        ]
        if not around or not isinstance(statement := around.pop(), ast.Assert):
            return None
        variables = dict(frame.f_locals)
        kept = _temporaries(statement).items()
        recorded = {node: variables[name] for node, name in kept if name in variables}
        return cls(statement, around[-1] if around else tree, variables, frame.f_globals, recorded)

    @property
    def has_worded_message(self) -> bool:
        """As opposed to none, or to one that only names the case, as `assert ..., fid.name`."""
        match self.statement.msg:
            case ast.Constant(value=str()):
                return True
            case ast.JoinedStr(values=parts):
                text = "".join(str(p.value) for p in parts if isinstance(p, ast.Constant))
                return len(text.split()) > 2
        return False

    def inside(self, generator: object) -> Self | None:
        """The scope of a generator expression, at the element where `all` or `any` stopped."""
        if isinstance(generator, GeneratorType) and generator.gi_frame:
            variables = {**self.variables, **generator.gi_frame.f_locals}
            return dataclasses.replace(self, variables=variables)
        return None

    def value(self, node: ast.AST | None) -> Any:
        """What the expression gave, or `UNKNOWN`."""
        if node and node in self.recorded:
            return self.recorded[node]
        try:
            return self._compute(node)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            return UNKNOWN

    def origin(self, name: ast.Name) -> ast.expr | None:
        """The expression that was last assigned to a variable, if that is a plain assignment."""
        earlier = [store for store in self._stores(name.id) if store.lineno < name.lineno]
        last = max(earlier, key=lambda store: store.lineno, default=None)
        for node in ast.walk(self.function):
            match node:
                case ast.Assign(targets=[target], value=value) if target is last:
                    return value
                case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
                    if last in targets and len(targets) == len(values):
                        return values[targets.index(last)]
        return None

    def kind(self, node: ast.AST | None) -> Any:
        """The expression's type, from its value or else from annotations. None if unknown."""
        if (value := self.value(node)) is not UNKNOWN:
            if isinstance(value, list | tuple) and value and not hasattr(value, "_fields"):
                return list[type(value[0])]  # type: ignore[misc]
            return type(value)
        match node:
            case ast.Attribute():
                return _returned(self.definition(node))
            case ast.Call(func=function):
                return _returned(self.definition(function))
            case ast.Subscript(value=group, slice=ast.Slice()):
                return self.kind(group)
            case ast.Subscript(value=group):
                return self._member_kind(group)
            case ast.Name() if loop := self._loop_of(node):
                return self._member_kind(loop.iter) if isinstance(loop.target, ast.Name) else None
        return None

    def definition(self, node: ast.AST) -> Any:
        """The function, class, property or field that a name or an attribute refers to."""
        if not isinstance(node, ast.Attribute):
            return self.value(node)
        owner = self.value(node.value)
        if not isinstance(owner, type | ModuleType):
            owner = self.kind(node.value)
        return inspect.getattr_static(owner, node.attr, UNKNOWN)

    def _compute(self, node: ast.AST | None) -> Any:
        match node:
            case ast.Constant(value=value):
                return value
            case ast.Name():
                return self._variable(node)
            case ast.Attribute(value=owner, attr=name):
                return _attribute(self.value(owner), name)
            case ast.Tuple(elts=parts) | ast.List(elts=parts) | ast.Set(elts=parts):
                return self._apply(lambda *values: _DISPLAYS[type(node)](values), *parts)
            case ast.Subscript(value=group, slice=ast.Slice(lower=low, upper=high, step=None)):
                ends = [end or ast.Constant(None) for end in (low, high)]
                return self._apply(lambda whole, a, b: whole[a:b], group, *ends)
            case ast.Subscript(value=group, slice=index):
                return self._apply(operator.getitem, group, index)
            case ast.UnaryOp(op=sign, operand=operand):
                return self._apply(_OPERATORS[type(sign)], operand)
            case ast.BinOp(left=left, op=op, right=right):
                return self._apply(_OPERATORS[type(op)], left, right)
            case ast.Compare(left=left, ops=ops, comparators=others):
                links = zip(ops, [left, *others], others, strict=False)
                held = [self._apply(_OPERATORS[type(op)], a, b) for op, a, b in links]
                return UNKNOWN if UNKNOWN in held and False not in held else all(held)
            case ast.Call(func=ast.Name() as name, args=arguments, keywords=[]):
                if any(self.value(name) is pure for pure in _PURE):
                    return self._apply(self.value(name), *arguments)
        return UNKNOWN

    def _apply(self, function: Callable[..., Any], *operands: ast.AST) -> Any:
        values = [self.value(operand) for operand in operands]
        return function(*values) if all(map(is_plain, values)) else UNKNOWN

    def _variable(self, name: ast.Name) -> Any:
        # A comprehension's variable is gone, unless this is the scope of its generator.
        if self._loop_of(name) and ".0" not in self.variables:
            return UNKNOWN
        # A variable in an earlier statement may have been given another value since.
        if any(name.lineno <= s.lineno < self.statement.lineno for s in self._stores(name.id)):
            return UNKNOWN
        spaces = (self.variables, self.constants, vars(builtins))
        return next((space[name.id] for space in spaces if name.id in space), UNKNOWN)

    def _stores(self, name: str) -> list[ast.Name]:
        return [n for n in self._names if n.id == name and isinstance(n.ctx, ast.Store)]

    @cached_property
    def _names(self) -> list[ast.Name]:
        return [node for node in ast.walk(self.function) if isinstance(node, ast.Name)]

    def _loop_of(self, name: ast.Name) -> ast.comprehension | None:
        """The clause of a comprehension that binds this use of a name."""
        for node in ast.walk(self.function):
            for loop in getattr(node, "generators", ()):
                binds = any(getattr(each, "id", None) == name.id for each in ast.walk(loop.target))
                if binds and name in ast.walk(node) and name not in ast.walk(loop.iter):
                    return typing.cast(ast.comprehension, loop)
        return None

    def _member_kind(self, group: ast.AST) -> Any:
        return next(reversed(typing.get_args(self.kind(group))), None)


def _attribute(owner: object, name: str) -> Any:
    """A property may send a command, so only those of structures and words are run."""
    if owner is UNKNOWN:
        return UNKNOWN
    if isinstance(owner, Structure | Word | enum.Enum | enum.EnumType | tuple):
        return getattr(owner, name)
    found = inspect.getattr_static(owner, name)
    return UNKNOWN if hasattr(type(found), "__get__") else found


def _returned(definition: Any) -> Any:
    if isinstance(definition, type):
        return definition
    if isinstance(definition, property):
        definition = definition.fget
    elif isinstance(definition, cached_property):
        definition = definition.func
    return getattr(definition, "__annotations__", {}).get("return")


def _temporaries(statement: ast.Assert) -> dict[ast.AST, str]:
    """The hidden variable in which pytest keeps each part of a statement.

    pytest has no public way to learn that, so its rewriter is run again and watched. The import is
    here so that a pytest that has changed costs only the explanation.
    """
    from _pytest.assertion.rewrite import AssertionRewriter

    names: dict[ast.AST, str] = {}

    class Watched(AssertionRewriter):
        def visit(self, node: ast.AST) -> Any:
            result = super().visit(node)
            if isinstance(node, ast.expr) and getattr(result[0], "id", "").startswith("@"):
                names[node] = result[0].id
            return result

    Watched("", None, b"").visit(statement)
    return names
