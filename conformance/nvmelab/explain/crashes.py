"""A test that takes an answer apart breaks if the answer lacks a part. This says which."""

import ast
import traceback

from nvmelab.explain.data import count
from nvmelab.explain.scope import UNKNOWN, Scope, syntax_of
from nvmelab.explain.subjects import subject_of
from nvmelab.explain.values import show


def missing_part(error: BaseException) -> str | None:
    """None unless a subscript or an unpacking assignment raised the error."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    place = traceback.extract_tb(error.__traceback__)[-1]
    span = (place.lineno, place.colno, place.end_lineno, place.end_colno)

    def raised(node: ast.expr) -> bool:
        return (node.lineno, node.col_offset, node.end_lineno, node.end_col_offset) == span

    functions = [n for n in ast.walk(syntax_of(frame)) if isinstance(n, ast.FunctionDef)]
    for function in reversed(functions):
        statement = ast.Assert(ast.Constant(False), lineno=place.lineno or 0)
        scope = Scope(statement, function, dict(frame.f_locals), frame.f_globals)
        for node in ast.walk(function):
            match node, error:
                case ast.Subscript(value=group, slice=index), LookupError() if raised(node):
                    key = scope.value(index)
                    entry = "such entry" if key is UNKNOWN else f"entry {show(key, brief=True)}"
                    lack = "is empty" if key in (0, -1) and type(error) is IndexError else None
                    return f"{subject_of(scope, group).text} {lack or f'has no {entry}'}"
                case ast.Assign(targets=[ast.Tuple() as parts], value=group), ValueError() if (
                    raised(parts)
                ):
                    named = [each for each in parts.elts if not isinstance(each, ast.Starred)]
                    how = "more" if str(error).startswith("too many") else "fewer"
                    size = count(len(named), "entry")
                    return f"{subject_of(scope, group).text} has {how} than {size}"
    return None
