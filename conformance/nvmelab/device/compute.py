"""Namespaces of the Computational Programs command set."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Self

from nvmelab.command import Command
from nvmelab.device.controller import Controller
from nvmelab.device.namespace import Namespace
from nvmelab.errors import DeviceLacks
from nvmelab.wire import admin, compute
from nvmelab.wire.compute import PROGRAM_TYPE_SIZE, IdentifyCompute, Occupant, Slot
from nvmelab.wire.identify import Cns, Csi
from nvmelab.wire.logs import Lid
from nvmelab.wire.memory import Span
from nvmelab.wire.programs import BARE, OBJECT

_SETS_ROOM = 64 << 10


class ComputeNamespace(Namespace):
    CSI = Csi.COMPUTE

    def __init__(self, controller: Controller, nsid: int, seed: str = "") -> None:
        super().__init__(controller, nsid, seed)
        self._claimed: list[int] = []
        self._undo: list[Command] = []

    @cached_property
    def id(self) -> IdentifyCompute:
        return IdentifyCompute(self.controller.identify(Cns.SET_NAMESPACE, self.nsid, csi=self.CSI))

    @contextmanager
    def tidying(self) -> Iterator[Self]:
        """Afterwards, empty the claimed slots, and undo `activate` and `create_set`."""
        try:
            yield self
        finally:
            # Any of these may have been done already, and then fails.
            while self._undo:
                self.controller.submit(self._undo.pop())
            self._claimed.clear()

    # Logs

    def log(self, lid: int, size: int, parameter: int = 0) -> bytes:
        command = admin.get_log(lid, size, nsid=self.nsid, csi=self.CSI, parameter=parameter)
        return self.controller.run(command).data

    def slots(self) -> list[Slot]:
        """By program index."""
        return [Slot(entry) for entry in self._entries(Lid.PROGRAMS, Slot.SIZE)]

    @cached_property
    def program_types(self) -> list[int]:
        """Those that can be downloaded."""
        return [entry[0] for entry in self._entries(Lid.PROGRAM_TYPES, PROGRAM_TYPE_SIZE)]

    @property
    def is_ours(self) -> bool:
        """Whether `wire.programs` applies. Other devices use either type alone for other things."""
        return {OBJECT, BARE} <= set(self.program_types)

    def sets(self, parameter: int = 0) -> dict[int, list[Span]]:
        size = min(_SETS_ROOM, self.controller.max_transfer)
        return compute.range_sets(self.log(Lid.RANGE_SETS, size, parameter))

    def _entries(self, lid: int, size: int) -> list[bytes]:
        count = int.from_bytes(self.log(lid, 4), "little")
        raw = self.log(lid, size * (count + 1))
        return [raw[at : at + size] for at in range(size, len(raw), size)]

    # Programs

    def claim(self) -> int:
        """The index of an empty slot that was not claimed before."""
        for index, slot in enumerate(self.slots()):
            if slot.occupant == Occupant.NONE and index not in self._claimed:
                self._claimed.append(index)
                self._undo.append(compute.unload(self.nsid, index))
                return index
        raise DeviceLacks("the compute namespace has too few empty slots")

    def load_commands(self, index: int, program: bytes, ptype: int, step: int = 0) -> list[Command]:
        """One for each piece of `step` bytes, or of as many as a command carries."""
        step = step or self.controller.max_transfer
        return [
            compute.load(
                self.nsid, index, ptype, program[at : at + step], size=len(program), offset=at
            )
            for at in range(0, len(program), step)
        ]

    def load(self, program: bytes, ptype: int = BARE) -> int:
        """Load a program into an empty slot, and return its index."""
        index = self.claim()
        for command in self.load_commands(index, program, ptype):
            self.controller.run(command)
        return index

    def activate(self, index: int) -> int:
        self.controller.run(compute.activate(self.nsid, index))
        self._undo.append(compute.deactivate(self.nsid, index))
        return index

    def install(self, program: bytes, ptype: int = BARE) -> int:
        """Load and activate a program, and return its index."""
        return self.activate(self.load(program, ptype))

    def create_set(self, *ranges: Span) -> int:
        rsid = self.controller.run(compute.create_set(self.nsid, ranges)).result & 0xFFFF
        self._undo.append(compute.delete_set(self.nsid, rsid))
        return rsid

    def execute_command(
        self, index: int, rsid: int = 0, cparam1: int = 0, cparam2: int = 0
    ) -> Command:
        return compute.execute(self.nsid, index, rsid, cparam1, cparam2)

    def execute(self, index: int, rsid: int = 0, cparam1: int = 0, cparam2: int = 0) -> int:
        """The program's result."""
        return self.run(self.execute_command(index, rsid, cparam1, cparam2)).result
