"""`--dry-run` for the commands that run tests: its option, and what it prints."""

import argparse
from collections import Counter

from rich.console import Console

from nvmelab.durations import in_words
from nvmelab.errors import COULD_NOT_RUN, LabError
from nvmelab.harness import costs
from nvmelab.report.results import Results, went_wrong
from nvmelab.report.text import one_line
from nvmelab.safety.dry_run import CUT_SHORT, FOLLOWED, DryRun
from nvmelab.safety.permit import Act
from nvmelab.targets.base import GuardedTarget, Target


def add_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--dry-run",
        action="store_true",
        help="only read your drive, and say what these options would send to it, what they would "
        "skip, and about how long that takes",
    )


def begin(target: Target, **other_options: object) -> None:
    """From now on nothing that changes the drive is sent. No other option may be set."""
    if not isinstance(target, GuardedTarget):
        raise LabError(
            f"--dry-run is for a device that the run does not start, and {target.name} is "
            "started afresh: leave it out"
        )
    for name in (name for name, value in other_options.items() if value):
        raise LabError(f"--dry-run cannot be combined with --{name}: leave one out")
    target.guard.dry_run = DryRun()


def summarise(results: Results, dry_run: DryRun, out: Console) -> int:
    """Returns the exit status."""
    run, tests = results["run"], results["tests"]
    reasons = Counter(test["reason"] for test in tests)
    lines = [f"Dry run of {run['target']}: nothing was changed, and no report was written."]
    if device := results["device"]:
        lines.append("Device: {model}, serial {serial}, firmware {firmware}".format_map(device))
    lines += [f"Left changed: {change}" for change in run.get("left_changed", [])]
    lines += ["", f"{reasons[FOLLOWED] + reasons[CUT_SHORT]} of {len(tests)} cases would run."]
    if reasons[CUT_SHORT]:
        lines.append(
            f"{reasons[CUT_SHORT]} of them were followed only in part, so the counts are rough."
        )
    for act in reversed(Act):
        if sent := {name: n for (kind, name), n in dry_run.counts.most_common() if kind is act}:
            lines += ["", f"Would be sent where a test {act.value}:"]
            lines += [f"{count:8}  {name}" for name, count in sent.items()]
    if refused := Counter(test["reason"] for test in tests if test.get("skip") == "no permit"):
        lines += ["", f"{refused.total()} would be skipped for want of a permit:"]
        lines += [f"{count:8}  {reason}" for reason, count in refused.most_common()]
    lines += ["", _duration(results, dry_run)]
    lost = next((test["reason"] for test in tests if went_wrong(test)), None)
    if obstacle := lost or (len(tests) < run["planned"] and run["stopped"]):
        lines.append(f"The dry run is incomplete: {obstacle}")
    for line in lines:
        out.print(one_line(line))
    return COULD_NOT_RUN if obstacle else 0


def _duration(results: Results, dry_run: DryRun) -> str:
    """The dry run's own time. A test that it cut short may have waited, so counts as average."""
    tests = results["tests"]
    followed = [test for test in tests if test["reason"] == FOLLOWED]
    cost = sum(costs.of_case(test["path"]) for test in followed)
    unit = sum(test["duration"] for test in followed) / cost if cost else 0
    seconds = results["run"]["duration"] + dry_run.sanitize_seconds
    for test in (test for test in tests if test["reason"] == CUT_SHORT):
        seconds += unit * costs.of_case(test["path"]) - test["duration"]
    text = f"It would take about {in_words(max(int(float(f'{seconds:.2g}')), 1))}"
    if dry_run.sanitize_seconds:
        text += f", of which the drive estimates {in_words(dry_run.sanitize_seconds)} to sanitize"
    acts = {act for act, _ in dry_run.counts}
    slow = {
        "formats": Act.FORMAT in acts,
        "self-tests": Act.SELF_TEST in acts,
        "sanitize operations": Act.SANITIZE in acts and not dry_run.sanitize_seconds,
    }
    if unknown := [name for name, due in slow.items() if due]:
        text += f", plus the time that the drive needs for {' and '.join(unknown)}"
    return f"{text}."
