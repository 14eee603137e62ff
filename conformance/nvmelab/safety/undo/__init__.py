"""The parts of a drive's state that tests change, each of which can be read and put back.

Putting a part back compares it with what was read, and changes only what differs. So it can be
repeated, and it does not matter how far the test came or whether its command was ever sent.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

from nvmelab.command import Command
from nvmelab.device import Controller
from nvmelab.safety.journal import Entry
from nvmelab.safety.undo import blocks, features, namespaces, operations, sharing
from nvmelab.wire.admin import AdminOpcode
from nvmelab.wire.features import Fid


class Part(NamedTuple):
    read: Callable[[Controller], Any]
    """Returns values that JSON keeps as they are."""
    restore: Callable[[Controller, Entry], Iterable[str] | None]
    """Returns what is lost for good, if anything is. Raises if another try could succeed."""


def _feature(fid: Fid) -> tuple[str, Part]:
    part = Part(partial(features.read, fid), partial(features.restore, fid))
    return f"the {fid.name.replace('_', ' ').title()} feature", part


def _nothing(controller: Controller) -> None:
    """The entry's notes say all."""


SANITIZE, SELF_TEST, FIRMWARE = "a sanitize operation", "a self-test", "the active firmware slot"
NAMESPACES, BLOCKS = "the namespaces and their formats", "blocks that fail when read"
RESERVATIONS, DIRECTIVES = "reservations", "directives"
_FEATURES = {fid: _feature(fid) for fid in features.RESTORED}

PARTS: dict[str, Part] = {
    SANITIZE: Part(_nothing, operations.await_sanitize),
    SELF_TEST: Part(operations.running_self_test, operations.abort_self_test),
    RESERVATIONS: Part(sharing.read_reservations, sharing.restore_reservations),
    **dict([_FEATURES[Fid.WRITE_PROTECTION]]),
    NAMESPACES: Part(namespaces.read, namespaces.restore),
    BLOCKS: Part(_nothing, blocks.restore),
    **dict(_FEATURES.values()),
    DIRECTIVES: Part(sharing.read_directives, sharing.restore_directives),
    FIRMWARE: Part(operations.firmware_slots, operations.restore_firmware),
}
"""By what a report calls them. Those that can stand in the way of others come first."""

OF_A_NAMESPACE = [DIRECTIVES, *(_FEATURES[fid][0] for fid in features.OF_A_NAMESPACE)]
"""What a namespace loses when it is deleted and made again."""

_CHANGED_BY: dict[int, list[str]] = {
    AdminOpcode.SANITIZE: [SANITIZE],
    AdminOpcode.DEVICE_SELF_TEST: [SELF_TEST],
    AdminOpcode.FIRMWARE_COMMIT: [FIRMWARE],
    AdminOpcode.FORMAT_NVM: [NAMESPACES, *OF_A_NAMESPACE],
    AdminOpcode.NAMESPACE_MANAGEMENT: [NAMESPACES],
    AdminOpcode.NAMESPACE_ATTACHMENT: [NAMESPACES, DIRECTIVES],
    AdminOpcode.DIRECTIVE_SEND: [DIRECTIVES],
    AdminOpcode.DIRECTIVE_RECEIVE: [DIRECTIVES],
}


def changed_by(command: Command) -> list[str]:
    """The parts that an admin command may change, if it does more than read."""
    if command.opcode != AdminOpcode.SET_FEATURES:
        return _CHANGED_BY.get(command.opcode, [])
    if (fid := command.cdw10 & 0xFF) == Fid.FDP:
        return [NAMESPACES]
    return [_FEATURES[Fid(fid)][0]] if fid in _FEATURES else []
