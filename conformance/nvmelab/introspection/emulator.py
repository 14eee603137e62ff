"""What the emulator says of its own subcommands and profiles."""

import functools
import subprocess
from typing import Any

import msgspec

from nvmelab import native
from nvmelab.errors import LabError


class Argument(msgspec.Struct):
    flags: list[str]
    """A positional argument has none."""
    value: str | None
    """The name of its value, if it takes one."""
    help: str
    required: bool
    value_is_optional: bool
    repeats: bool
    takes_the_rest: bool
    choices: list[str]
    defaults: list[str]


class Command(msgspec.Struct):
    name: str
    help: str
    arguments: list[Argument]
    subcommands: list["Command"]


class Description(msgspec.Struct):
    program: Command
    profiles: list[str]
    schema: dict[str, Any]
    """The JSON Schema of a profile."""


@functools.cache
def describe() -> Description:
    """Asks the emulator."""
    done = subprocess.run([native.executable(), "describe"], capture_output=True, check=False)
    if done.returncode:
        raise LabError(f"{native.executable()} is older than this package: build it again")
    return msgspec.json.decode(done.stdout, type=Description)
