"""The contents of results.json, the source of the other reports. See docs/reference/report.md."""

from collections.abc import Iterable
from typing import Literal, NotRequired, TypedDict, get_args

from nvmelab.errors import SkipCause

SCHEMA = 1

Outcome = Literal["passed", "failed", "error", "skipped"]
Verdict = Literal["passed", "failed", "incomplete"]
Cause = Literal["answer", "backtrace", "lost", "test"]
Against = Literal["baseline", "lock", "part", "first run"]
"""What a component differs from. A part is another worker, or another of the merged runs."""
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)
WHOLE_GUEST = "kernel"
"""The path of the kernel tests."""
USUAL_DRIVE = "nvm"
"""Of the drives that the suite chooses, the one that `Results.device` describes."""
NOTHING_RAN = "no test ran: every one was skipped"
"""A value of `run.stopped`."""


class Reference(TypedDict):
    document: str
    section: str


class Evidence(TypedDict):
    traceback: str
    commands: list[str]
    logs: dict[str, str]
    rerun: str
    expected: NotRequired[str]
    actual: NotRequired[str]
    cause: NotRequired[Cause]


class Result(TypedDict):
    id: str
    parameters: str
    path: str
    kernel: str | None
    outcome: Outcome
    reason: str
    spec: str
    references: list[Reference]
    requirement: str
    provisional: str | None
    duration: float
    evidence: Evidence | None
    bench: NotRequired[str | None]
    expected: NotRequired[dict[str, str]]
    conditions: NotRequired[list[str]]
    """The optional things that the test needs, each completing "the controller does ..."."""
    advice: NotRequired[list[str]]
    """Where the device departed from a "should". It has no bearing on the outcome."""
    skip: NotRequired[SkipCause]
    blocked_by: NotRequired[str]
    """The name of the failure that reports what blocked this case."""
    drive: NotRequired[str]
    """The drive that it ran on. `drive_of` gives its key in `drives`."""
    known: NotRequired[str]
    """The baseline's reason, if it lists this failure."""
    part: NotRequired[int]
    """In merged results, the index in `parts` of the run that gave this."""
    setup: NotRequired[str]
    """In results merged from runs with different options, what sets this one's apart."""


class Unplanned(TypedDict):
    """A chosen test that none of the run's paths can carry, and that so has no result."""

    id: str
    reason: str
    references: list[Reference]
    requirement: str
    provisional: str | None
    conditions: list[str]


class NamespaceFacts(TypedDict):
    nsid: int
    command_set: str
    bytes: int | None
    format: str


class DriveFacts(TypedDict):
    """What a drive said of itself before its first test."""

    identity: dict[str, str]
    """As `Results.device`."""
    capacity: int
    """Bytes."""
    namespaces: list[NamespaceFacts]
    formats: list[str]
    """The block formats that it offers."""
    lacks: dict[str, str]
    """By folder of the suite, why the drive does not have that folder's subject."""


class RetriedBoot(TypedDict):
    guest: str
    reason: str
    logs: dict[str, str]


class GuestFacts(TypedDict):
    kernel: str
    release: str
    accelerator: str
    qemu: str


class Component(TypedDict):
    """A piece of the software around the device, such as QEMU or a kernel."""

    version: str
    packages: dict[str, str]
    """The version of each Debian package that it is made from, or else a digest of each file."""


Software = dict[str, Component]


class Change(TypedDict):
    """An empty version means that the package is absent."""

    package: str
    """Empty for the component's own version."""
    expected: str
    actual: str


class Drift(TypedDict):
    component: str
    against: Against
    changes: list[Change]


class Shard(TypedDict):
    index: int
    """From 1."""
    count: int
    plan: NotRequired[str]
    """A digest of the cases of all the shards, so the same in each shard of one run."""


class RunFacts(TypedDict):
    nvmelab: str
    started: str
    duration: float
    host: str
    target: str
    target_options: dict[str, str | list[str]]
    paths: list[str]
    guests: list[GuestFacts]
    planned: int
    stopped: str | None
    kernel_options: NotRequired[list[str]]
    expect: NotRequired[str | None]
    shard: NotRequired[Shard | None]
    selectors: NotRequired[list[str]]
    own_drives: NotRequired[bool]
    """Whether the suite chose a drive for each test, since the user chose no profile."""
    retried_boots: NotRequired[list[RetriedBoot]]
    left_changed: NotRequired[list[str]]
    """Changes to somebody's drive that could not be undone. Such a run does not pass."""
    software: NotRequired[Software]
    drift: NotRequired[list[Drift]]
    """From the lock, and between the parts of the run."""


