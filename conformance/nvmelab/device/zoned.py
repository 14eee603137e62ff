"""A zoned namespace, and its zones."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from nvmelab.command import Command
from nvmelab.device.controller import Controller
from nvmelab.device.management import scratch_namespace
from nvmelab.device.namespace import BlockNamespace, Contents
from nvmelab.device.protected import ProtectedNamespace
from nvmelab.errors import DeviceLacks
from nvmelab.wire import admin, nvm, zns
from nvmelab.wire.identify import Cns, Csi, Oncs
from nvmelab.wire.logs import Lid
from nvmelab.wire.management import FormatSetting
from nvmelab.wire.pi import Prinfo
from nvmelab.wire.zns import (
    Action,
    ChangedZones,
    Descriptor,
    Report,
    State,
    ZonedController,
    ZonedIdentify,
)

_SMALLEST_PAGE = 4096
_TRIES = 256


class ZoneStatus(NamedTuple):
    """A zone's state, and the blocks before its write pointer if the state has one."""

    state: State
    written: int | None = None

    @classmethod
    def of(cls, zone: Descriptor) -> "ZoneStatus":
        if zone.state not in list(State):
            raise AssertionError(f"the zone at {zone.start:#x} is in state {zone.state:X}h")
        written = zone.pointer - zone.start if zone.state in zns.WRITABLE else None
        return cls(State(zone.state), written)

    def __repr__(self) -> str:
        return self.state.name + ("" if self.written is None else f" at {self.written}")


