"""Subsystem Local Memory and Computational Programs."""

from pathlib import Path

from nvmelab.device.compute import ComputeNamespace
from nvmelab.device.memory import MemoryNamespace, copying
from nvmelab.device.reachability import reaches
from nvmelab.errors import Unsupported
from nvmelab.explain import require_equal
from nvmelab.paths.base import Feature
from nvmelab.robot.keywords.base import OK, Expected, Keywords, keyword
from nvmelab.wire import memory
from nvmelab.wire.memory import FROM_MEMORY, Span
from nvmelab.wire.programs import OBJECT, Builtin, returning


class Compute(Keywords):
    @property
    def _memory(self) -> MemoryNamespace:
        self._case.require(Feature.PASSTHROUGH)
        return self._namespace(MemoryNamespace)

    @property
    def _processor(self) -> ComputeNamespace:
        self._case.require(Feature.PASSTHROUGH)
        if not (ns := self._namespace(ComputeNamespace)).is_ours:
            raise Unsupported("the compute namespace does not offer nvmelab's program types")
        return ns

    @keyword
    def get_memory_size(self) -> int:
        """Returns the memory namespace's size in bytes."""
        return self._memory.size

    @keyword
    def write_memory(self, address: int, data: bytes, *, expect: Expected = OK) -> None:
        """Sends Memory Write. Addresses and lengths are in bytes, and multiples of 4."""
        ns = self._memory
        self._io(ns, memory.write(ns.span(address, len(data)), data), expect)

    @keyword
    def read_memory(self, address: int, length: int, *, expect: Expected = OK) -> bytes:
        """Sends Memory Read, and returns the data."""
        ns = self._memory
        return self._io(ns, memory.read(ns.span(address, length)), expect).data

    @keyword
    def memory_should_contain(self, address: int, data: bytes) -> None:
        """Fails unless Memory Read finds this."""
        require_equal(
            f"the memory at address {address}", self.read_memory(address, len(data)), data
        )

    @keyword
    def clear_memory(self, address: int, length: int, *, expect: Expected = OK) -> None:
        """Sends Memory Fill, which writes zeros."""
        ns = self._memory
        self._io(ns, memory.fill(ns.span(address, length)), expect)

    @keyword
    def copy_memory(self, source: int, to: int, length: int, *, expect: Expected = OK) -> None:
        """Sends Memory Copy within the namespace, with that descriptor format enabled."""
        ns = self._memory
        self._case.stack.enter_context(copying(self._controller, FROM_MEMORY))
        self._io(ns, ns.copy_command(ns.span(to, length), ns.span(source, length)), expect)

    @keyword
    def create_memory_range_set(self, address: int, length: int, *more: int) -> int:
        """Returns the identifier of a new set. Give an address and a length for each range."""
        if len(more) % 2:
            raise ValueError(f"the range at {more[-1]} has no length")
        processor, nsid = self._processor, self._memory.nsid
        if not reaches(self._controller, processor.nsid, nsid):
            raise Unsupported("the compute namespace does not reach the memory namespace")
        ranges = [(address, length), *zip(more[::2], more[1::2], strict=True)]
        return processor.create_set(*(Span(nsid, *each) for each in ranges))

    @keyword
    def load_program(self, file: Path) -> int:
        """Loads an object that ``nvmelab program`` has compiled, and returns its index."""
        try:
            program = file.read_bytes()
        except OSError as error:
            raise ValueError(f"cannot read the program {file}: {error.strerror}") from error
        return self._processor.load(program, OBJECT)

    @keyword
    def load_program_that_returns(self, value: int) -> int:
        """Loads two eBPF instructions that return a number below 2^31, and returns the index."""
        return self._processor.load(returning(value))

    @keyword
    def activate_program(self, program: Builtin | int) -> int:
        """Activates a program, by its index or a device-defined one's name. Returns the index."""
        return self._processor.activate(int(program))

    @keyword
    def execute_program(
        self,
        program: Builtin | int,
        ranges: int = 0,
        cparam1: int = 0,
        cparam2: int = 0,
        *,
        expect: Expected = OK,
    ) -> int:
        """Runs a program on a memory range set, or on none, and returns its result."""
        ns = self._processor
        return self._io(ns, ns.execute_command(program, ranges, cparam1, cparam2), expect).result
