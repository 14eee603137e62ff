"""`nvmelab report`: merges results into one report, or compares two."""

import argparse
import sys
from pathlib import Path

from rich.console import Console
from rich.text import Text

from nvmelab import report
from nvmelab.errors import LabError
from nvmelab.report import terminal
from nvmelab.report.compare import WORSE, Comparison, compare
from nvmelab.report.merge import describe, merge
from nvmelab.report.results import exit_status, name_of, route_of
from nvmelab.report.text import one_line

MERGED, COMPARED = Path("reports/merged"), Path("reports/compared")
_ENDINGS = {"no worse": (0, "green"), "worse": (1, "red"), "incomplete": (2, "yellow")}
_MOST_LISTED = 20


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "results",
        nargs="+",
        type=Path,
        metavar="RESULTS",
        help="the --out directory of a run, or its results.json",
    )
    parser.add_argument(
        "--compare", action="store_true", help="compare the second of two runs with the first"
    )
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help=f"where the report goes (default: {MERGED}, or {COMPARED})",
    )
    parser.epilog = (
        "Exit status: 0 passed, or no worse; 1 failed, or worse; "
        "2 bad input, a missing shard or an incomplete run."
    )


def main(options: argparse.Namespace) -> int:
    if options.compare and len(options.results) != 2:
        raise LabError(
            f"--compare takes two runs, not {len(options.results)}: merge the shards of each first"
        )
    runs = [report.read(path.expanduser()) for path in options.results]
    out = (options.out or (COMPARED if options.compare else MERGED)).expanduser()
    console = terminal.console(sys.stdout)
    try:
        if options.compare:
            # A lone shard comes out of this as incomplete.
            comparison = compare(*(merge([run]) for run in runs))
            report.write_comparison(comparison, out)
        else:
            merged = merge(runs)
            report.write(merged, out)
    except OSError as error:
        raise LabError(
            f"cannot write the report to {out} ({error.strerror}): choose another --out"
        ) from error
    if options.compare:
        _show(comparison, out, console)
        return _ENDINGS[comparison.verdict][0]
    terminal.summarise(merged, out, console)
    return exit_status(merged)


def _show(comparison: Comparison, out: Path, console: Console) -> None:
    for label, run in (("First: ", comparison.first), ("Second:", comparison.second)):
        stopped = f"; incomplete: {run['run']['stopped']}" if run["run"]["stopped"] else ""
        console.print(one_line(f"{label} {describe(run)}, {run['run']['started']}{stopped}"))
    for line in terminal.drift_lines(comparison.drift):
        console.print(line)
    for kind, pairs in comparison.groups.items():
        style = "bold red" if kind in WORSE else "bold"
        console.print(Text(f"\n{kind.capitalize()}: {len(pairs)}", style))
        for pair in pairs[:_MOST_LISTED]:
            old, new = (test["outcome"] if test else "absent" for test in (pair.first, pair.second))
            case = f"{name_of(pair.test)} on {route_of(pair.test)}"
            console.print(one_line(f"  {case}: {old} -> {new}"))
        if pairs[_MOST_LISTED:]:
            console.print(f"  and {len(pairs) - _MOST_LISTED} more")
    word = comparison.verdict.upper(), f"bold {_ENDINGS[comparison.verdict][1]}"
    console.print(Text.assemble("\n", word, f": {comparison.alike} pass in both or run in neither"))
    console.print(one_line(f"Report: {out / report.COMPARISON}"))
