"""Puts a failed test into the specification's words: why it failed, what was due, and what came.

`scope` finds the values of a failed `assert`, `conditions` takes the statement apart, `subjects`
names its operands, and `differences`, `data` and `values` describe what they held.
`crashes` is for a test that broke before its `assert`.
"""

import re
from contextlib import suppress
from typing import NamedTuple, cast

from nvmelab.explain import conditions, crashes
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


def explain(error: BaseException, requirement: str) -> Explanation:
    """Sends no command, and raises nothing: at worst, the reason is only the requirement.

    The error's notes, such as "with 512+8 separate", come first in the reason.
    """
    explanation = _explain(error, " ".join(requirement.partition("\n\n")[0].split()))
    notes = "".join(f"{note}: " for note in getattr(error, "__notes__", ()))
    return explanation._replace(reason=notes + explanation.reason)


def reword(error: BaseException, requirement: str) -> Explanation:
    """As `explain`, and replaces pytest's text in the error and in those that led to it.

    Tracebacks then show the explanation. An error that was reworded before is left as it is.
    """
    if isinstance(error.__context__, AssertionError):
        reword(error.__context__, requirement)
    if known := vars(error).get("nvmelab_explanation"):
        return cast(Explanation, known)
    explanation = vars(error)["nvmelab_explanation"] = explain(error, requirement)
    message, found, _ = f"\n{error}".partition("\nassert ")
    if found:
        # A message of several lines, such as a program's output, is evidence.
        lines = [explanation.reason, *message.splitlines()[2:]]
        if explanation.mismatch:
            lines += map("{}: {}".format, ("expected", "actual"), explanation.mismatch)
        error.args, error.__notes__ = ("\n".join(lines),), []
    return explanation


def explain_crash(error: BaseException) -> str | None:
    """For an exception that is no verdict: the part of an answer that the test missed, if any."""
    with suppress(Exception):
        if missing := crashes.missing_part(error):
            return f"The test could not go on, since {missing} ({type(error).__name__})"
    return None


def require_equal(subject: str, actual: object, expected: object, block_size: int = 0) -> None:
    """For code that pytest does not rewrite. Raises `Mismatch`, worded as an `assert` would be."""
    __tracebackhide__ = True
    if actual != expected:
        every = Comparer(block_size).differences(Subject(subject), actual, expected)
        shown = every[:_MOST_FINDINGS]
        raise Mismatch(_capital("; ".join(each.sentence for each in shown)), *_mismatch(shown, ""))


def _explain(error: BaseException, requirement: str) -> Explanation:
    message = f"\n{error}".partition("\nassert ")[0].strip().partition("\n")[0]
    if isinstance(error, Mismatch):
        return Explanation(message, (error.expected, error.actual) if error.expected else None)
    if message.startswith("DID NOT RAISE"):
        refusal = "the call succeeded, and should have failed"
        return Explanation(_beside(requirement, refusal), ("the call fails", "the call succeeds"))
    # The verdict is reached already, and must outlive any fault in its wording.
    with suppress(Exception):
        if scope := Scope.of(error):
            return _of_assertion(scope, message, requirement)
    return Explanation(message or (f"Not met: {requirement}" if requirement else _UNMET))


def _beside(requirement: str, text: str) -> str:
    return f"{requirement.removesuffix('.')}. But {text}" if requirement else _capital(text)


def _of_assertion(scope: Scope, message: str, requirement: str) -> Explanation:
    every = conditions.findings(scope, scope.statement.test)
    shown = every[:_MOST_FINDINGS]
    more = f"; and {len(every) - len(shown)} more" if every[len(shown) :] else ""
    text = "; ".join(each.sentence for each in shown) + more
    if scope.statement.msg is None:
        context = ""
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
    is_evident = all(each.is_evident for each in shown)
    return Explanation(_beside("" if is_evident else requirement, text), _mismatch(shown, more))


def _mismatch(findings: list[Finding], more: str) -> tuple[str, str]:
    return "; ".join(f.expected for f in findings), "; ".join(f.actual for f in findings) + more


def _capital(text: str) -> str:
    return text[:1].upper() + text[1:]
