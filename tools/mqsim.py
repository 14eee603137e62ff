"""Compares the flash model with MQSim. See docs/results/flash-model.md."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import versus_mqsim
from benchmarks.measure import run_tool
from benchmarks.mqsim_program import MQSim
from benchmarks.mqsim_workloads import WORKLOADS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="where MQSim was built")
    parser.add_argument("--only", choices=WORKLOADS, action="append", help="repeatable")
    options = parser.parse_args()
    mqsim = MQSim(options.directory)
    workloads = [WORKLOADS[name] for name in options.only or WORKLOADS]
    with TemporaryDirectory(prefix="nvmelab-mqsim-") as directory:
        versus_mqsim.tables(mqsim, Path(directory), workloads)


if __name__ == "__main__":
    run_tool(main)
