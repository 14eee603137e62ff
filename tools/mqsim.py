"""Compares the flash model with MQSim. See docs/results/flash-model.md."""

import argparse
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import versus_mqsim
from benchmarks.mqsim_program import MQSim
from benchmarks.mqsim_workloads import WORKLOADS

from nvmelab.errors import LabError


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
    try:
        with suppress(KeyboardInterrupt):
            main()
    except LabError as error:
        sys.exit("\n".join([str(error), *error.logs.values()]))
