"""Compares the emulator with SPDK's vfio-user target, or serves that. See docs/results/spdk.md."""

import argparse
import os
import signal
from pathlib import Path

from benchmarks import versus_spdk
from benchmarks.measure import run_tool
from benchmarks.spdk_programs import Spdk


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("give 1 or more")
    return int(text)


def serve(spdk: Spdk) -> None:
    with spdk.target("malloc", max(os.sched_getaffinity(0))) as target:
        print(target.socket, flush=True)
        signal.pause()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    actions = parser.add_subparsers(dest="action", required=True)
    table = actions.add_parser("table", help="print the comparison, in Markdown")
    server = actions.add_parser("serve", help="print the socket of a RAM disk, and serve it")
    for action in (table, server):
        action.add_argument("directory", type=Path, help="where SPDK was built")
    table.add_argument("--only", choices=versus_spdk.ROWS, action="append", help="repeatable")
    table.add_argument("--client", choices=["spdk", "nvmelab"], default="spdk")
    table.add_argument("--rounds", type=positive, default=9)
    table.add_argument("--seconds", type=positive, default=1, help="of each run")
    options = parser.parse_args()
    spdk = Spdk(options.directory)
    if options.action == "serve":
        serve(spdk)
    else:
        rows = options.only or versus_spdk.ROWS
        versus_spdk.table(spdk, rows, options.client, options.rounds, options.seconds)


if __name__ == "__main__":
    run_tool(main)
