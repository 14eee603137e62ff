"""`nvmelab baseline`: hold stored results to a baseline, or make the baseline follow them."""

import argparse
import sys
from collections import Counter
from pathlib import Path

from nvmelab import gate, report
from nvmelab.errors import LabError
from nvmelab.harness.options import DEFAULT_OUT
from nvmelab.report import drift, terminal
from nvmelab.report.results import Results
from nvmelab.report.text import excerpt, one_line


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    for action in (check, update):
        subparser = actions.add_parser(
            action.__name__, help=action.__doc__, description=action.__doc__
        )
        subparser.set_defaults(action=action)
        subparser.add_argument("file", type=Path, metavar="FILE", help="the baseline")
        subparser.add_argument(
            "results",
            type=Path,
            nargs="?",
            default=Path(DEFAULT_OUT),
            metavar="DIR",
            help=f"a run's report, or its results.json (default: {DEFAULT_OUT})",
        )
        if action is update:
            subparser.add_argument(
                "--reason", default="", help="the reason of each failure that has none yet"
            )
            subparser.add_argument(
                "--shrink", action="store_true", help="allow most of its results to be dropped"
            )


def main(options: argparse.Namespace) -> int:
    results = report.read(options.results)
    if shard := results["run"].get("shard"):
        raise LabError(
            f"{options.results} is only shard {shard['index']} of {shard['count']}: "
            "join them with `nvmelab report` first"
        )
    status: int = options.action(options, results)
    return status


def check(options: argparse.Namespace, results: Results) -> int:
    """Apply the gate to a run's results, and add its findings to that run's report."""
    gate.apply(results, gate.Baseline.load(options.file))
    directory = options.results if options.results.is_dir() else None
    if directory:
        report.write(results, directory)
    terminal.summarise(results, directory, terminal.console(sys.stdout))
    return gate.exit_status(results)


def update(options: argparse.Namespace, results: Results) -> int:
    """Write a baseline that a run's results meet. Reasons that still apply are kept."""
    file = options.file
    if results["verdict"] == "incomplete":
        raise LabError(
            f"the run in {options.results} is incomplete "
            f"({excerpt(results['run']['stopped'] or '')}): run it again"
        )
    old = gate.Baseline.read(file) if file.exists() else gate.Baseline(file, {}, {})
    new = old.updated(results["tests"], options.reason, drift.uniform_software_of(results))
    tested = [key for key, outcome in old.outcomes.items() if outcome != "skipped"]
    dropped = sum(key not in new.outcomes for key in tested)
    if dropped > len(tested) / 2 and not options.shrink:
        raise LabError(
            f"the run in {options.results} lacks {dropped} of the {len(tested)} results in {file} "
            "that are not skips: give a run of the baseline's own command, "
            "or add --shrink to drop them"
        )
    new.save()
    changes = Counter(
        (old.outcomes.get(key, "absent"), new.outcomes.get(key, "absent"))
        for key in old.outcomes | new.outcomes
    )
    print(one_line(f"{file} has {len(new.outcomes)} results"))
    for (before, after), count in changes.items():
        if before != after and old.outcomes:
            print(f"  {count} went from {before} to {after}")
    for each in drift.between(old.software, new.software, "baseline"):
        print(excerpt(f"  {each['component']}: {drift.words(each['changes'])}"))
    for name in sorted(drift.software_of(results).keys() - new.software.keys()):
        print(excerpt(f"  {name} is not recorded, since it differs between the parts of the run"))
    if unexplained := new.unexplained():
        print("Before it can be used, give each of these a reason under [known], or use --reason:")
        print(*(f"  {one_line(name)}" for name in unexplained), sep="\n")
        return 1
    return 0
