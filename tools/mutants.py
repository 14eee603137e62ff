"""Judges a random sample of the emulator's mutants by the suite. See docs/results/defects.md."""

import argparse
import math
import sys
from pathlib import Path

from mutation.sample import Sample

from nvmelab.errors import LabError, logs_as_text
from nvmelab.seeded.collected import with_suite


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=150, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=1, help="default: %(default)s")
    parser.add_argument("--work", type=Path, default="build/mutants", help="default: %(default)s")
    parser.add_argument(
        "--cases",
        type=int,
        default=sys.maxsize,
        metavar="N",
        help="use only the first N cases and profiles of each test; a later run can raise it",
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--limit",
        type=float,
        default=math.inf,
        metavar="SECONDS",
        help="give a mutant only so much of the suite; a later run can raise it (default: all)",
    )
    mode.add_argument(
        "--again",
        nargs="*",
        metavar="SELECTOR",
        help="judge the survivors again, by these tests as they are now (default: every test)",
    )
    options = parser.parse_args()
    try:
        sample = Sample(options.work.absolute(), options.seed, options.count)
        if options.again is None:
            with_suite(lambda suite: sample.judge(suite, options.cases, options.limit))
        else:
            with_suite(lambda suite: sample.judge_again(suite, options.cases, options.again))
    except LabError as error:
        sys.exit(f"{logs_as_text(error.logs)}{error}")
    sample.summarise()


if __name__ == "__main__":
    main()
