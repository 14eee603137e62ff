"""What can be said of a failure: what was expected, what came, and who is at fault."""

import re
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from nvmelab.report.results import WHOLE_GUEST, Result, name_of, route_of, went_wrong

_DIRECT = "direct"
_PASSTHROUGH = ("ioctl", "uring")
_STATUS = re.compile(r"expected (.{1,500}?), got (.+)")


class Fault(NamedTuple):
    who: Literal[
        "Device",
        "Device or test",
        "Probably the device",
        "Probably Linux",
        "Perhaps the drift",
        "Cannot be told",
    ]
    why: str


def expected_and_actual(test: Result) -> tuple[str, str]:
    """Where no values were compared, the requirement stands for what was expected."""
    evidence = test["evidence"]
    if evidence and "expected" in evidence and "actual" in evidence:
        return evidence["expected"], evidence["actual"]
    if statuses := _STATUS.fullmatch(test["reason"]):
        return statuses[1], statuses[2]
    if test["outcome"] == "error":
        return "the test runs to its end", test["reason"]
    return test["requirement"].partition("\n\n")[0] or "the test passes", test["reason"]


def faults(
    tests: Sequence[Result], suspects: Callable[[Result], list[str]] = lambda test: []
) -> dict[int, Fault]:
    """For each failure and error, by its place in `tests`.

    `suspects` gives the drifted components that took part in a test.
    """
    cases: dict[tuple[str, str], list[Result]] = {}
    for test in tests:
        cases.setdefault(_case(test), []).append(test)
    return {
        n: _with_drift(test, cases[_case(test)], suspects)
        for n, test in enumerate(tests)
        if went_wrong(test)
    }


def _with_drift(
    test: Result, everywhere: list[Result], suspects: Callable[[Result], list[str]]
) -> Fault:
    """Drift is cleared by a failure of the same case in which nothing that drifted took part."""
    fault, drifted = _fault(test, everywhere), suspects(test)
    if not drifted or not all(suspects(each) for each in everywhere if went_wrong(each)):
        return fault
    why = f"There is drift in {', '.join(drifted)}, which took part."
    return Fault("Perhaps the drift", f"{why} Otherwise: {fault.who}. {fault.why}")


def _case(test: Result) -> tuple[str, str]:
    return name_of(test), test.get("setup", "")


def _fault(test: Result, everywhere: list[Result]) -> Fault:
    """`everywhere` are the results of the same case, on the same device, by every route."""
    cause = test["evidence"].get("cause") if test["evidence"] else None
    direct = next((each for each in everywhere if each["path"] == _DIRECT), None)
    if cause == "test":
        return Fault("Cannot be told", "The test itself broke, perhaps on an unforeseen answer.")
    if cause == "backtrace":
        return Fault("Probably Linux", "Linux logged a backtrace, which no device should cause.")
    if direct and direct["outcome"] == "failed":
        why = "It also fails" if direct is not test else "It fails"
        why += " on the direct path, where Linux takes no part."
        if test["provisional"]:
            return Fault("Device or test", f"{why} But the test is provisional.")
        return Fault("Device", why)
    if direct is test and cause == "lost":
        return Fault("Device or test", "It died or did not answer in time, and Linux took no part.")
    if test["outcome"] == "error":
        return Fault("Cannot be told", "The test reached no verdict. The logs may say why.")
    sent = [e for e in everywhere if e["path"] in _PASSTHROUGH and e["outcome"] != "skipped"]
    if (
        sent
        and all(map(_answered_wrongly, sent))
        and not (direct and direct["outcome"] == "passed")
    ):
        why = "It fails by passthrough, where Linux only carries the commands and their answers."
        if test["provisional"]:
            return Fault("Device or test", f"{why} But the test is provisional.")
        return Fault("Probably the device", why)
    if passed := [each for each in everywhere if each["outcome"] == "passed"]:
        return Fault(
            "Probably Linux",
            f"The same test passes on {route_of(passed[0])}. It may still be the device, "
            "if Linux drives it in another way here.",
        )
    if test["path"] == WHOLE_GUEST:
        return Fault(
            "Cannot be told",
            "The test is of Linux, but relies on the device. Try another --kernel or --target.",
        )
    return Fault(
        "Cannot be told",
        "Both took part, and no result without Linux is here to compare. "
        "Try the other paths, or another version of Linux.",
    )


def _answered_wrongly(test: Result) -> bool:
    """As opposed to a failure that is an error number or a backtrace from Linux."""
    cause = test["evidence"].get("cause", "answer") if test["evidence"] else None
    return test["outcome"] == "failed" and cause == "answer" and "[Errno " not in test["reason"]
