"""Blocks that were marked uncorrectable, or given protection information that may be wrong.

An entry's notes are their ranges: an NSID, an address and a number of blocks.
"""

from collections.abc import Collection
from dataclasses import replace

from nvmelab.command import Command
from nvmelab.device import BlockNamespace, Controller
from nvmelab.safety.journal import Entry
from nvmelab.wire import zns
from nvmelab.wire.identify import Csi
from nvmelab.wire.nvm import Control, NvmOpcode
from nvmelab.wire.pi import Check

_PRACT = 1 << 3
_MEDIA_ERRORS = 2
"""The status code type."""
_CHECKS = [Check.NONE, Check.GUARD | Check.REFERENCE, Check.GUARD | Check.REFERENCE, Check.GUARD]
"""By the type of protection."""
_LEAVE_PI = (NvmOpcode.WRITE, NvmOpcode.WRITE_ZEROES, NvmOpcode.COPY)


def spoiled_by(command: Command, protected: Collection[int]) -> list[int] | None:
    """The range that a command of a block namespace may leave unreadable, if there is one."""
    control = Control(command.cdw12)
    own_pi = command.opcode in _LEAVE_PI and not control.prinfo & _PRACT
    if command.opcode != NvmOpcode.WRITE_UNCORRECTABLE and not (
        own_pi and command.nsid in protected
    ):
        return None
    blocks = _copied_blocks(command) if command.opcode == NvmOpcode.COPY else control.nlb + 1
    return [command.nsid, command.cdw11 << 32 | command.cdw10, blocks]


def restore(controller: Controller, entry: Entry) -> None:
    """To read them first would count as a media error, so a run rewrites all that it spoiled.

    Those of an earlier run may hold new data by now, so only the ones that still fail are.
    """
    active = {nsid: BlockNamespace(controller, nsid) for nsid in controller.active_nsids()}
    for nsid, lba, blocks in entry["notes"]:
        ns = active.get(nsid)
        if not ns or ns.csi not in (Csi.NVM, Csi.ZONED) or ns.obstacle() or lba >= ns.blocks:
            continue
        end = min(lba + blocks, ns.blocks)
        pieces = [(at, min(ns.max_blocks, end - at)) for at in range(lba, end, ns.max_blocks)]
        if entry.get("inherited"):
            pieces = [(at, 1) for piece in pieces for at in _unreadable(ns, *piece)]
        if ns.csi != Csi.ZONED:
            for at, count in pieces:
                ns.write(at, bytes(count * ns.block_size))
        elif pieces:
            _reset_zone(ns, lba)


def _unreadable(ns: BlockNamespace, lba: int, blocks: int) -> list[int]:
    """Those that give a media error to a Read with the checks that Linux asks for."""
    prinfo = replace(ns.plain_prinfo(lba), checks=_CHECKS[ns.id.protection])
    if ns.submit(ns.read_command(lba, blocks, prinfo)).status >> 8 != _MEDIA_ERRORS:
        return []
    if blocks == 1:
        return [lba]
    half = blocks // 2
    return _unreadable(ns, lba, half) + _unreadable(ns, lba + half, blocks - half)


def _reset_zone(ns: BlockNamespace, lba: int) -> None:
    size = zns.REPORT_HEADER + zns.Descriptor.SIZE
    for zone in zns.Report(ns.run(zns.receive(ns.nsid, lba, size, partial=True)).data).zones:
        if zone.state in (*zns.ACTIVE, zns.State.FULL):
            ns.run(zns.send(ns.nsid, zone.start, zns.Action.RESET))


def _copied_blocks(command: Command) -> int:
    """The odd descriptor formats are the longer ones. All have the count at byte 16."""
    size = 40 if command.cdw12 >> 8 & 1 else 32
    counts = (command.data[at : at + 2] for at in range(16, len(command.data), size))
    return sum(int.from_bytes(count, "little") + 1 for count in counts)
