"""A seeded mix of writes to every kind of namespace, and what each is meant to change.

A drive's contents are a dictionary. Its keys are `(nsid, lba)`, `(nsid, key)`, and `(nsid, "zone",
index)` for a write pointer. What is unwritten, absent or at its start has no entry.
"""

from dataclasses import dataclass

from nvmelab.command import Command
from nvmelab.device import BlockNamespace, Namespace
from nvmelab.device.kv import KeyValueNamespace, value_of
from nvmelab.device.protected import ProtectedNamespace
from nvmelab.device.zoned import ZonedNamespace
from nvmelab.wire import Status
from nvmelab.wire.directives import Directive, directed
from nvmelab.wire.identify import Csi
from nvmelab.wire.pi import Check, Tags
from nvmelab.wire.zns import Action, State

BLOCK, BLOCKS, ZONE, ZONES, ACTIVE = 4096, 256, 64, 4, 3
KEYS = [bytes([n]) * 4 for n in range(1, 9)]


def _namespace(nsid, **keys):
    return [f"namespace.{nsid}.{key}={value}" for key, value in keys.items()]


_BLOCKS = {"size": BLOCKS * BLOCK, "block_size": BLOCK}
DRIVES = {
    "mixed": (
        "nvm",
        "flash.erase_unit=64K",
        *_namespace(1, **_BLOCKS),
        *_namespace(2, **_BLOCKS, metadata=8, protection=1),
        *_namespace(3, **_BLOCKS, kind="zoned", zone_size=ZONE * BLOCK),
        *_namespace(3, max_open=ACTIVE, max_active=ACTIVE),
        *_namespace(4, kind="kv", size="1M", max_value="64K"),
    ),
    # FDP allows no namespaces but NVM ones.
    "fdp": ("fdp", "flash.erase_unit=64K", "fdp.alternatives=", *_namespace(1, **_BLOCKS)),
}


@dataclass
class Step:
    command: Command
    changes: dict
    """None stands for no entry."""
    kind: str = "write"
    fua: bool = False

    def after(self, contents):
        return {key: value for key, value in (contents | self.changes).items() if value}


class Workload:
    def __init__(self, controller, random):
        self.controller, self.random = controller, random
        classes = {Csi.NVM: BlockNamespace, Csi.ZONED: ZonedNamespace}
        self.namespaces = [
            classes.get(ns.csi, KeyValueNamespace)(controller, ns.nsid, random.random())
            for ns in Namespace.all(controller)
        ]

    def steps(self, contents, count, longest):
        """Commands that succeed if they run in order, and write up to `longest` blocks each."""
        makers = {Csi.NVM: self._of_blocks, Csi.ZONED: self._of_zones}
        for _ in range(count):
            ns = self.random.choice(self.namespaces)
            step = Step(ns.flush_command(), {}, "flush")
            if self.random.random() > 0.05:
                blocks = self.random.choice([1, 2, 3, self.random.randint(1, longest)])
                step = makers.get(ns.CSI, self._of_pairs)(ns, contents, blocks)
            contents = step.after(contents)
            yield step

    def _write(self, ns, lba, blocks):
        data, fua = ns.pattern(blocks), self.random.random() < 0.1
        changes = {(ns.nsid, at): block for at, block in enumerate(ns.split(data), lba)}
        return Step(ns.write_command(lba, data, fua=fua), changes, fua=fua)

    def _of_blocks(self, ns, contents, blocks):
        lba = self.random.randint(0, BLOCKS - blocks)
        cleared = dict.fromkeys((ns.nsid, at) for at in range(lba, lba + blocks))
        if self.random.random() < 0.15:
            return Step(ns.deallocate_command((lba, blocks)), cleared, "deallocate")
        if not self.controller.id.fdp and self.random.random() < 0.1:
            return Step(ns.zeroes_command(lba, blocks), cleared, "zeroes")
        step = self._write(ns, lba, blocks)
        if self.controller.id.fdp:
            step.command = directed(step.command, Directive.PLACEMENT, self.random.randrange(8))
        return step

    def _of_zones(self, ns, contents, blocks):
        pointers = [contents.get((ns.nsid, "zone", index), 0) for index in range(ZONES)]
        active = [index for index, pointer in enumerate(pointers) if 0 < pointer < ZONE]
        index = self.random.choice(active if len(active) == ACTIVE else range(ZONES))
        zone, pointer, key = ns.zone(index), pointers[index], (ns.nsid, "zone", index)
        if pointer == ZONE and self.random.random() < 0.5:
            return Step(ns.read_command(zone.start, 1), {}, "read")
        if pointer == ZONE:
            blocks = ((ns.nsid, zone.start + at) for at in range(ZONE))
            return Step(zone.command(Action.RESET), dict.fromkeys([*blocks, key]), "reset")
        blocks = min(4 * blocks, ZONE - pointer)
        step = self._write(ns, zone.start + pointer, blocks)
        if self.random.random() < 0.5:
            step.command = zone.append_command(step.command.data, fua=step.fua)
        step.changes[key] = pointer + blocks
        return step

    def _of_pairs(self, ns, contents, blocks):
        key = self.random.choice(KEYS)
        if self.random.random() < 0.2:
            return Step(ns.delete_command(key), {(ns.nsid, key): None}, "delete")
        value = ns.pattern(min(blocks * 1000, ns.max_value))
        return Step(ns.store_command(key, value), {(ns.nsid, key): value}, "store")

    def contents(self):
        """What the drive holds after a restart. It checks the PI, and the zones' consistency."""
        found = {}
        for ns in self.namespaces:
            found |= _pairs(ns) if ns.CSI == Csi.KEY_VALUE else _blocks(ns)
            if ns.CSI == Csi.ZONED:
                found |= _pointers(ns, found)
        return found


def _pairs(ns):
    answers = ns.submit_all([ns.retrieve_command(key, ns.max_value) for key in KEYS])
    assert {answer.status for answer in answers} <= {Status.SUCCESS, Status.KEY_DOES_NOT_EXIST}
    pairs = {key: value_of(got) for key, got in zip(KEYS, answers, strict=True) if not got.status}
    assert sorted(ns.listing()) == sorted(pairs)
    return {(ns.nsid, key): value for key, value in pairs.items()}


def _blocks(ns):
    def read(lba):
        if not ns.layout.protection:
            return ns.read_command(lba, ZONE)
        checking = ProtectedNamespace(ns.controller, ns.nsid).checking
        checks = checking(Tags(reference=lba), Check.GUARD | Check.REFERENCE, action=True)
        return ns.read_command(lba, ZONE, checks)

    data = b"".join(got.data for got in ns.run_all(list(map(read, range(0, BLOCKS, ZONE)))))
    blocks = enumerate(ns.split(data))
    return {(ns.nsid, lba): block for lba, block in blocks if block != bytes(BLOCK)}


def _pointers(ns, blocks):
    zones = ns.descriptors()
    states = [zone.state for zone in zones]
    assert set(states) <= {State.EMPTY, State.CLOSED, State.FULL}
    assert states.count(State.CLOSED) <= ACTIVE
    pointers = [ZONE if zone.state == State.FULL else zone.pointer - zone.start for zone in zones]
    for zone, pointer in zip(zones, pointers, strict=True):
        written = [at for at in range(ZONE) if (ns.nsid, zone.start + at) in blocks]
        assert written == list(range(pointer))
        assert (zone.state == State.EMPTY) == (pointer == 0)
    return {(ns.nsid, "zone", index): pointer for index, pointer in enumerate(pointers) if pointer}
