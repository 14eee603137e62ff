"""Gathers what a run finds, gives its verdict, and writes its report."""

import platform
import signal
import time
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from typing import TypedDict

from nvmelab import gate, report
from nvmelab.errors import LabError
from nvmelab.gate.baseline import Key
from nvmelab.harness.areas import USUAL_DRIVE
from nvmelab.harness.blocking import Clues, block, may_block
from nvmelab.harness.job import Job
from nvmelab.harness.manager import Findings
from nvmelab.harness.options import Options
from nvmelab.harness.routes import Case, Route
from nvmelab.harness.selection import named_by, normalise
from nvmelab.harness.software import Described
from nvmelab.report import drift
from nvmelab.report.results import (
    NOTHING_RAN,
    SCHEMA,
    Result,
    Results,
    RunFacts,
    Shard,
    Unplanned,
    settle,
    verdict,
)

_SIGNALLED = 128


class Plan(TypedDict):
    """What is about to run. It has plain types, since it may come from another process."""

    cases: int
    cost: float
    """Of all the cases, as `costs` estimates it."""
    unplanned: list[Unplanned]
    digest: str
    """Of the cases of all the shards."""
    elsewhere: list[tuple[str, str]]
    """The baseline's keys for the cases of the other shards."""


class Recorder:
    def __init__(self, options: Options, job: Job, baseline: gate.Baseline | None) -> None:
        self.options, self.baseline = options, baseline
        self.plan = Plan(cases=0, cost=0, unplanned=[], digest="", elsewhere=[])
        self.tests: dict[int, Result] = {}
        """By their places in the plan, since workers finish in any order."""
        self.signal: int | None = None
        """The signal that ended the run."""
        self.results: Results | None = None
        """What the report says, once one is written."""
        self.boots = 0
        self._job = job
        self._clues: dict[int, Clues] = {}
        self._found = Findings(device={}, drives={}, guests={}, retried_boots=[])
        self._software: Described = {}, []
        self._started, self._clock = datetime.now(UTC), time.monotonic()

    def found(self, findings: Findings) -> None:
        found = self._found
        self.boots += len(findings["guests"])
        found["device"] = found["device"] or findings["device"]
        found["drives"] = findings["drives"] | found["drives"]
        found["guests"] = found["guests"] | findings["guests"]
        found["retried_boots"] = found["retried_boots"] + findings["retried_boots"]
        if "software" in findings:
            self._software = drift.joined([self._software, findings["software"]])
        if "left_changed" in findings:
            found["left_changed"] = findings["left_changed"]

    def add(self, place: int, result: Result, clues: Clues | None) -> Result:
        """Returns the result as it stands so far. A later failure may yet block it."""
        self.tests[place] = result
        if not clues:
            return result
        self._clues[place] = clues
        causes = ((self.tests[n], c) for n, c in self._clues.items() if n != place and may_block(c))
        return block([*causes, (result, clues)])[-1]

    def is_known(self, result: Result) -> bool:
        """Whether the baseline expects this outcome."""
        return bool(self.baseline and self.baseline.expects(result))

    def begin(self) -> None:
        """If this process is killed outright, an older report does not stand in for this run's."""
        try:
            self._write("the run is still going, or was killed")
        except OSError as error:
            raise LabError(
                f"cannot write the report to {self.options.out} ({error.strerror}): "
                "choose another --out"
            ) from error

    def end(self, stopped: str | None, if_short: str) -> Results:
        """`stopped` is why the run gave up, if it did. `if_short` explains missing results."""
        if self.signal:
            stopped = f"interrupted by {signal.Signals(self.signal).name}"
        elif not stopped and len(self.tests) < self.plan["cases"]:
            stopped = if_short
        return self._write(stopped or self._untested())

    def exit_status(self) -> int:
        """Of a run that has ended."""
        assert self.results
        return _SIGNALLED + self.signal if self.signal else gate.exit_status(self.results)

    def _untested(self) -> str | None:
        """A run does not pass if the device lacks what it was asked to test."""
        tests = list(self.tests.values())
        cases = {Case(t["id"], t["parameters"], Route(t["path"], t["kernel"])): t for t in tests}
        for selector in self._job.selectors:
            named = [cases[case] for case in named_by(selector, cases)]
            if reason := self._absent_area(selector, named) or self._nothing_supported(named):
                return f"{selector.strip()} was not tested, since {reason}"
        return NOTHING_RAN if all(test["outcome"] == "skipped" for test in tests) else None

    def _absent_area(self, selector: str, named: Sequence[Result]) -> str | None:
        drives = [self._found["drives"].get(test.get("drive", "")) for test in named]
        reasons = [drive and drive["lacks"].get(normalise(selector)) for drive in drives]
        return reasons[0] if reasons and all(reasons) and reasons[0] else None

    def _nothing_supported(self, named: Sequence[Result]) -> str | None:
        """A test of how the device refuses a feature is no test of that feature."""
        uses = [t for t in named if not any(c.startswith("not ") for c in t.get("conditions", []))]
        # Another shard may have the tests that ran.
        if self._job.shard or any(test.get("skip") != "not supported" for test in uses):
            return None
        return next(
            (reason for reason, _ in Counter(t["reason"] for t in uses).most_common(1)), None
        )

    def _device(self) -> dict[str, str]:
        drives = self._found["drives"]
        if drives:
            return drives[USUAL_DRIVE if USUAL_DRIVE in drives else min(drives)]["identity"]
        # A bench's drive is not the one under test, and would set a shard apart from the others.
        return {} if self._job.shard else self._found["device"]

    def _write(self, stopped: str | None) -> Results:
        options, shard, guests = self.options, self._job.shard, self._found["guests"]
        tests = block([(test, self._clues.get(n)) for n, test in sorted(self.tests.items())])
        facts = RunFacts(
            nvmelab=version("nvmelab"),
            started=self._started.isoformat(timespec="seconds"),
            duration=round(time.monotonic() - self._clock, 3),
            host=f"{platform.system()} {platform.release()} {platform.machine()}",
            target=options.target.name,
            target_options=options.target.options(),
            paths=options.paths,
            guests=[guests[name] for name in options.kernels if name in guests],
            planned=self.plan["cases"],
            stopped=stopped,
            kernel_options=list(options.kernel_options),
            expect=options.expect,
            shard=shard
            and Shard(index=shard["index"], count=shard["count"], plan=self.plan["digest"]),
            selectors=self._job.selectors,
            own_drives=options.target.is_default,
            retried_boots=self._found["retried_boots"],
            software=self._software[0],
            drift=self._software[1],
        )
        if left_changed := self._found.get("left_changed"):
            facts["left_changed"] = left_changed
        self.results = Results(
            schema=SCHEMA,
            verdict=verdict(tests, stopped),
            device=self._device(),
            drives=dict(sorted(self._found["drives"].items())),
            run=facts,
            tests=tests,
            unplanned=self.plan["unplanned"],
        )
        settle(self.results)
        if self.baseline:
            # A test that no shard has is the first one's to report.
            first = not shard or shard["index"] == 1
            elsewhere = {Key(*key) for key in self.plan["elsewhere"]}
            gate.apply(self.results, self.baseline, elsewhere if first else self.baseline.outcomes)
        if not options.target.dry_run:
            report.write(self.results, options.out)
        return self.results
