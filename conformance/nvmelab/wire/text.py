"""Commands and completions in words, for failure messages and the report."""

from enum import IntEnum
from functools import cache

from nvmelab.command import Command, Completion
from nvmelab.wire.admin import AdminOpcode
from nvmelab.wire.compute import ComputeCommand, ComputeOpcode
from nvmelab.wire.fdp import FdpOpcode
from nvmelab.wire.features import Fid
from nvmelab.wire.identify import Cns
from nvmelab.wire.kv import KeyedCommand, KvOpcode
from nvmelab.wire.logs import Lid
from nvmelab.wire.memory import MemoryCommand, MemoryOpcode
from nvmelab.wire.nvm import NvmOpcode
from nvmelab.wire.reservations import ReservationOpcode
from nvmelab.wire.status import Status
from nvmelab.wire.zns import ZnsOpcode

_DWORDS = ("cdw2", "cdw3", "cdw4", "cdw10", "cdw11", "cdw12", "cdw13", "cdw14", "cdw15")
_BLOCK_OPCODES = (NvmOpcode, ZnsOpcode, FdpOpcode, ReservationOpcode)
_OWN_OPCODES: dict[type[Command], tuple[type[IntEnum], ...]] = {
    KeyedCommand: (KvOpcode,),
    MemoryCommand: (MemoryOpcode,),
    ComputeCommand: (ComputeOpcode,),
}
_SUBJECTS: dict[int, type[IntEnum]] = {
    AdminOpcode.IDENTIFY: Cns,
    AdminOpcode.GET_LOG_PAGE: Lid,
    AdminOpcode.GET_FEATURES: Fid,
    AdminOpcode.SET_FEATURES: Fid,
}
"""What the low byte of dword 10 names."""
_RANGED = {*NvmOpcode, ZnsOpcode.ZONE_APPEND} - {
    NvmOpcode.FLUSH,
    NvmOpcode.DATASET_MANAGEMENT,
    NvmOpcode.COPY,
}


@cache
def _named(value: int, digits: int, *kinds: type[IntEnum]) -> str:
    name = next((known.name for kind in kinds for known in kind if known == value), "UNKNOWN")
    return f"{name} ({value:0{digits}X}h)"


def describe_status(status: int) -> str:
    """A status by name and number."""
    return _named(status, 3, type(status) if isinstance(status, IntEnum) else Status)


def describe(command: Command, admin: bool) -> str:
    """One line with the opcode, every field that is not zero, and what they select."""
    opcodes = (AdminOpcode,) if admin else _OWN_OPCODES.get(type(command), _BLOCK_OPCODES)
    words = [_named(command.opcode, 2, *opcodes)]
    words += [f"{name}={v:#x}" for name in ("nsid", *_DWORDS) if (v := getattr(command, name))]
    sizes = {
        "send": len(command.data),
        "send_metadata": len(command.metadata),
        "receive": command.receive,
        "receive_metadata": command.receive_metadata,
    }
    words += [f"{name}={size}B" for name, size in sizes.items() if size]
    if admin and (names := _SUBJECTS.get(command.opcode)):
        words.append(f"[{_named(command.cdw10 & 0xFF, 2, names)}]")
    elif not admin and type(command) not in _OWN_OPCODES and command.opcode in _RANGED:
        first, count = command.cdw11 << 32 | command.cdw10, (command.cdw12 & 0xFFFF) + 1
        words.append(f"[LBA {first}, {count} block{'s' * (count > 1)}]")
    return " ".join(words)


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


class Mismatch(AssertionError):
    """A wrong answer that has been put into words already. This fails a test."""

    ROBOT_SUPPRESS_NAME = True

    def __init__(self, message: str, expected: str = "", actual: str = "") -> None:
        super().__init__(message)
        self.expected, self.actual = expected, actual


class CommandFailed(Mismatch):
    """The device refused a command that it had to carry out. This fails a test."""


def require_success(command: Command, completion: Completion, admin: bool) -> None:
    if completion.status != Status.SUCCESS:
        sent, answer = describe(command, admin), describe_completion(completion)
        raise CommandFailed(f"{sent} gave {answer}", describe_status(Status.SUCCESS), answer)
