"""Takes a false condition apart, down to the comparisons that made it false."""

import ast
from collections.abc import Set
from dataclasses import replace
from typing import Any

from nvmelab.explain import glossary
from nvmelab.explain.differences import Comparer, membership
from nvmelab.explain.finding import Finding, Subject
from nvmelab.explain.scope import UNKNOWN, Scope, is_plain
from nvmelab.explain.subjects import comprehension_of, documented, is_constant, key_of, subject_of
from nvmelab.explain.values import entries, like, show, words
from nvmelab.wire import Status
from nvmelab.wire.layout import Field
from nvmelab.wire.maintenance import SanitizeLog

_Operator = type[ast.cmpop]
_RELATIONS: dict[_Operator, str] = {
    ast.Eq: "",
    ast.Is: "",
    ast.NotEq: "other than ",
    ast.IsNot: "other than ",
    ast.Lt: "less than ",
    ast.LtE: "at most ",
    ast.Gt: "more than ",
    ast.GtE: "at least ",
    ast.In: "one of ",
    ast.NotIn: "none of ",
}
_OPPOSITES: dict[_Operator, _Operator] = {
    ast.Eq: ast.NotEq,
    ast.Is: ast.IsNot,
    ast.Lt: ast.GtE,
    ast.Gt: ast.LtE,
    ast.In: ast.NotIn,
}
_OPPOSITES |= {second: first for first, second in _OPPOSITES.items()}
_MIRRORED: dict[_Operator, _Operator] = {
    ast.Lt: ast.Gt,
    ast.Gt: ast.Lt,
    ast.LtE: ast.GtE,
    ast.GtE: ast.LtE,
}
_CHANGES: dict[_Operator, str] = {ast.Gt: "risen", ast.Lt: "fallen", ast.NotEq: "changed"}
_EARLIER = {"before", "earlier", "previous", "original"}
"""Names that tests give to a value that they read before the step under test."""
_OTHER_DATA = "other data of the test"
_WAITS = {"happens", "eventually"}


def findings(scope: Scope, node: ast.expr, wanted: bool = True) -> list[Finding]:
    """Why a condition was not `wanted`. There is always at least one finding."""
    match node:
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return findings(scope, operand, not wanted)
        case ast.BoolOp():
            return _logic(scope, node, wanted)
        case ast.Compare():
            return _chain(scope, node, wanted)
        case ast.Call(func=ast.Name(id="bool"), args=[inner]):
            return findings(scope, inner, wanted)
        case ast.IfExp() if is_plain(choice := scope.value(node.test)):
            return findings(scope, node.body if choice else node.orelse, wanted)
        case ast.Call(func=ast.Name(id="all" | "any" as quantifier), args=[group]):
            return _quantified(scope, group, quantifier == "all", wanted)
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=[awaited, *_]) if (
            name in _WAITS
        ):
            return _waited(scope, awaited, wanted)
    return [_truth(scope, node, wanted)]


def _logic(scope: Scope, node: ast.BoolOp, wanted: bool) -> list[Finding]:
    if isinstance(node.op, ast.And) == wanted:
        # One operand decided, and Python did not evaluate those after it.
        for operand in node.values[:-1]:
            if not is_plain(value := scope.value(operand)):
                break
            if bool(value) != wanted:
                return findings(scope, operand, wanted)
        else:
            return findings(scope, node.values[-1], wanted)
        due = " and ".join(f.expected for v in node.values for f in findings(scope, v, wanted))
        return [Finding.of_claim(due, f"it is not so that {due}")]
    each = [found for operand in node.values for found in findings(scope, operand, wanted)]
    actual = " and ".join(found.actual for found in each)
    expected = ", or ".join(found.expected for found in each)
    return [Finding(actual, expected, actual, has_values=any(f.has_values for f in each))]


def _chain(scope: Scope, node: ast.Compare, wanted: bool) -> list[Finding]:
    found = []
    operands = [node.left, *node.comparators]
    for left, op, right in zip(operands, node.ops, node.comparators, strict=False):
        relation = type(op) if wanted else _OPPOSITES[type(op)]
        if not node.ops[1:] or scope.value(ast.Compare(left, [relation()], [right])) is not True:
            found += _comparison(scope, left, relation, right)
    return found or [_truth(scope, node, wanted)]


