"""The summary that ends `nvmelab run`."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from rich.console import Console
from rich.text import Text

from nvmelab.report import PAGE, drift, drives
from nvmelab.report.features import Overview, overview
from nvmelab.report.requirements import STATE_WORDS, Requirement, blocked_by, count
from nvmelab.report.results import (
    Drift,
    Gate,
    Result,
    Results,
    exit_status,
    findings_besides_failures,
    name_of,
    route_of,
    why_incomplete,
)
from nvmelab.report.text import counted, excerpt, one_line

_STYLES = {
    "passed": "green",
    "conforms": "green",
    "failed": "red",
    "fails": "red",
    "error": "magenta",
    "incomplete": "yellow",
    "partly tested": "yellow",
    "untested": "yellow",
    "not supported": "dim",
}
_MOST_LISTED = 30
_MOST_OF_A_KIND = 10
_MOST_NAMED = 4


def console(file: TextIO) -> Console:
    """A console that prints text as it is given, with no markup and no wrapping."""
    return Console(file=file, markup=False, emoji=False, highlight=False, soft_wrap=True)


def headline(test: Result) -> Text:
    return _led_by(test["outcome"], f" {name_of(test)} on {route_of(test)}")


def summarise(results: Results, directory: Path | None, out: Console) -> None:
    found = overview(results)
    paragraphs = [
        list(drift_lines(drift.of(results))),
        *_problems(results, found.requirements),
        list(_advice(found.advised)),
        list(_drives(results)),
        list(_table(found)),
        [
            *warnings(results),
            *_permit_hint(found),
            _verdict_line(results, found),
            *gate_summary(results),
        ],
    ]
    for paragraph in filter(None, paragraphs):
        out.print()
        for line in paragraph:
            out.print(line)
    if directory:
        out.print(f"Report: {one_line(str(directory / PAGE))}")


def drift_lines(found: list[Drift]) -> Iterator[Text]:
    for sentence in drift.sentences(found[:_MOST_LISTED]):
        yield Text.assemble(("DRIFT", "bold yellow"), excerpt(f" {sentence}"))


def warnings(results: Results) -> Iterator[Text]:
    """What happened to the run that no test's outcome shows."""
    run = results["run"]
    for boot in run.get("retried_boots", []):
        why = excerpt(f": {boot['guest']}: {boot['reason']}")
        yield Text.assemble(("BOOT RETRIED", "bold yellow"), why)
    for change in run.get("left_changed", []):
        yield Text.assemble(("LEFT CHANGED", "bold red"), one_line(f": {change}"))


def gate_summary(results: Results) -> Iterator[Text]:
    """A failure is only counted, since it is listed with its evidence. A blocked case is not."""
    if not (gate := results.get("gate")):
        return
    unlisted = findings_besides_failures(results)
    for kind in ("nothing ran", "now passes", "new failure", "new skip", "vanished"):
        found = [finding for finding in unlisted if finding["kind"] == kind]
        for finding in found[:_MOST_OF_A_KIND]:
            where = f" {name_of(finding)} on {route_of(finding)}" if finding["id"] else ""
            line = one_line(f"{where}: {finding['detail']}")
            yield Text.assemble((kind.upper(), "bold red"), line)
        if found[_MOST_OF_A_KIND:]:
            yield Text(f"and {len(found) - _MOST_OF_A_KIND} more")
    yield _gate_line(gate, results)


def _problems(results: Results, requirements: list[Requirement]) -> Iterator[list[Text]]:
    """A paragraph for each requirement that went wrong, unless the baseline expects all of that."""
    blocked = blocked_by(results["tests"])
    unknown = ([test for test in each.wrong if "known" not in test] for each in requirements)
    problems = list(filter(None, unknown))
    for cases in problems[:_MOST_LISTED]:
        first, *others = sorted(cases, key=lambda test: test["outcome"] != "failed")
        lines = [first["reason"]]
        if suspects := drift.suspects(results, first):
            lines.append(f"the cause may be the drift in: {_some(suspects)}")
        if others:
            lines.append(f"also: {_some([_beside(first, other) for other in others])}")
        if victims := blocked.get(first["id"]):
            lines.append(f"blocks: {_some([test['id'] for test in victims])}")
        if evidence := first["evidence"]:
            lines.append(f"rerun: {evidence['rerun']}")
        yield [headline(first), *(Text(f"  {one_line(line)}") for line in lines)]
    if more := len(problems[_MOST_LISTED:]):
        yield [Text(f"{more} more failures and errors are in the report.")]


