"""`nvmelab experiment`: runs one experiment, prints its figures and saves them."""

import argparse
from pathlib import Path

from nvmelab import plots
from nvmelab.experiments import EXPERIMENTS

DEFAULT_OUT = "reports/experiments"


def configure(parser: argparse.ArgumentParser) -> None:
    names = parser.add_subparsers(dest="name", metavar="NAME", required=True)
    for name, experiment in EXPERIMENTS.items():
        own = names.add_parser(name, help=experiment.__doc__, description=experiment.__doc__)
        own.add_argument(
            "--profile",
            default=experiment.PROFILE,
            help="the drive's profile, by name or as a TOML file "
            f"(default: {experiment.PROFILE or 'nvm'})",
        )
        own.add_argument(
            "--set",
            action="append",
            default=[],
            metavar="KEY=VALUE",
            help="override a key of the profile; repeatable",
        )
        own.add_argument(
            "--out",
            type=Path,
            default=DEFAULT_OUT,
            metavar="DIR",
            help="where the figures and the plot go (default: %(default)s)",
        )
        experiment.configure(own)


def main(options: argparse.Namespace) -> int:
    plots.require("nvmelab experiment")
    options.out.mkdir(parents=True, exist_ok=True)
    outcome = EXPERIMENTS[options.name].run(options)
    print(outcome.summary, flush=True)
    for path in outcome.save(options.out, options.name):
        print(f"wrote {path}")
    return 0