def _comparison(
    scope: Scope, left: ast.expr, relation: _Operator, right: ast.expr
) -> list[Finding]:
    if relation in (ast.In, ast.NotIn):
        return [_containment(scope, left, relation, right)]
    if not is_constant(right) and (is_constant(left) or _is_earlier(scope, left, right)):
        left, relation, right = right, _MIRRORED.get(relation, relation), left
    return _relate(scope, left, scope.value(left), relation, right, scope.value(right))


def _relate(
    scope: Scope, left: ast.expr, actual: Any, relation: _Operator, right: ast.expr, due: Any
) -> list[Finding]:
    subject, other = subject_of(scope, left), subject_of(scope, right)
    if actual is UNKNOWN or due is UNKNOWN:
        bound = _RELATIONS[relation] + (other.text if due is UNKNOWN else show(due))
        return [Finding.of_claim(f"{subject.text} is {bound}", f"{subject.text} is not {bound}")]
    if isinstance(left, ast.Compare) and relation is ast.Eq and isinstance(due, int):
        return findings(scope, left, bool(due))
    actual, due = _typed(scope, left, actual), _typed(scope, left, due)
    if relation is ast.Eq and due in ([], set()) and (picked := _picked(scope, left, actual)):
        return [picked]
    earlier = _is_earlier(scope, right, left)
    source = ""
    if other.is_precise and other != subject and not (earlier or is_constant(right)):
        is_brief = isinstance(due, int) and " of values of " not in other.text
        source = f", which is {other.text}" if is_brief else ""
        source = source.replace(subject.text, "its other reading")
    if (
        relation is ast.Eq
        and isinstance(left, ast.ListComp)
        and (found := _of_cases(scope, left, actual, due))
    ):
        return found
    if relation is ast.Eq and (members := _members(left, actual, due)):
        sources = _members(right, due, actual) or [right] * len(members)
        return [
            found
            for member, origin, have, want in zip(members, sources, actual, due, strict=True)
            if have != want
            for found in _relate(scope, member, have, relation, origin, want)
        ] or [Finding.of(subject, show(actual), show(due))]
    if relation is ast.Eq and not (isinstance(actual, int) and (source or earlier)):
        return _comparer(scope, left).differences(subject, actual, due)
    if isinstance(actual, Set) and isinstance(due, Set) and relation in (ast.LtE, ast.GtE):
        if relation is ast.GtE:
            return [membership(subject, due - actual, ())]
        if other.is_precise and not is_constant(right):
            return [membership(other, actual - due, ())]
        return [membership(subject, (), actual - due)]
    have, want = show(like(actual, due)), show(like(due, actual))
    sentence = ""
    if relation is ast.NotEq and isinstance(actual, bytes) and len(set(actual)) > 1:
        have = want = other.text if other != subject else "as it was"
    if earlier and relation is ast.Eq:
        sentence = f"changed from {want} to {have}"
    elif earlier and relation in _CHANGES:
        moved = f"stayed at {have}" if have == want else f"went from {want} to {have}"
        sentence = f"{moved}, and should have {_CHANGES[relation]}"
    elif relation in (ast.NotEq, ast.IsNot):
        sentence = f"is {have}{source}, and should not be"
    finding = Finding.of(subject, have, f"{_RELATIONS[relation]}{want}{source}", sentence)
    # That something changed, or did not, means little without what was done meanwhile.
    return [replace(finding, is_evident=False) if sentence else finding]


def _picked(scope: Scope, node: ast.expr, picked: Any) -> Finding | None:
    """For a comprehension that picks out what is wrong, and so should have found nothing."""
    group = comprehension_of(scope, node)
    if not (group and (filters := group.generators[-1].ifs) and isinstance(picked, list | Set)):
        return None
    wrong, right = (
        " and ".join(found.expected for found in findings(scope, filters[-1], holds))
        for holds in (True, False)
    )
    if isinstance(node, ast.Name) and '"' in wrong:
        # The condition has names that the test made up, so the variable's own name says more.
        return None
    actual = f"for {entries(picked)}, {wrong}"
    if ast.dump(group.elt) == ast.dump(filters[-1]):
        # The list holds the wrong values themselves, and not the cases that have them.
        actual = f"{subject_of(scope, group.elt).text} is {entries(picked)}"
    return Finding(actual, f"in every case {right}", actual)


