"""Runs a comparison: its options, and its rounds."""

import argparse
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import TypeVar

from nvmelab.errors import LabError
from nvmelab.experiments.fio import site, text
from nvmelab.experiments.fio.chart import Chart
from nvmelab.experiments.fio.drive import Run
from nvmelab.experiments.fio.findings import EMULATED, IOPS, Case, Design, Findings
from nvmelab.experiments.fio.site import Site
from nvmelab.experiments.outcome import Outcome

SHORTEST, LONGEST = 0.1, 3600
MOST_REPEATS = 1000
T = TypeVar("T")


class Comparison(ABC):
    """An experiment that uses fio. A subclass's docstring is its help."""

    PROFILE: str | None = None

    @abstractmethod
    def design(self) -> Design: ...

    def configure(self, parser: argparse.ArgumentParser) -> None:
        site.configure(parser)
        configure_rounds(parser)

    def run(self, options: argparse.Namespace) -> Outcome:
        check_rounds(options)
        design = self.design()
        with ExitStack() as resources:
            place = site.start(options, resources, rival=any(case.rival for case in design.cases))
            measure(design, place, options.repeats, options.seconds)
        size = max(place.drive.block_size, min(case.job.size for case in design.cases))
        sized = len({case.job.size for case in design.cases}) == 1
        setting = (
            f"{place}; {f'{size} B ' if sized else ''}random reads, "
            f"{options.repeats} x {options.seconds:g} s"
        )
        findings = Findings(design, setting, warnings(design, place))
        rounds = {"repeats": options.repeats, "seconds": options.seconds}
        figures = {**place.facts(), **rounds, **text.figures(findings)}
        return Outcome(text.summary(findings), figures, Chart(findings))


def configure_rounds(parser: argparse.ArgumentParser) -> None:
    usual = " (default: %(default)s)"
    parser.add_argument(
        "--seconds", type=float, default=1, metavar="N", help="the length of each run" + usual
    )
    parser.add_argument(
        "--repeats", type=int, default=5, metavar="N", help="rounds of all the cases" + usual
    )


def check_rounds(options: argparse.Namespace) -> None:
    if not SHORTEST <= options.seconds <= LONGEST:
        raise LabError(f"--seconds is the length of one run: use {SHORTEST} to {LONGEST}")
    if not 1 <= options.repeats <= MOST_REPEATS:
        raise LabError(f"--repeats is the number of rounds: use 1 to {MOST_REPEATS}")


def measure(design: Design, place: Site, repeats: int, seconds: float) -> None:
    """Give each case its samples, or the reason why it has none."""
    for case in design.cases:
        case.skipped = place.drive_for(case).obstacle(case.job)
    cases = [case for case in design.cases if not case.skipped]
    for number, order in enumerate(rounds(cases, repeats), start=1):
        print(f"round {number} of {repeats}", file=sys.stderr, flush=True)
        for case in order:
            drive = place.drive_for(case)
            run = drive.read(case.job, seconds, number, timed=design.metric is not IOPS)
            _require_polling(case, run)
            case.command = run.command
            case.samples.append(getattr(run.reading, design.metric.attribute))
            if run.interrupts is not None:
                case.interrupts_per_read.append(run.interrupts / run.all_reads)


def rounds(cases: Sequence[T], repeats: int) -> Iterator[Sequence[T]]:
    """Every other round runs backwards, so that a steady drift favours no case."""
    return (cases[::-1] if number % 2 else cases for number in range(repeats))


def warnings(design: Design, place: Site) -> list[str]:
    found = [EMULATED] if place.accelerator == "tcg" else []
    if not place.filled:
        found.append(
            "Not filled, for lack of --allow-writes. A drive may answer for a block that was "
            "never written without reading its media."
        )
    if any(case.rival for case in design.cases):
        found.append(
            "QEMU's model has ioeventfd=on, and its data in a scratch file in this "
            "machine's page cache. --profile and --set change only the target."
        )
    return found + omissions(design)


def omissions(design: Design) -> list[str]:
    """A warning for each reason why cases were skipped."""
    places: dict[str, dict[str | None, None]] = {}
    for case in design.cases:
        if case.skipped:
            places.setdefault(case.skipped, {})[case.x] = None
    return [f"Not measured: {', '.join(map(str, xs))}. {why}." for why, xs in places.items()]


def _require_polling(case: Case, run: Run) -> None:
    # Without polling, a whole queue of reads needs at least one. Others may use the drive too.
    if case.job.polled and (run.interrupts or 0) * case.job.depth * 4 > run.reading.reads:
        raise LabError(
            f"{run.interrupts} interrupts came during {run.reading.reads} reads that should have "
            f"been polled ({case.series}, {case.x}): stop other users of the drive, and check "
            "that this kernel polls on that path"
        )
