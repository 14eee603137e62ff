#!/opt/nvmelab/bin/python
"""The bench service: runs the suite on the emulator service, and exits with its status.

The suite runs as the emulator's user, who alone can open its sockets. The report has to belong to
whoever owns reports/, which only a running container can see. So this starts as root, leaves a
`tar` waiting as that owner, and gives up root for good before the suite starts.
"""

import os
import pwd
import shlex
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

from nvmelab.bench import launcher
from nvmelab.errors import LabError
from nvmelab.targets.serial_number import serial_number

USER = "nvmelab"
SOCKETS = Path("/run/nvmelab")
PROJECT = Path("/project")
REPORTS = Path("/reports")
FOLDER = "compose"
DRAFT = Path("/tmp/reports", FOLDER)
KVM = Path("/dev/kvm")
COULD_NOT_RUN = 2
SIGNALLED = 128


def main() -> int:
    chosen = arguments()
    if (lock := PROJECT / "nvmelab.lock").exists():
        os.environ["NVMELAB_LOCK"] = str(lock)
    courier = start_courier()
    give_up_root()
    try:
        return supervise(["nvmelab", "run", *choose_target(), f"--out={DRAFT}", *chosen])
    finally:
        deliver(courier)


def choose_target() -> list[str]:
    """The options that reach the emulator service, whose drives hold nobody's data."""
    if (SOCKETS / "launcher").is_socket():
        os.environ[launcher.VARIABLE] = str(SOCKETS / "launcher")
        return ["--target=emulator"]
    serial = serial_number(SOCKETS / "cntrl")
    return [f"--target=emulator:{SOCKETS}", f"--allow-writes={serial}", "--allow-destructive=all"]


def arguments() -> list[str]:
    words = [
        f"--{option}={value}"
        for option in ("path", "kernel", "shard")
        if (value := os.environ.get(f"NVMELAB_{option.upper()}"))
    ]
    if baseline := os.environ.get("NVMELAB_BASELINE"):
        words.append(f"--baseline={PROJECT / baseline}")
    try:
        return [*words, *shlex.split(os.environ.get("NVMELAB_SELECT", ""))]
    except ValueError as error:
        raise OSError(f"NVMELAB_SELECT: {error}: quote its words as for a shell") from error


def start_courier() -> subprocess.Popen[bytes]:
    """A process of the owner of reports/, which unpacks its input there."""
    owner, folder = REPORTS.stat(), REPORTS / FOLDER

    def start(*argv: str | Path) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            argv, stdin=subprocess.PIPE, user=owner.st_uid, group=owner.st_gid, extra_groups=[]
        )

    if start("sh", "-c", 'mkdir -p "$0" && test -w "$0"', folder).wait():
        raise OSError(f"reports/{FOLDER} cannot be written by the owner of reports/: remove it")
    return start("tar", "--extract", "--no-same-owner", "--directory", folder)


def give_up_root() -> None:
    user = pwd.getpwnam(USER)
    os.setgroups([KVM.stat().st_gid] if KVM.exists() else [])
    os.setgid(user.pw_gid)
    os.setuid(user.pw_uid)


def supervise(command: list[str]) -> int:
    """Pass on a request to stop, so that the results so far are still reported."""
    suite = subprocess.Popen(command)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: suite.send_signal(number))
    status = suite.wait()
    return SIGNALLED - status if status < 0 else status


def deliver(courier: subprocess.Popen[bytes]) -> None:
    """If the suite wrote no report, the last one stays."""
    files = sorted(DRAFT.glob("*"))
    with tarfile.open(fileobj=courier.stdin, mode="w|") as archive:
        for file in files:
            archive.add(file, file.name)
    courier.communicate()
    if courier.returncode:
        raise OSError(f"the report could not be copied to reports/{FOLDER}")
    if files:
        print(f"The report is now in your reports/{FOLDER}")


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (LabError, OSError) as error:
        print(f"nvmelab: {error}", file=sys.stderr)
        sys.exit(COULD_NOT_RUN)