def _of_cases(scope: Scope, node: ast.ListComp, actual: list[Any], due: Any) -> list[Finding]:
    """The first wrong entry of a list of tuples, whose members have names of their own."""
    if not (isinstance(node.elt, ast.Tuple) and isinstance(due, list) and len(actual) == len(due)):
        return []
    at = next(at for at, each in enumerate(actual) if each != due[at])
    found = _relate(scope, node.elt, actual[at], ast.Eq, ast.Constant(None), due[at])
    place = f"in entry {at}, " if actual[1:] else ""
    return [replace(found[0], sentence=place + found[0].sentence), *found[1:]]


def _members(node: ast.expr, value: Any, other: Any) -> list[ast.expr]:
    """The expressions of a tuple or a list that is written out, if both values are as long."""
    if not isinstance(node, ast.Tuple | ast.List) or not isinstance(other, tuple | list):
        return []
    spread = any(isinstance(member, ast.Starred) for member in node.elts)
    return node.elts if not spread and len(value) == len(other) else []


def _typed(scope: Scope, node: ast.expr, value: Any) -> Any:
    """A completion's status is a bare number, since a device may return any."""
    inner = node.elt if isinstance(node, ast.ListComp | ast.SetComp) else node
    match inner:
        case ast.Attribute(value=owner, attr="status") if scope.kind(owner) is not SanitizeLog:
            return like(value, [Status.SUCCESS])
    return value


def _is_earlier(scope: Scope, node: ast.expr, now: ast.expr) -> bool:
    """Whether `node` is what `now` was before the step under test."""
    root = node
    while isinstance(root, ast.Attribute | ast.Subscript):
        root = root.value
    if not isinstance(root, ast.Name):
        return False
    origin = scope.origin(root)
    if root is node and origin and ast.dump(origin) == ast.dump(now):
        return True
    return root.id in _EARLIER and subject_of(scope, node) == subject_of(scope, now)


def _comparer(scope: Scope, node: ast.expr) -> Comparer:
    compared = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
    others = {
        f'the test\'s data "{words(name)}"'
        if words(name) not in ("", "data")
        else _OTHER_DATA: value
        for name, value in scope.variables.items()
        if isinstance(value, bytes) and name.isidentifier() and name not in compared
    }
    if isinstance(node, ast.Name):
        node = scope.origin(node) or node
    match node:
        case ast.Call(func=ast.Attribute(value=reader, attr="read" | "data_of")):
            for ns in (reader, ast.Attribute(reader, "ns")):
                size = scope.value(ast.Attribute(ast.Attribute(ns, "layout"), "block_size"))
                if size is not UNKNOWN:
                    return Comparer(size, others)
    return Comparer(others=others)


def _containment(scope: Scope, left: ast.expr, relation: _Operator, right: ast.expr) -> Finding:
    member, group = _typed(scope, left, scope.value(left)), scope.value(right)
    subject, whole = subject_of(scope, left), subject_of(scope, right)
    if member is UNKNOWN or not is_plain(group):
        name = subject.text if member is UNKNOWN else show(member)
        claims = [f"{name} is in {whole.text}", f"{name} is not in {whole.text}"]
        return Finding.of_claim(*(claims if relation is ast.In else claims[::-1]))
    member = like(member, group)
    if isinstance(group, range):
        return Finding.of(
            subject, show(member), f"{'outside' if member in group else 'from'} {show(group)}"
        )
    if not (is_constant(right) or isinstance(right, ast.Tuple | ast.List | ast.Set)):
        missing, extra = ([member], []) if relation is ast.In else ([], [member])
        found = membership(whole, missing, extra)
        held = f" (it is {show(like(group, [member]))})" if missing else ""
        return replace(found, sentence=found.sentence + held, actual=found.actual + held)
    if isinstance(member, bytes) and len(member) > 16 and relation is ast.In:
        return Finding.of(subject, show(member), "one of the contents that are allowed")
    return Finding.of(subject, show(member), _RELATIONS[relation] + entries(group))


