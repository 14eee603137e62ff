"""`nvmelab shell`: a guest with the device attached, as a terminal or for one command."""

import argparse
import contextlib
import functools
import os
import select
import signal
import termios
import tty
from collections.abc import Iterator
from pathlib import Path

from nvmelab.agent.program import Program, Streams, stream
from nvmelab.bench.emulator import Emulator
from nvmelab.bench.guest import SHARE, Guest
from nvmelab.bench.kernels import CHOICES, DEFAULT_KERNEL
from nvmelab.bench.qemu import vfio_user_device
from nvmelab.errors import LabError

STDIN, STDOUT, STDERR = range(3)
SIGNALLED = 128
"""A shell adds this to the number of the signal that ended a program."""
FALLBACK_TERMINAL = "xterm-256color"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--profile", default="nvm", help="a stock profile or a TOML file (default: %(default)s)"
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        dest="settings",
        metavar="KEY=VALUE",
        help="override a key of the profile; may be repeated",
    )
    parser.add_argument(
        "--kernel", default=DEFAULT_KERNEL, help=f"{CHOICES} (default: %(default)s)"
    )
    parser.add_argument(
        "--kernel-option",
        action="append",
        default=[],
        metavar="OPTION",
        help="add to Linux's command line, as in nvme.poll_queues=0; may be repeated",
    )
    parser.add_argument(
        "--share",
        type=Path,
        metavar="DIR",
        help=f"a directory to mount read-write at {SHARE}, and to start in",
    )
    parser.add_argument(
        "command",
        nargs=argparse.REMAINDER,
        metavar="-- COMMAND...",
        help="run this in place of a shell, and exit with its status",
    )


def main(options: argparse.Namespace) -> int:
    command: list[str] = options.command[1:] if options.command[:1] == ["--"] else options.command
    if options.share and not options.share.is_dir():
        raise LabError(f"--share needs a directory, and {options.share} is not one")
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) != signal.SIG_IGN:
            signal.signal(ending, _unwind)
    _occupy_standard_descriptors()

    with Emulator(options.profile, options.settings) as emulator:
        device = vfio_user_device(*emulator.sockets)
        with Guest(options.kernel, device, options.share, emulator, options.kernel_option) as guest:
            try:
                if not command and os.isatty(STDIN) and os.isatty(STDOUT):
                    status = _interact(guest)
                else:
                    program = Program(command or ["bash"], guest.directory)
                    status = stream(guest.agent, program, Streams(*_OUTPUTS, STDIN))
            except BrokenPipeError:
                return SIGNALLED + signal.SIGPIPE
            if options.share:
                # What a program wrote through a mapping may still be in the guest's memory.
                guest.run(["sync", "--file-system", SHARE])
            return status


def _interact(guest: Guest) -> int:
    terminal = os.environ.get("TERM", "")
    if not terminal or guest.run(["tput", "-T", terminal, "longname"]).status:
        terminal = FALLBACK_TERMINAL
    print(
        f"Linux {guest.release} under {guest.accelerator.upper()}. The device is "
        f"{guest.nodes.controller}. Type exit to discard the guest.",
        flush=True,
    )
    program = Program(["bash", "--login"], guest.directory, {"TERM": terminal})
    with _raw_terminal():
        return stream(guest.agent, program, Streams(*_OUTPUTS, STDIN, os.get_terminal_size))


@contextlib.contextmanager
def _raw_terminal() -> Iterator[None]:
    """Pass every key to the guest, Ctrl-C and Ctrl-Z included."""
    modes = termios.tcgetattr(STDIN)
    tty.setraw(STDIN, termios.TCSANOW)
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):  # The terminal may have hung up.
            termios.tcsetattr(STDIN, termios.TCSADRAIN, modes)


def _write(descriptor: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            select.select([], [descriptor], [])


_OUTPUTS = (functools.partial(_write, STDOUT), functools.partial(_write, STDERR))


def _occupy_standard_descriptors() -> None:
    """If one was closed, a socket of ours would take its number and be mistaken for it."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= STDERR:
        pass
    os.close(descriptor)


def _unwind(number: int, frame: object) -> None:
    raise SystemExit(SIGNALLED + number)
