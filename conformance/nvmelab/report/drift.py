"""Drift: differences in the software around the device, which can change an outcome too."""

from collections.abc import Iterable, Iterator, Mapping

from nvmelab.report.results import Against, Change, Component, Drift, Result, Results, Software

QEMU, ROOT, ACCELERATOR = "QEMU", "guest root", "accelerator"
NVMELAB, HOST_LINUX = "nvmelab", "Linux of the drive's host"
_AGAINST: dict[Against, str] = {
    "baseline": "differs from the baseline's",
    "lock": "differs from the lock's",
    "part": "differs between the parts of this run",
    "first run": "differs from the first run's",
}
_MOST_NAMED = 3


def linux(kernel: str) -> str:
    """The name of a guest's kernel, as a component."""
    return f"Linux {kernel}"


def software_of(results: Results) -> Software:
    """All that is known of a run's software. Results that record none still have some versions."""
    run = results["run"]
    versions = {NVMELAB: run["nvmelab"], HOST_LINUX: results["device"].get("linux", "")}
    for guest in run["guests"]:
        versions |= {QEMU: guest["qemu"], linux(guest["kernel"]): guest["release"]}
        versions[ACCELERATOR] = guest["accelerator"]
    known = {name: Component(version=text, packages={}) for name, text in versions.items() if text}
    return dict(sorted((known | run.get("software", {})).items()))


def uniform_software_of(results: Results) -> Software:
    """Without the components that were not the same in all parts of the run."""
    mixed = {each["component"] for each in of(results) if each["against"] == "part"}
    return {name: each for name, each in software_of(results).items() if name not in mixed}


def between(expected: Software, actual: Software, against: Against) -> list[Drift]:
    """Only what both have recorded is compared."""
    found = []
    for name, old in expected.items():
        if not (new := actual.get(name)):
            continue
        changes = []
        if old["version"] and new["version"]:
            changes += differences({"": old["version"]}, {"": new["version"]})
        if old["packages"] and new["packages"]:
            changes += differences(old["packages"], new["packages"])
        if changes:
            found.append(Drift(component=name, against=against, changes=changes))
    return found


def differences(expected: Mapping[str, str], actual: Mapping[str, str]) -> list[Change]:
    """Packages that have another version come before those that only one side has."""
    changes = [
        Change(package=name, expected=expected.get(name, ""), actual=actual.get(name, ""))
        for name in sorted(expected.keys() | actual.keys())
        if expected.get(name) != actual.get(name)
    ]
    return sorted(changes, key=lambda change: not (change["expected"] and change["actual"]))


def joined(parts: Iterable[tuple[Software, list[Drift]]]) -> tuple[Software, list[Drift]]:
    """The software and drift of a run that has these parts. The first to have a component wins."""
    software: Software = {}
    found: list[Drift] = []
    for own, drift in parts:
        found += [*drift, *between(software, own, "part")]
        software = own | software
    return dict(sorted(software.items())), distinct(found)


def distinct(found: Iterable[Drift]) -> list[Drift]:
    return list({repr(each): each for each in found}.values())


def of(results: Results) -> list[Drift]:
    """All that is to be said of a run, beginning with what its gate found."""
    gate = results["gate"].get("drift", []) if "gate" in results else []
    return [*gate, *results["run"].get("drift", [])]


def suspects(results: Results, test: Result) -> list[str]:
    """The components that have drifted and took part in the test, unless its failure is known.

    Drift from the lock alone does not count: the baseline may have been made with just that.
    """
    if "known" in test or "gate" not in results:
        return []
    used = {NVMELAB, HOST_LINUX} | ({QEMU} if results["run"]["target"] == "qemu" else set())
    if test["kernel"]:
        used |= {QEMU, ROOT, ACCELERATOR, linux(test["kernel"])}
    drifted = (each["component"] for each in of(results) if each["against"] != "lock")
    return [name for name in dict.fromkeys(drifted) if name in used]


def title(drift: Drift) -> str:
    return f"{drift['component']} {_AGAINST[drift['against']]}"


def sentences(found: Iterable[Drift]) -> Iterator[str]:
    for drift in found:
        yield f"{title(drift)}: {words(drift['changes'])}"


def words(changes: list[Change]) -> str:
    named = [
        f"{change['package']} {change['expected'] or 'absent'} -> {change['actual'] or 'absent'}"
        for change in changes[:_MOST_NAMED]
    ]
    more = [f"and {len(changes) - _MOST_NAMED} more"] if changes[_MOST_NAMED:] else []
    return ", ".join(text.strip() for text in (*named, *more))
