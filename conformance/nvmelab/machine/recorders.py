"""Records a machine's drives, for `nvmelab shell --record`."""

import argparse
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from nvmelab import native
from nvmelab.bench import cache
from nvmelab.bench.process import Closing, spawn
from nvmelab.errors import LabError
from nvmelab.machine.drives import Drive


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("recording").add_argument
    add(
        "--record",
        type=Path,
        metavar="DIR",
        help="record the drive here, as a CSV file and a page of plots; several go in DIR/drive-N",
    )
    add("--record-interval", metavar="TIME", help="the time between samples (default: 100ms)")
    add(
        "--record-label",
        metavar="TEXT",
        help="what the plots call this recording (default: the directory's name)",
    )
    add("--no-page", action="store_true", help="write no page, and so need no matplotlib")


class Recorders(Closing):
    """An `nvmelab record` for each emulated drive. Each has checked its options when this is made.

    A recorder starts at the first line of its input, and ends at the end of it.
    """

    def __init__(
        self, options: argparse.Namespace, drives: Sequence[Drive], job: Sequence[str]
    ) -> None:
        self._children: list[subprocess.Popen[bytes]] = []
        self.failed = False
        if options.record is None:
            if options.record_interval or options.record_label or options.no_page:
                raise LabError("--record-interval, --record-label and --no-page need --record")
            return
        if not any(drive.emulator for drive in drives):
            raise LabError(
                "--record needs one of nvmelab's own drives; with --socket, give its --control too"
            )
        shared = [native.executable(), "record", "--paced", *(f"--job={word}" for word in job)]
        shared += [f"--interval={options.record_interval}"] if options.record_interval else []
        shared += ["--no-page"] if options.no_page else []
        try:
            for number, drive in enumerate(drives, 1):
                if not drive.emulator:
                    cache.progress(f"drive {number} has no control socket, and is not recorded")
                    continue
                out, label = options.record, options.record_label
                if drives[1:]:
                    out, label = out / f"drive-{number}", label and f"{label}, drive {number}"
                own = [f"--control={drive.emulator.control_socket}", f"--out={out}"]
                self._spawn([*shared, *own, *([f"--label={label}"] if label else [])])
        except BaseException:
            self.close()
            raise

    def start(self) -> None:
        """Return once each has taken its first sample."""
        for child in self._children:
            assert child.stdin
            child.stdin.write(b"\n")
            _await_line(child)

    def close(self) -> None:
        """End the recordings, and wait for their pages."""
        for child in self._children:
            assert child.stdin
            child.stdin.close()
        for child in self._children:
            with child:
                self.failed |= child.wait() != 0

    def _spawn(self, argv: Sequence[str]) -> None:
        environment, pipe = os.environ | native.plotting_environment(), subprocess.PIPE
        self._children.append(spawn(argv, env=environment, stdin=pipe, stdout=pipe, bufsize=0))
        _await_line(self._children[-1])


def _await_line(child: subprocess.Popen[bytes]) -> None:
    assert child.stdout
    if not child.stdout.readline():
        raise LabError("--record could not start, for the reason above")
