"""Makes one fault one failure: a case that only tripped over a reported fault is blocked by it."""

from collections.abc import Sequence
from typing import TypedDict

from nvmelab.report.results import Result, name_of, went_wrong


class Clues(TypedDict):
    """What links a case that went wrong to others. It has plain types, as a worker sends it."""

    fixture_fault: str | None
    """If it went wrong in its set-up or clean-up, a text that is equal for equal causes."""
    sent: list[str]
    """The kinds of command that it sent, as `History` names them."""
    foundation_for: list[str]
    """The kinds of command that it is the plainest test of."""


def block(cases: Sequence[tuple[Result, Clues | None]]) -> list[Result]:
    """The results in the same order. Each that is blocked names one that is still a failure."""
    wrong = {
        n: (test, clues) for n, (test, clues) in enumerate(cases) if clues and went_wrong(test)
    }
    results = [test for test, _ in cases]
    reported: list[tuple[Result, Clues]] = []

    def precedence(n: int) -> tuple[bool, int, int]:
        _, clues = wrong[n]
        is_foundation = bool(clues["foundation_for"]) and not clues["fixture_fault"]
        return not is_foundation, len(clues["sent"]) if is_foundation else 0, n

    for n in sorted(wrong, key=precedence):
        test, clues = wrong[n]
        if cause := next((c for c in reported if _explains(*c, test, clues)), None):
            results[n] = _blocked(test, cause[0])
            # What stands on a foundation that is itself blocked has the same cause.
            if clues["foundation_for"] and not clues["fixture_fault"]:
                reported.append((cause[0], clues))
        elif may_block(clues):
            reported.append((test, clues))
    return results


def may_block(clues: Clues) -> bool:
    return bool(clues["fixture_fault"] or clues["foundation_for"])


def _explains(cause: Result, its: Clues, test: Result, clues: Clues) -> bool:
    # One requirement that fails on several paths or with several parameters is one failure anyway.
    if cause["id"] == test["id"] or _device(cause) != _device(test):
        return False
    if its["fixture_fault"]:
        return its["fixture_fault"] == clues["fixture_fault"]
    # The block path and the kernel tests send their admin commands by ioctl.
    admin_path = "ioctl" if test["path"] in ("block", "kernel") else test["path"]
    same_way = cause["path"] in ("direct", test["path"], admin_path)
    return same_way and set(its["foundation_for"]) <= set(clues["sent"])


def _device(test: Result) -> str | None:
    return test.get("drive") or test.get("bench")


def _blocked(test: Result, cause: Result) -> Result:
    blocked = test.copy()
    blocked["outcome"], blocked["skip"], blocked["evidence"] = "skipped", "blocked", None
    blocked["blocked_by"] = name_of(cause)
    blocked["reason"] = f"blocked by {name_of(cause)}, and ended with: {test['reason']}"
    return blocked
