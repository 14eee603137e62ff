"""`python -m nvmelab.targets.serial_number SOCKET` prints a vfio-user device's serial number.

Compose and the workflow need it to permit writes to a server that they have just started.
"""

import sys
from contextlib import closing
from pathlib import Path

from nvmelab.device import Controller
from nvmelab.errors import LabError
from nvmelab.paths.direct import DirectPath


def serial_number(socket: Path) -> str:
    try:
        with closing(DirectPath(socket)) as path:
            return Controller(path).identity()["serial"]
    except (AssertionError, LabError, OSError) as error:
        raise LabError(f"the device at {socket} gave no serial number: {error}") from error


if __name__ == "__main__":
    try:
        print(serial_number(Path(sys.argv[1])))
    except LabError as error:
        sys.exit(f"nvmelab: {error}")