class Finding(TypedDict):
    """A difference from the baseline. `id`, `parameters`, `path` and `kernel` are a result's."""

    kind: Literal["new failure", "new skip", "vanished", "now passes", "nothing ran"]
    id: str
    parameters: str
    path: str
    kernel: str | None
    detail: str
    part: NotRequired[int]
    setup: NotRequired[str]


class Gate(TypedDict):
    """It passes if there are no findings."""

    baseline: str
    findings: list[Finding]
    drift: NotRequired[list[Drift]]
    """From the baseline's software. It fails nothing, but may be the cause of the findings."""


class Part(TypedDict):
    """One of the runs that were merged."""

    setup: str
    device: dict[str, str]
    run: RunFacts
    baseline: str | None
    drives: NotRequired[dict[str, DriveFacts]]
    unplanned: NotRequired[list[Unplanned]]


class Results(TypedDict):
    schema: int
    verdict: Verdict
    device: dict[str, str]
    run: RunFacts
    tests: list[Result]
    drives: NotRequired[dict[str, DriveFacts]]
    """By name. A device that the user chose is called "device"."""
    unplanned: NotRequired[list[Unplanned]]
    gate: NotRequired[Gate]
    parts: NotRequired[list[Part]]


Key = tuple[str, str, str, str | None, str]


def key_of(test: Result | Finding) -> Key:
    """What tells a result from every other in its file."""
    return test["id"], test["parameters"], test["path"], test["kernel"], test.get("setup", "")


def went_wrong(test: Result) -> bool:
    return test["outcome"] in ("failed", "error")


def is_blocked(test: Result) -> bool:
    """Whether it went wrong through a cause that another failure reports."""
    return test["outcome"] == "skipped" and test.get("skip") == "blocked"


def is_short(results: Results) -> bool:
    return len(results["tests"]) < results["run"]["planned"]


def why_incomplete(results: Results) -> str | None:
    run = results["run"]
    if run["stopped"]:
        return run["stopped"]
    if is_short(results):
        return "some of the planned results are missing"
    return "the drive was not put back as it was found" if run.get("left_changed") else None


def settle(results: Results) -> None:
    """Make `run.stopped` and the verdict agree with the rest of the results."""
    results["run"]["stopped"] = why_incomplete(results)
    results["verdict"] = verdict(results["tests"], results["run"]["stopped"])


def exit_status(results: Results) -> int:
    """0 passed, 1 failed, 2 incomplete. With a gate, its findings decide between 0 and 1."""
    gate = results.get("gate")
    if gate and gate["findings"] and not is_short(results):
        return 1
    if why_incomplete(results):
        return 2
    return 0 if gate or results["verdict"] == "passed" else 1


def findings_besides_failures(results: Results) -> list[Finding]:
    """The gate's findings, without those that are shown anyway as a failure or an error."""
    findings = results["gate"]["findings"] if "gate" in results else []
    shown = {key_of(test) for test in results["tests"] if went_wrong(test)}
    return [each for each in findings if each["kind"] != "new failure" or key_of(each) not in shown]


def verdict(tests: Iterable[Result], stopped: str | None) -> Verdict:
    if stopped:
        return "incomplete"
    counts = tally(tests)
    return "failed" if counts["failed"] or counts["error"] else "passed"


def tally(tests: Iterable[Result]) -> dict[Outcome, int]:
    counts = dict.fromkeys(OUTCOMES, 0)
    for test in tests:
        counts[test["outcome"]] += 1
    return counts


def name_of(test: Result | Finding | Unplanned) -> str:
    parameters = test.get("parameters")
    return f"{test['id']}[{parameters}]" if parameters else test["id"]


def drive_key(name: str, setup: str) -> str:
    """In merged results, drives of one name differ if their runs' options do."""
    return f"{name} ({setup})" if setup else name


def drive_of(test: Result) -> str:
    return drive_key(test.get("drive", ""), test.get("setup", ""))


def route_of(test: Result | Finding) -> str:
    where = ", ".join(filter(None, (test["kernel"], test.get("setup"))))
    return f"{test['path']} ({where})" if where else test["path"]


def by_route(tests: Iterable[Result]) -> dict[str, list[Result]]:
    """The results of each path and kernel, in the order that they ran."""
    routes: dict[str, list[Result]] = {}
    for test in tests:
        routes.setdefault(route_of(test), []).append(test)
    return routes
