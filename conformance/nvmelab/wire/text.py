"""Commands and completions in words, for failure messages and the report."""

from collections.abc import Iterable
from enum import IntEnum

from nvmelab.command import Command, Completion
from nvmelab.wire.admin import AdminOpcode
from nvmelab.wire.compute import ComputeCommand, ComputeOpcode
from nvmelab.wire.fdp import FdpOpcode
from nvmelab.wire.kv import KeyedCommand, KvOpcode
from nvmelab.wire.memory import MemoryCommand, MemoryOpcode
from nvmelab.wire.nvm import NvmOpcode
from nvmelab.wire.reservations import ReservationOpcode
from nvmelab.wire.status import Status
from nvmelab.wire.zns import ZnsOpcode

_DWORDS = ("cdw2", "cdw3", "cdw4", "cdw10", "cdw11", "cdw12", "cdw13", "cdw14", "cdw15")
_OWN_OPCODES: dict[type[Command], Iterable[IntEnum]] = {
    KeyedCommand: KvOpcode,
    MemoryCommand: MemoryOpcode,
    ComputeCommand: ComputeOpcode,
}


def _named(names: Iterable[IntEnum], value: int, digits: int) -> str:
    name = next((known.name for known in names if known == value), "UNKNOWN")
    return f"{name} ({value:0{digits}X}h)"


def describe_status(status: int) -> str:
    """A status by name and number."""
    return _named(Status, status, digits=3)


def describe(command: Command, admin: bool) -> str:
    """One line with the opcode, and every field that is not zero."""
    io = _OWN_OPCODES.get(type(command), [*NvmOpcode, *ZnsOpcode, *FdpOpcode, *ReservationOpcode])
    words = [_named(AdminOpcode if admin else io, command.opcode, digits=2)]
    words += [f"{name}={v:#x}" for name in ("nsid", *_DWORDS) if (v := getattr(command, name))]
    sizes = {
        "send": len(command.data),
        "send_metadata": len(command.metadata),
        "receive": command.receive,
        "receive_metadata": command.receive_metadata,
    }
    return " ".join(words + [f"{name}={size}B" for name, size in sizes.items() if size])


def describe_completion(completion: Completion) -> str:
    """One line with the status, its flags and the result."""
    words = [describe_status(completion.status)]
    if completion.do_not_retry:
        words.append("DNR")
    if completion.more:
        words.append("MORE")
    if completion.result:
        words.append(f"result={completion.result:#x}")
    return " ".join(words)


class CommandFailed(AssertionError):
    """The device refused a command that it had to carry out. This fails a test."""


def require_success(command: Command, completion: Completion, admin: bool) -> None:
    if completion.status != Status.SUCCESS:
        raise CommandFailed(f"{describe(command, admin)} gave {describe_completion(completion)}")
