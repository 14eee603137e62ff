"""Joins shards, and runs by other paths, kernels or profiles, into one set of results."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from itertools import filterfalse, islice
from pathlib import PurePath
from typing import TypeVar

from nvmelab.errors import LabError
from nvmelab.report import drift
from nvmelab.report.results import (
    NOTHING_RAN,
    SCHEMA,
    USUAL_DRIVE,
    DriveFacts,
    Finding,
    Gate,
    Key,
    Part,
    Result,
    Results,
    RunFacts,
    drive_key,
    key_of,
    name_of,
    route_of,
    verdict,
    went_wrong,
    why_incomplete,
)
from nvmelab.report.text import excerpt

_Entry = TypeVar("_Entry", Result, Finding)
_Item = TypeVar("_Item")
_MAKE_THE_DEVICE = ("profile", "set")
"""The target options that may change a device's identity."""
_NAMED = 10
"""The most missing shards that are listed."""


def merge(runs: Sequence[Results]) -> Results:
    """One set of results with everything in `runs`, which are left as they are.

    A missing shard makes it incomplete. A doubled shard, different devices, and two outcomes
    for one test raise LabError.
    """
    runs = [run for each in runs for run in _unmerged(each)]
    if not runs:
        raise LabError("there are no results to merge")
    _check_devices(runs)
    gaps = [gap for shards in _sharded(runs) for gap in _missing(shards)]
    if len(runs) == 1 and not gaps:
        return runs[0]
    parts = list(map(_part, runs, _setups(runs)))
    tests = _tests(runs, parts)
    idle = {id(run) for shards in _sharded(runs) if any(map(_ran, shards)) for run in shards}
    stops = [_stop(run, may_idle=id(run) in idle) for run in runs]
    stopped = "; ".join(_distinct([*gaps, *stops])) or None
    facts = _facts([part["run"] for part in parts], stopped)
    facts["software"], facts["drift"] = drift.joined(
        (drift.software_of(run), run["run"].get("drift", [])) for run in runs
    )
    # A missing shard is taken to hold at least one case, so that the run has not reached its end.
    facts["planned"] += len(gaps)
    ran = {test["id"] for test in tests}
    unplanned = {each["id"]: each for run in runs for each in run.get("unplanned", [])}
    identified = (run["device"] for run in sorted(runs, key=_lacks_usual_drive) if run["device"])
    merged = Results(
        schema=SCHEMA,
        verdict=verdict(tests, stopped),
        device=next(identified, {}),
        drives=_drives(parts),
        run=facts,
        tests=tests,
        unplanned=[each for id, each in unplanned.items() if id not in ran],
        parts=parts,
    )
    if baselines := _distinct(part["baseline"] for part in parts):
        findings = {
            (finding["kind"], key_of(finding)): finding
            for index, run in enumerate(runs)
            for finding in (_placed(each, index, parts) for each in _findings(run))
            if finding["kind"] != "nothing ran" or id(run) not in idle
        }
        merged["gate"] = Gate(baseline=", ".join(baselines), findings=list(findings.values()))
        gates = (run["gate"] for run in runs if "gate" in run)
        if found := drift.distinct(each for gate in gates for each in gate.get("drift", [])):
            merged["gate"]["drift"] = found
    return merged


def describe(results: Results, identity: dict[str, str] | None = None) -> str:
    """The target and its device, or another of its drives, for a message."""
    device = ", ".join(f"{name} {value}" for name, value in (identity or results["device"]).items())
    return excerpt(f"{results['run']['target']} ({device or 'not identified'})")


def _part(run: Results, setup: str) -> Part:
    return Part(
        setup=setup,
        device=run["device"],
        run=run["run"].copy(),
        baseline=_baseline(run),
        drives=run.get("drives", {}),
        unplanned=run.get("unplanned", []),
    )


def _drives(parts: list[Part]) -> dict[str, DriveFacts]:
    drives: dict[str, DriveFacts] = {}
    for part in parts:
        for name, drive in part.get("drives", {}).items():
            drives.setdefault(drive_key(name, part["setup"]), drive)
    return dict(sorted(drives.items()))


def _lacks_usual_drive(run: Results) -> bool:
    return bool(run["run"].get("own_drives")) and USUAL_DRIVE not in run.get("drives", {})


