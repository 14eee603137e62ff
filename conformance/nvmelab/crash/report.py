"""What a run has found: as text, as a page, and for a CI server."""

import math
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from nvmelab.crash.job import Command, Job, arguments
from nvmelab.crash.recording import Recording
from nvmelab.crash.search import Failure, Findings, last_line
from nvmelab.crash.steps import State, Step
from nvmelab.report.templating import environment_of
from nvmelab.report.text import counted, excerpt, one_line, printable

NEIGHBOURS = 6
"""How many steps the timeline shows on each side of a lost write, and of the cut."""
MOST_ROWS, MOST_LISTED = 400, 8


class Row(NamedTuple):
    step: Step
    fate: str
    """`lost`, `torn`, `cached` if it was at risk and is kept, `later` than the cut, or empty."""
    lost: str
    skipped: int
    """How many steps are left out before it."""


@dataclass
class Report:
    job: Job
    recording: Recording
    findings: Findings
    out: Path

    def headline(self) -> str:
        findings = self.findings
        if findings.failures:
            return f"{findings.failed} of {counted(findings.tried, 'state')} failed the check"
        return f"{counted(findings.tried, 'state')} passed the check"

    def coverage(self) -> str:
        findings, steps = self.findings, self.recording.steps
        changes, flushes = (sum(s.kind == kind for s in steps) for kind in ("change", "flush"))
        run = f"The workload made {counted(changes, 'change')} and {counted(flushes, 'sync')}."
        if findings.is_exhausted:
            return f"{run} Every distinct state was tried."
        bound = findings.upper_bound
        size = f"{bound:,}" if bound < 10**9 else f"10^{math.ceil(math.log10(bound))}"
        return f"{run} That allows at most {size} states, of which {findings.tried:,} were tried."

    def cut(self, state: State) -> str:
        shown = [step for step in self.recording.steps[: state.point] if step.kind != "safe"]
        if not shown:
            return "Power cut before the workload's first step"
        last = shown[-1]
        what = f"printing {excerpt(last.action.strip(), 60)}" if last.kind == "output" else last
        return one_line(f"Power cut after step {last.label} ({what})")

    def losses(self, state: State) -> list[str]:
        lines = []
        for step, pieces in state.lost_by_step().items():
            part = f", but only {step.extent(pieces)}" if pieces != step.pieces else ""
            lines.append(one_line(f"step {step.label}: {step}{part}"))
        return lines

    def title(self, failure: Failure) -> str:
        count = len(failure.state.lost_by_step())
        lost = counted(count, "lost write") if count else "nothing lost"
        return f"{self.cut(failure.state)}, with {lost}"

    def replay_command(self, number: int) -> str:
        which = ["--failure", str(number)] if number > 1 else []
        return shlex.join(["nvmelab", "crash", "--replay", str(self.out), *which])

    def describe(self, number: int, failure: Failure) -> str:
        losses, outcome = self.losses(failure.state), failure.outcome
        lines = [f"lost {loss}" for loss in losses[:MOST_LISTED]]
        lines += [f"and {len(losses) - MOST_LISTED} more"] if losses[MOST_LISTED:] else []
        said = f": {excerpt(last_line(outcome), 200)}" if last_line(outcome) else ""
        lines += [f"the check {outcome.ending()}{said}", f"again: {self.replay_command(number)}"]
        return "\n    ".join([f"{number}. {self.title(failure)}", *lines])

    def text(self) -> str:
        failures = [self.describe(*each) for each in enumerate(self.findings.failures, 1)]
        verdict = f"{'FAILED' if failures else 'PASSED'}: {self.headline()}."
        return "\n".join([*failures, self.coverage(), f"{verdict} See {self.out / 'index.html'}"])

    def timeline(self, state: State | None = None) -> Iterator[Row]:
        """The steps around a state's cut and its lost writes, or with no state the first steps."""
        steps = [step for step in self.recording.steps if step.kind != "safe"]
        lost = state.lost_by_step() if state else {}
        places = range(min(len(steps), MOST_ROWS))
        shown = set(places)
        if state:
            cut = sum(step.number < state.point for step in steps)
            marks = [place for place, step in enumerate(steps) if step in lost][:MOST_ROWS]
            shown = {n for at in [*marks, cut] for n in range(at - NEIGHBOURS, at + NEIGHBOURS)}
        previous = -1
        for place in sorted(shown.intersection(range(len(steps)))):
            step, fate = steps[place], ""
            if step in lost:
                fate = "lost" if lost[step] == step.pieces else "torn"
            elif state and step.number >= state.point:
                fate = "later"
            elif state and step.pieces and step.safe_at >= state.point:
                fate = "cached"
            yield Row(step, fate, step.extent(lost.get(step, [])), place - previous - 1)
            previous = place

    def html(self) -> str:
        environment = environment_of("nvmelab.crash")
        environment.filters |= {"command": _as_typed, "excerpt": excerpt}
        return environment.get_template("crash.html").render(report=self, job=self.job)

    def junit(self) -> str:
        findings, root = self.findings, Element("testsuites")
        counts = {
            "tests": str(len(findings.failures) or 1),
            "failures": str(len(findings.failures)),
        }
        suite = SubElement(root, "testsuite", counts, name="nvmelab crash", errors="0")
        suite.set("time", f"{findings.seconds:.3f}")
        for number, failure in enumerate(findings.failures, 1):
            case = SubElement(suite, "testcase", classname="crash", name=f"failure {number}")
            detail = SubElement(case, "failure", message=self.title(failure))
            detail.text = printable(self.describe(number, failure))
            SubElement(case, "system-out").text = printable(failure.outcome.text)
        if not findings.failures:
            case = SubElement(suite, "testcase", classname="crash", name="every state passes")
            SubElement(case, "system-out").text = f"{self.headline()}. {self.coverage()}"
        indent(root)
        return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _as_typed(command: Command) -> str:
    return command if isinstance(command, str) else shlex.join(arguments(command))