def _advice(advised: list[Requirement]) -> Iterator[Text]:
    for each in advised[:_MOST_OF_A_KIND]:
        others = f" (and {len(each.advice) - 1} more)" if each.advice[1:] else ""
        line = one_line(f" {each.id}: {each.advice[0]}{others}")
        yield Text.assemble(("ADVICE", "bold cyan"), line)
    if more := len(advised[_MOST_OF_A_KIND:]):
        yield Text(f"The report has advice on {counted(more, 'more requirement')}.")


def _beside(first: Result, other: Result) -> str:
    same = other["parameters"] == first["parameters"]
    return f"on {route_of(other)}" if same else f"[{other['parameters']}] on {route_of(other)}"


def _some(names: list[str]) -> str:
    names = list(dict.fromkeys(names))
    more = f" and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def _drives(results: Results) -> Iterator[Text]:
    run = results["run"]
    if device := results["device"]:
        identity = "{model}, serial {serial}, firmware {firmware}, NVMe {version}"
        yield Text(one_line(f"Device: {identity.format_map(device)} ({run['target']})"))
    if unread := drives.unread_version(results):
        yield Text(unread)
    described = drives.in_order(results)
    for name, drive in described.items():
        label = f"{name}: " if len(described) > 1 else ""
        size, namespaces = drives.size(drive["capacity"]), drives.namespaces(drive)
        facts = f"{size}; namespaces: {namespaces}; formats: {drives.formats(drive)}"
        yield Text(one_line(f"  {label}{facts}"))
    if selectors := run.get("selectors"):
        yield Text(excerpt(f"Only part of the suite was chosen: {' '.join(selectors)}"))


def _table(found: Overview) -> Iterator[Text]:
    """A line is never wrapped, so that `grep` finds a feature with its status."""
    lines = [line for group in found.groups.values() for line in group]
    names = max((len(line.feature.name) for line in lines), default=0)
    statuses = max((len(line.status) for line in lines), default=0)
    for group, own in found.groups.items():
        yield Text(group, "bold")
        for line in own:
            status = line.status.ljust(statuses), _STYLES[line.status]
            name = line.feature.name.ljust(names)
            yield Text.assemble(f"  {name}  ", status, f"  {excerpt(line.detail)}")


def _permit_hint(found: Overview) -> Iterator[Text]:
    if refused := sum(each.cause == "no permit" for each in found.requirements):
        yield Text(
            f"{counted(refused, 'requirement')} would change the drive, which takes "
            "--allow-writes SERIAL, and for some --allow-destructive KINDS."
        )


def _verdict_line(results: Results, found: Overview) -> Text:
    run, tests = results["run"], results["tests"]
    counts = count(found.requirements).items()
    ending = ", ".join(f"{n} {STATE_WORDS[state]}" for state, n in counts if n) or "no results"
    if untested := found.untested_mandatory:
        ending += f" ({len(untested)} mandatory)"
    if found.requirements:
        ending += f", of {counted(len(found.requirements), 'requirement')}"
    ending += f" in {run['duration']:.1f} s"
    if stopped := why_incomplete(results):
        ending = f"{stopped}; {len(tests)} of {run['planned']} done: {ending}"
    return _led_by(results["verdict"], f": {ending}")


def _gate_line(gate: Gate, results: Results) -> Text:
    word = ("passed", "failed", "incomplete")[exit_status(results)]
    counts = Counter[str](finding["kind"] for finding in gate["findings"])
    counts["known failure"] = sum("known" in test for test in results["tests"])
    found = ", ".join(f"{kind}: {count}" for kind, count in counts.items() if count)
    against = f" against {gate['baseline']}" + (f" ({found})" if found else "")
    if gate["findings"] and (drifted := [each["component"] for each in gate.get("drift", [])]):
        against += f", with drift in: {_some(drifted)}"
    return _led_by(word, against, "GATE ")


def _led_by(word: str, rest: str, prefix: str = "") -> Text:
    return Text.assemble((f"{prefix}{word.upper()}", f"bold {_STYLES[word]}"), one_line(rest))
