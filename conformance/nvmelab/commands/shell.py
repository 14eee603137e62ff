"""`nvmelab shell`: a guest with its drives, as a terminal or for one command."""

import argparse
import signal

from nvmelab.agent.program import Program
from nvmelab.bench.guest import SHARE, Guest
from nvmelab.errors import COULD_NOT_RUN
from nvmelab.machine import recorders, terminal
from nvmelab.machine.options import add_options, chosen_machine
from nvmelab.machine.running import RunningMachine


def configure(parser: argparse.ArgumentParser) -> None:
    add_options(parser)
    recorders.add_options(parser)
    parser.add_argument(
        "command",
        nargs=argparse.REMAINDER,
        metavar="-- COMMAND...",
        help="run this in place of a shell, and exit with its status",
    )


def main(options: argparse.Namespace) -> int:
    command: list[str] = options.command[1:] if options.command[:1] == ["--"] else options.command
    description = chosen_machine(options)
    terminal.unwind_on_signals()

    with (
        RunningMachine(description) as machine,
        recorders.Recorders(options, machine.drives, command) as recording,
        machine.boot() as guest,
    ):
        recording.start()
        try:
            status = _run(command, machine, guest)
        except BrokenPipeError:
            status = terminal.SIGNALLED + signal.SIGPIPE
        except (KeyboardInterrupt, SystemExit):
            # A second signal ends this too.
            machine.shut_down()
            raise
        machine.shut_down()
    return status or (COULD_NOT_RUN if recording.failed else 0)


def _run(command: list[str], machine: RunningMachine, guest: Guest) -> int:
    if not command and terminal.is_present():
        status = _interact(machine, guest)
    else:
        status = terminal.relay(guest, Program(command or ["bash"], guest.directory))
    if machine.description.share:
        # What a program wrote through a mapping may still be in the guest's memory.
        guest.run(["sync", "--file-system", SHARE])
    return status


def _interact(machine: RunningMachine, guest: Guest) -> int:
    found = (machine.nodes(guest, drive) for drive in machine.drives)
    names = [nodes.controller if nodes else "not plugged in" for nodes in found]
    drives = f"The drives are {', '.join(names)}" if names[1:] else f"The device is {names[0]}"
    print(
        f"Linux {guest.release} under {guest.accelerator.upper()}. {drives}. "
        "Type exit to discard the guest.",
        flush=True,
    )
    return terminal.attend(guest, ["bash", "--login"], {})