def _unmerged(results: Results) -> list[Results]:
    """The runs that went into these results, so that merging in steps is merging at once."""
    if not results.get("parts"):
        return [results]
    runs = [
        Results(schema=SCHEMA, verdict="incomplete", device=p["device"], run=p["run"], tests=[])
        for p in results["parts"]
    ]
    for test in results["tests"]:
        runs[test["part"]]["tests"].append(test)
    for index, (run, part) in enumerate(zip(runs, results["parts"], strict=True)):
        run["verdict"] = verdict(run["tests"], why_incomplete(run))
        run["drives"], run["unplanned"] = part.get("drives", {}), part.get("unplanned", [])
        if "gate" in results:
            findings = [f for f in results["gate"]["findings"] if f.get("part", 0) == index]
            baseline = part["baseline"] or results["gate"]["baseline"]
            run["gate"] = Gate(baseline=baseline, findings=findings)
            run["gate"]["drift"] = results["gate"].get("drift", [])
    return runs


def _options(run: Results) -> dict[str, str]:
    """Whatever was chosen that may change an outcome, apart from paths and kernels."""
    facts = run["run"]
    chosen = facts["target_options"] | {
        "kernel-option": facts.get("kernel_options", []),
        "expect": facts.get("expect") or "",
        "linux": run["device"].get("linux", ""),
    }
    return {name: v if isinstance(v, str) else " ".join(v) for name, v in chosen.items() if v}


def _setups(runs: list[Results]) -> list[str]:
    """For each run, the options that not all share. Empty if there are none."""
    options = list(map(_options, runs))
    shared = set.intersection(*(set(each.items()) for each in options))
    own = [{name: v for name, v in each.items() if (name, v) not in shared} for each in options]
    if not any(own):
        return [""] * len(runs)
    profiles = {each["profile"] for each in own if "profile" in each}
    stems = Counter(PurePath(profile).stem for profile in profiles)
    short = {p: PurePath(p).stem for p in profiles if stems[PurePath(p).stem] == 1}

    def word(name: str, value: str) -> str:
        return short.get(value, value) if name in _MAKE_THE_DEVICE else f"{name}={value}"

    return [" ".join(word(*pair) for pair in sorted(each.items())) or "default" for each in own]


def _check_devices(runs: list[Results]) -> None:
    """Profiles of one target may differ in identity. Nothing else may, but a drive's host."""
    identified = [run for run in runs if run["device"]]
    first_of: dict[Hashable, tuple[Results, dict[str, str]]] = {}
    for run in identified:
        first = identified[0]
        made = tuple(map(_options(run).get, _MAKE_THE_DEVICE))
        pairs = [
            (identity, *first_of.setdefault((made, name), (run, identity)))
            for name, identity in _identities(run).items()
        ]
        if run["run"]["target"] != first["run"]["target"]:
            pairs = [pair for pair in pairs if pair[1] is first]
            pairs = pairs or [(run["device"], first, first["device"])]
        for own, other, its in pairs:
            if own | {"linux": ""} != its | {"linux": ""}:
                raise LabError(
                    f"the results are of different devices, {describe(other, its)} and "
                    f"{describe(run, own)}: merge those of one device, "
                    "or use `nvmelab report --compare`"
                )


def _identities(run: Results) -> dict[str, dict[str, str]]:
    """By drive. A device that stands alone takes the usual drive's place."""
    if run["run"].get("own_drives"):
        return {name: drive["identity"] for name, drive in run.get("drives", {}).items()}
    return {USUAL_DRIVE: run["device"]}


def _sharded(runs: list[Results]) -> list[list[Results]]:
    """The shards, by the run that they were cut from."""
    wholes: dict[Hashable, list[Results]] = {}
    for run in runs:
        facts = run["run"]
        if shard := facts.get("shard"):
            chosen = facts["paths"], facts.get("selectors", []), _options(run).items()
            tested = facts["nvmelab"], facts["target"], bool(facts.get("own_drives"))
            whole = shard["count"], shard.get("plan"), *tested, *map(frozenset, chosen)
            wholes.setdefault(whole, []).append(run)
    return list(wholes.values())


def _check_kernels(shards: list[Results]) -> None:
    """The plan's digest has each kernel's name, but a name such as `latest` can move."""
    releases: dict[str, str] = {}
    for guest in (guest for run in shards for guest in run["run"]["guests"]):
        kernel, release = guest["kernel"], guest["release"]
        if (first := releases.setdefault(kernel, release)) != release:
            raise LabError(
                excerpt(f"the kernel {kernel} is {first} in one shard, and {release} in another")
                + ": run them again with one kernel"
            )


