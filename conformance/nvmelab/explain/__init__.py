"""Puts a failed test into the specification's words: why it failed, what was due, and what came.

`scope` finds the values of a failed `assert`, `conditions` takes the statement apart, `subjects`
names its operands, and `differences`, `data` and `values` describe what they held.
"""

import re
from typing import NamedTuple

from nvmelab.explain import conditions
from nvmelab.explain.differences import Comparer
from nvmelab.explain.finding import Finding, Subject
from nvmelab.explain.scope import Scope
from nvmelab.explain.values import show
from nvmelab.wire.text import Mismatch

_MOST_FINDINGS = 3
_UNMET = "The device did not do what the test requires."


class Explanation(NamedTuple):
    reason: str
    mismatch: tuple[str, str] | None = None
    """What was expected, and what came."""


def explain(error: AssertionError, requirement: str) -> Explanation:
    """Sends no command, and raises nothing: at worst, the reason is only the requirement."""
    message = str(error).partition("\n")[0]
    requirement = " ".join(requirement.partition("\n\n")[0].split())
    if isinstance(error, Mismatch):
        return Explanation(message, (error.expected, error.actual) if error.expected else None)
    try:
        if scope := Scope.of(error):
            return _of_assertion(scope, message, requirement)
    except Exception:
        # The verdict is reached already, and must outlive any fault in its wording.
        if "assert " in message:
            message = ""
    return Explanation(message or (f"Not met: {requirement}" if requirement else _UNMET))


def require_equal(subject: str, actual: object, expected: object, block_size: int = 0) -> None:
    """For code that pytest does not rewrite. Raises `Mismatch`, worded as an `assert` would be."""
    __tracebackhide__ = True
    if actual != expected:
        found = Comparer(block_size).differences(Subject(subject), actual, expected)[
            :_MOST_FINDINGS
        ]
        raise Mismatch("; ".join(each.sentence for each in found), *_mismatch(found, ""))


def _of_assertion(scope: Scope, message: str, requirement: str) -> Explanation:
    every = conditions.findings(scope, scope.statement.test)
    shown = every[:_MOST_FINDINGS]
    more = f"; and {len(every) - len(shown)} more" if every[len(shown) :] else ""
    text = "; ".join(each.sentence for each in shown) + more
    if scope.statement.msg is None:
        # A helper may have put a context, such as the block format, before pytest's own text.
        context = message.partition("assert ")[0].removesuffix(": ")
    elif scope.has_worded_message:
        if not all(each.has_values for each in shown):
            return Explanation(_capital(message), (requirement or shown[0].expected, message))
        return Explanation(_capital(f"{message}: {text}"), _mismatch(shown, more))
    else:
        label = scope.value(scope.statement.msg)
        if isinstance(label, int) or (isinstance(label, str) and label in message):
            context = f"for {label if isinstance(label, str) else show(label)}"
        else:
            context = f"for {message}" if re.fullmatch(r"[\w ,+-]+", message) else ""
    text = f"{context}, {text}" if context else text
    if requirement and not all(each.is_evident for each in shown):
        return Explanation(f"{requirement.removesuffix('.')}. But {text}", _mismatch(shown, more))
    return Explanation(_capital(text), _mismatch(shown, more))


def _mismatch(findings: list[Finding], more: str) -> tuple[str, str]:
    return "; ".join(f.expected for f in findings), "; ".join(f.actual for f in findings) + more


def _capital(text: str) -> str:
    return text[:1].upper() + text[1:]