def _quantified(scope: Scope, group: ast.expr, every: bool, wanted: bool) -> list[Finding]:
    """`every` tells `all` from `any`."""
    value, subject = scope.value(group), subject_of(scope, group)
    if isinstance(group, ast.GeneratorExp):
        if every == wanted and (inner := scope.inside(value)):
            return findings(inner, group.elt, wanted)
        due = " and ".join(found.expected for found in findings(scope, group.elt, wanted))
        if every == wanted:
            return [Finding.of_claim(f"in every case {due}", f"not in every case {due}")]
        return [Finding.of_claim(f"in some case {due}", f"there is no case in which {due}")]
    if isinstance(value, bytes) and not (every or wanted):
        return Comparer().differences(subject, value, bytes(len(value)))
    due = "other than zero" if wanted else "zero"
    due += " throughout" if every == wanted else " somewhere"
    if not is_plain(value):
        return [Finding.of_claim(f"{subject.text} is {due}", f"{subject.text} is not {due}")]
    return [Finding.of(subject, show(value), due)]


def _waited(scope: Scope, awaited: ast.expr, wanted: bool) -> list[Finding]:
    condition = awaited.body if isinstance(awaited, ast.Lambda) else ast.Call(awaited, [], [])
    due = " and ".join(found.expected for found in findings(scope, condition))
    if wanted:
        return [Finding.of_claim(due, f"the host waited in vain until {due}")]
    return [Finding.of_claim(f"it is never so that {due}", due)]


def _truth(scope: Scope, node: ast.expr, wanted: bool) -> Finding:
    value, subject = _typed(scope, node, scope.value(node)), subject_of(scope, node)
    named = node.func if isinstance(node, ast.Call) else node
    if key := key_of(scope, named, glossary.CLAIMS):
        return Finding.of_claim(*glossary.CLAIMS[key][:: 1 if wanted else -1])
    if isinstance(node, ast.Call) and (found := _by_method(scope, node, wanted)):
        return found
    if claim := documented(scope.definition(named), "Whether"):
        return Finding.of_claim(*[claim, f"it is not so that {claim}"][:: 1 if wanted else -1])
    if not wanted and (picked := _picked(scope, node, value)):
        return picked
    field = scope.definition(node) if isinstance(node, ast.Attribute) else None
    if (isinstance(field, Field) and field.is_one_bit) or subject.text.startswith("bit "):
        return Finding.of(subject, str(int(not wanted)), str(int(wanted)))
    if isinstance(value, Status):
        return Finding.of(subject, show(value), "an error" if wanted else show(Status.SUCCESS))
    if value is UNKNOWN and subject.is_precise and isinstance(node, ast.Attribute):
        claims = [f"{subject.text} is not 0", f"{subject.text} is 0"]
        return Finding.of_claim(*claims[:: 1 if wanted else -1])
    if isinstance(value, bool) or not is_plain(value):
        name = getattr(named, "id", None) or getattr(named, "attr", None)
        check = f'the check "{words(name)}"' if name else subject.text
        claims = [f"{check} holds", f"{check} does not hold"]
        return Finding.of_claim(*(claims if wanted else claims[::-1]))
    nothing = "0" if isinstance(value, int | float) else "absent" if value is None else "empty"
    if wanted:
        found = Finding.of(subject, nothing, f"not {nothing}", f"is {nothing}, and should not be")
        return replace(found, has_values=False)
    return Finding.of(subject, show(value), nothing)


def _by_method(scope: Scope, call: ast.Call, wanted: bool) -> Finding | None:
    """For the questions that bytes, sets and regular expressions answer."""
    if not isinstance(call.func, ast.Attribute) or not call.args:
        return None
    subject = subject_of(scope, call.func.value)
    value, argument = scope.value(call.func.value), scope.value(call.args[0])
    match call.func.attr, value, argument:
        case "startswith", bytes(), bytes() if wanted and not value.startswith(argument):
            start = value[: len(argument)]
            comparer = _comparer(scope, call.func.value)
            return comparer.differences(subject, start, argument)[0]
        case "isdisjoint", Set(), list() | Set() if wanted:
            return membership(subject, (), value & set(argument))
        case "fullmatch" | "match" | "search", _, _ if call.args[1:]:
            text = Subject(subject_of(scope, call.args[1]).text)
            form = "of the required form" if wanted else "of another form"
            return Finding.of(text, show(scope.value(call.args[1])), form)
    return None