def _missing(shards: list[Results]) -> list[str]:
    present: set[int] = set()
    _check_kernels(shards)
    for run in shards:
        shard = run["run"].get("shard")
        assert shard
        index, count = shard["index"], shard["count"]
        if not 1 <= index <= count:
            raise LabError(f"there can be no shard {index} of {count}: run it again")
        if index in present:
            raise LabError(f"shard {index} of {count} is given twice: leave one out")
        present.add(index)
    if len(present) == count:
        return []
    named = list(map(str, islice(filterfalse(present.__contains__, range(1, count + 1)), _NAMED)))
    more = " and more" if len(present) + len(named) < count else ""
    subject = "shard {} of {} is" if len(named) == 1 else "shards {} of {} are"
    return [f"{subject.format(', '.join(named) + more, count)} missing"]


def _tests(runs: list[Results], parts: list[Part]) -> list[Result]:
    """A case that ran twice, with one outcome, is listed and planned only in its first part."""
    tests: dict[Key, Result] = {}
    for index, run in enumerate(runs):
        for test in (_placed(each, index, parts) for each in run["tests"]):
            first = tests.setdefault(key_of(test), test)
            if first is not test:
                parts[index]["run"]["planned"] -= 1
            if first["outcome"] != test["outcome"]:
                raise LabError(
                    excerpt(f"{name_of(test)} on {route_of(test)} has two outcomes, ")
                    + f"{first['outcome']} and {test['outcome']}: "
                    "leave one run out, or use `nvmelab report --compare`"
                )
    return list(tests.values())


def _placed(entry: _Entry, index: int, parts: list[Part]) -> _Entry:
    placed = entry.copy()
    placed["part"] = index
    if setup := parts[index]["setup"]:
        placed["setup"] = setup
    return placed


def _findings(run: Results) -> list[Finding]:
    """A run that was held to no baseline has no known failures, so a gate must not hide any."""
    if "gate" in run:
        return run["gate"]["findings"]
    return [
        Finding(
            kind="new failure",
            id=test["id"],
            parameters=test["parameters"],
            path=test["path"],
            kernel=test["kernel"],
            detail=test["reason"],
        )
        for test in filter(went_wrong, run["tests"])
    ]


def _baseline(run: Results) -> str | None:
    return run["gate"]["baseline"] if "gate" in run else None


def _ran(run: Results) -> bool:
    return any(test["outcome"] != "skipped" for test in run["tests"])


def _stop(run: Results, may_idle: bool) -> str | None:
    """A shard may get nothing but skips, as long as the others ran something."""
    if may_idle and run["run"]["stopped"] == NOTHING_RAN:
        run = run.copy()
        run["run"] = run["run"].copy()
        run["run"]["stopped"] = None
    stopped, shard = why_incomplete(run), run["run"].get("shard")
    if not stopped:
        return None
    return f"shard {shard['index']} of {shard['count']}: {stopped}" if shard else stopped


def _facts(runs: list[RunFacts], stopped: str | None) -> RunFacts:
    """Lists are joined, and of options only those that all runs share are kept."""
    options = runs[0]["target_options"].items()
    kernel_options = runs[0].get("kernel_options", [])
    selectors = [run.get("selectors", []) for run in runs]
    expected = {run.get("expect") for run in runs}
    guests = {tuple(guest.items()): guest for run in runs for guest in run["guests"]}
    return RunFacts(
        nvmelab=", ".join(_distinct(run["nvmelab"] for run in runs)),
        started=min(run["started"] for run in runs),
        duration=round(sum(run["duration"] for run in runs), 3),
        host=", ".join(_distinct(run["host"] for run in runs)),
        target=runs[0]["target"],
        target_options={
            k: v for k, v in options if all(run["target_options"].get(k) == v for run in runs)
        },
        paths=_distinct(path for run in runs for path in run["paths"]),
        guests=list(guests.values()),
        planned=sum(run["planned"] for run in runs),
        stopped=stopped,
        kernel_options=[
            each
            for each in kernel_options
            if all(each in run.get("kernel_options", []) for run in runs)
        ],
        expect=expected.pop() if len(expected) == 1 else None,
        shard=None,
        selectors=_distinct(each for some in selectors for each in some) if all(selectors) else [],
        own_drives=any(run.get("own_drives") for run in runs),
        retried_boots=[boot for run in runs for boot in run.get("retried_boots", [])],
        left_changed=_distinct(change for run in runs for change in run.get("left_changed", [])),
    )


def _distinct(items: Iterable[_Item | None]) -> list[_Item]:
    return list(dict.fromkeys(filter(None, items)))
