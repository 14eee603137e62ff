"""The `nvmelab` command: hands each subcommand to its module, or to the emulator."""

import os
import sys

from nvmelab import native

COMMANDS = {
    "run": "run the conformance suite and write a report",
    "robot": "run the Robot Framework acceptance suites, or your own",
    "stress": "send random commands, and hold each answer to a model",
    "crash": "find the power cut that breaks a program, and explain it",
    "report": "merge the results of shards, or compare two runs",
    "baseline": "hold results to a baseline, or update one",
    "defects": "show that the suite catches drives with seeded defects",
    "serve": "serve an emulated SSD on a vfio-user socket",
    "preload": "run a program on an emulated SSD, with no guest and no root",
    "shell": "boot a guest with the device attached",
    "ctl": "show or change a running emulator: counters, trace, latency, faults and power",
    "perf": "measure IOPS and latency of a vfio-user NVMe device",
    "record": "record a running emulator while any job uses it, and plot the result",
    "experiment": "reproduce a published experiment, and plot it",
    "program": "compile a program for a compute namespace, or run the example",
    "clone": "print a profile like a real drive, from its Identify data",
    "profiles": "list or show the device profiles",
    "repair": "drop the damaged key-value pairs for which an image is refused",
    "cache": "list, fetch, pin, prune, export or import the guests' QEMU, kernels and root",
    "doctor": "say what this machine lacks",
    "completion": "print the script that completes these commands in a shell",
}
NATIVE = {"serve", "preload", "ctl", "perf", "record", "profiles", "repair"}
COULD_NOT_RUN = 2
INTERRUPTED = 130
READER_LEFT = 141


def main() -> int:
    """Run the subcommand on the command line and return its exit status."""
    arguments = sys.argv[1:]
    try:
        if "_ARGCOMPLETE" in os.environ:
            from nvmelab import completion

            completion.answer(COMMANDS)
        if arguments and arguments[0] in NATIVE:
            program = native.executable()
            if arguments[0] == "preload":
                os.environ |= native.preload_environment()
            os.environ |= native.plotting_environment()
            os.execv(program, [program, *arguments])
        status = _run_in_python(arguments)
        print(end="", flush=True)  # A reader that has left is noticed here, and not at exit.
        return status
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception as error:
        if isinstance(error, BrokenPipeError) and _discard_unread_output():
            return READER_LEFT
        from nvmelab.errors import LabError, logs_as_text
        from nvmelab.report.text import printable

        if not isinstance(error, LabError | OSError):
            # Python's own status, 1, would lay a bug of ours at the device's door.
            sys.excepthook(type(error), error, error.__traceback__)
            return COULD_NOT_RUN
        logs = logs_as_text(getattr(error, "logs", {}))
        print(printable(f"{logs}nvmelab: {error}"), file=sys.stderr)
        return COULD_NOT_RUN


def _discard_unread_output() -> bool:
    """Whether the standard output has lost its reader, as it does to `head`."""
    import select

    poller = select.poll()
    poller.register(sys.stdout, select.POLLERR)
    if has_left := bool(poller.poll(0)):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return has_left


def _run_in_python(arguments: list[str]) -> int:
    # Imported here so that the emulator's start does not wait for them.
    import argparse
    import importlib
    from importlib.metadata import version

    parser = argparse.ArgumentParser(prog="nvmelab", description=sys.modules["nvmelab"].__doc__)
    parser.add_argument("--version", action="version", version=f"nvmelab {version('nvmelab')}")
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        if arguments[:1] == [name]:
            module = importlib.import_module(f"nvmelab.commands.{name}")
            module.configure(subparser)
            # Selectors may stand on both sides of an option; a guest's command is left as it is.
            intermixed = name in ("run", "robot")
            parse = subparser.parse_intermixed_args if intermixed else subparser.parse_args
            status: int = module.main(parse(arguments[1:]))
            return status
    parser.parse_args(arguments)  # Shows the help, the version or the error, and exits.
    return COULD_NOT_RUN