class ZonedNamespace(BlockNamespace):
    """Use `empty_zone` for an address: `place`, `fill` and `rewriting` ignore write pointers."""

    CSI = Csi.ZONED

    def __init__(self, controller: Controller, nsid: int, seed: str = "") -> None:
        super().__init__(controller, nsid, seed)
        self._taken: set[int] = set()

    # Identify data and logs

    @cached_property
    def zoned_id(self) -> ZonedIdentify:
        return ZonedIdentify(self.controller.identify(Cns.SET_NAMESPACE, self.nsid, csi=Csi.ZONED))

    @cached_property
    def zone_size(self) -> int:
        return self.zoned_id.formats[self.id.format_index].zsze

    @property
    def zone_count(self) -> int:
        return self.blocks // self.zone_size

    @cached_property
    def extension_size(self) -> int:
        return 64 * self.zoned_id.formats[self.id.format_index].zdes

    @property
    def max_open(self) -> int:
        """2^32 stands for no limit."""
        return self.zoned_id.mor + 1

    @property
    def max_active(self) -> int:
        return self.zoned_id.mar + 1

    @cached_property
    def zasl(self) -> int:
        return ZonedController(self.controller.identify(Cns.SET_CONTROLLER, csi=Csi.ZONED)).zasl

    @property
    def max_append(self) -> int:
        """The most blocks that one Zone Append can move."""
        return min(self._blocks_in(self.zasl), self.max_blocks)

    def changed_zones(self, *, retain_event: bool = False) -> ChangedZones:
        command = admin.get_log(
            Lid.CHANGED_ZONES,
            ChangedZones.SIZE,
            nsid=self.nsid,
            csi=Csi.ZONED,
            retain_event=retain_event,
        )
        return ChangedZones(self.controller.run(command).data)

    # Reports

    def report_command(self, lba: int, zones: int, **fields: int) -> Command:
        """With room for this many zones. The fields are those of `zns.ReceiveControl`."""
        stride = Descriptor.SIZE + (self.extension_size if fields.get("extended") else 0)
        return zns.receive(self.nsid, lba, zns.REPORT_HEADER + zones * stride, **fields)

    def report(self, lba: int, zones: int, **fields: int) -> Report:
        raw = self.run(self.report_command(lba, zones, **fields)).data
        return Report(raw, self.extension_size if fields.get("extended") else 0)

    def descriptors(self, **fields: int) -> list[Descriptor]:
        """Every zone that matches, from as many partial reports as it takes."""
        room = self.controller.max_transfer // (Descriptor.SIZE + self.extension_size) - 1
        found: list[Descriptor] = []
        lba = 0
        while lba < self.blocks:
            page = self.report(lba, min(room, self.zone_count), partial=True, **fields).zones
            found += page
            if len(page) < room:
                break
            lba = page[-1].start + self.zone_size
        return found

    # Zones

    def zone(self, index: int) -> "Zone":
        return Zone(self, index * self.zone_size)

    def empty_zone(self) -> "Zone":
        """A seeded choice among the Empty zones that have not been given out."""
        return self.adjacent_zones(1)[0]

    def empty_zones(self, count: int) -> list["Zone"]:
        """So many of `empty_zone`, in ascending order."""
        return sorted((self.empty_zone() for _ in range(count)), key=lambda zone: zone.start)

    def adjacent_zones(self, count: int) -> list["Zone"]:
        """So many of `empty_zone`, side by side. Raises `DeviceLacks` if there are none."""
        firsts = range(self.zone_count - count + 1)
        for first in self.random.sample(firsts, min(len(firsts), _TRIES)):
            indexes = range(first, first + count)
            if self._taken.isdisjoint(indexes):
                found = self.report(first * self.zone_size, count, partial=True).zones
                if [zone.state for zone in found] == [State.EMPTY] * count:
                    self._taken.update(indexes)
                    return [self.zone(index) for index in indexes]
        raise DeviceLacks("the test needs more empty zones than the namespace has")

    def all_command(self, action: int, lba: int = 0) -> Command:
        return zns.send(self.nsid, lba, action, select_all=True)

    def reset_all(self) -> None:
        self.run(self.all_command(Action.RESET))

    @contextmanager
    def emptied(self) -> Iterator[None]:
        """Reset every zone, before and afterwards."""
        self.reset_all()
        try:
            yield
        finally:
            self.reset_all()

    def pad(self, lba: int, blocks: int) -> None:
        """Write zeros in order, if possible without moving them."""
        dataless = self.controller.id.oncs & Oncs.WRITE_ZEROES
        step = self._blocks_in(self.controller.nvm_id.wzsl) if dataless else self.max_blocks
        for at in range(lba, lba + blocks, step):
            count = min(step, lba + blocks - at)
            if dataless:
                self.run(self.zeroes_command(at, count))
            else:
                self.write(at, bytes(count * self.block_size))

    def _blocks_in(self, limit: int) -> int:
        """For a limit that is a power of two of pages, or 0 for none."""
        stride, _ = self.layout.sizes(1)
        return min((_SMALLEST_PAGE << limit) // stride if limit else self.blocks, nvm.MAX_BLOCKS)


class ProtectedZonedNamespace(ZonedNamespace, ProtectedNamespace):
    """A zoned namespace with protection information."""


@dataclass(frozen=True)
class Zone:
    """Offsets count blocks from the zone's start."""

    ns: ZonedNamespace
    start: int

    def __repr__(self) -> str:
        return f"<zone at {self.start:#x}>"

    @property
    def index(self) -> int:
        return self.start // self.ns.zone_size

    @cached_property
    def capacity(self) -> int:
        return self.describe().capacity

    def describe(self, *, extended: bool = False) -> Descriptor:
        report = self.ns.report(self.start, 1, partial=True, extended=extended)
        if report.starts != [self.start]:
            raise AssertionError(f"asked for the zone at {self.start}, and got {report.starts}")
        return report.zones[0]

    def standing(self) -> ZoneStatus:
        return ZoneStatus.of(self.describe())

    def command(self, action: int, **flags: bool) -> Command:
        """Set Zone Descriptor Extension gets seeded data."""
        size = self.ns.extension_size if action == Action.SET_EXTENSION else 0
        return zns.send(self.ns.nsid, self.start, action, self.ns.random.randbytes(size), **flags)

    def act(self, action: int, **flags: bool) -> None:
        self.ns.run(self.command(action, **flags))

    def extend(self) -> bytes:
        """Give the zone a seeded descriptor extension, and return it."""
        command = self.command(Action.SET_EXTENSION)
        self.ns.run(command)
        return command.data

    def write(self, offset: int, blocks: int) -> bytes:
        """Write a pattern, and return it."""
        data = self.ns.pattern(blocks)
        self.ns.write(self.start + offset, data)
        return data

    def read(self, offset: int, blocks: int) -> bytes:
        return self.ns.read(self.start + offset, blocks)

    def leave_room(self, blocks: int) -> int:
        """Pad an Empty zone until this many blocks remain, and return the offset reached."""
        self.ns.pad(self.start, self.capacity - blocks)
        return self.capacity - blocks

    def append_command(
        self,
        contents: Contents,
        prinfo: Prinfo | None = None,
        remap: bool | None = None,
        **flags: bool,
    ) -> Command:
        """By default, reference tags are remapped if they count blocks."""
        if remap is None:
            remap = self.ns.layout.protection is not None and self.ns.layout.pi.type != 3
        return zns.append(self.ns.write_command(self.start, contents, prinfo, **flags), remap=remap)

    def append(self, contents: Contents, prinfo: Prinfo | None = None, **flags: bool) -> int:
        """Returns the address that the controller assigned."""
        return self.ns.run(self.append_command(contents, prinfo, **flags)).result


@contextmanager
def created_zones(
    like: ZonedNamespace, zones: int, setting: FormatSetting | None = None
) -> Iterator[ZonedNamespace]:
    """A new zoned namespace, by default in the same format. See `scratch_namespace`."""
    setting = setting or FormatSetting.of(like.id)
    blocks = zones * like.zoned_id.formats[setting.index].zsze
    with scratch_namespace(like.controller, blocks, setting, csi=Csi.ZONED) as nsid:
        yield ZonedNamespace(like.controller, nsid, like.seed)
