"""What the paths through Linux share: nodes, buffers, and batches on a ring."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from nvmelab import limits
from nvmelab.agent import uapi
from nvmelab.agent.batch import Batch, Buffer
from nvmelab.agent.client import Agent
from nvmelab.agent.nodes import Nodes
from nvmelab.agent.protocol import Reply
from nvmelab.command import Command, Completion
from nvmelab.durations import in_words
from nvmelab.errors import TimedOut, Unsupported
from nvmelab.paths.base import UNTOUCHED, Path

RING_ENTRIES = 128
_LINUX_SECONDS = {True: 60, False: 30}
"""Linux's usual limits for admin and for I/O commands, which ours never shorten."""
_LONGEST_MS = 2**31 - 1
_RESHAPING = {0x0D, 0x15, 0x80}
"""Namespace Management, Namespace Attachment and Format NVM."""
_SET_FEATURES, _WRITE_PROTECTION = 0x09, 0x84


class Transfer:
    """One command's buffers in a batch."""

    def __init__(self, batch: Batch, command: Command) -> None:
        if command.cdw4:
            raise Unsupported("Linux cannot pass dword 4 of a command")
        self.command = command
        self._batch = batch
        self.data = self._buffer(command.data, command.receive)
        self.metadata = self._buffer(command.metadata, command.receive_metadata)
        self._loads: list[int | None] = []

    def passthru_command(self, timeout_ms: int) -> bytes:
        return uapi.passthru_command(self.command, self.data, self.metadata, timeout_ms)

    def read_back(self) -> None:
        """Add the steps that fetch what was received."""
        sizes = (self.command.receive, self.command.receive_metadata)
        for buffer, size in zip((self.data, self.metadata), sizes, strict=True):
            self._loads.append(self._batch.load(buffer) if size else None)

    def completion(
        self, replies: Sequence[Reply], status_field: int, result: int, arrival: int = 0
    ) -> Completion:
        data, metadata = (b"" if step is None else replies[step].data for step in self._loads)
        completion = Completion.from_status_field(status_field, result, data, metadata)
        return replace(completion, arrival=arrival)

    def _buffer(self, sent: bytes, received: int) -> Buffer:
        if sent and received:
            raise Unsupported("Linux moves a command's data in one direction only")
        if received:
            return self._batch.buffer_filled(received, UNTOUCHED)
        return self._batch.buffer_of(sent) if sent else Buffer()


class KernelPath(Path):
    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self.nodes = Nodes.of(agent)

    @property
    def max_transfer(self) -> int:
        return self.nodes.max_transfer()

    def run_on_ring(
        self, batch: Batch, flags: int, sqes: Sequence[bytes], transfers: Sequence[Transfer]
    ) -> tuple[list[uapi.Cqe], list[Reply]]:
        """Run the batch with these entries, tagged in order. Returns their CQEs in that order."""
        ring = self.agent.ring(RING_ENTRIES, flags)
        # A ringful at a time: Linux 6.12 may read a deferred command from a reused slot.
        steps = [
            batch.submit(ring, sqes[first : first + RING_ENTRIES])
            for first in range(0, len(sqes), RING_ENTRIES)
        ]
        for transfer in transfers:
            transfer.read_back()
        replies = batch.run()
        entries = b"".join(replies[step].checked().data for step in steps)
        return sorted(uapi.cqes(entries, flags)), replies


class PassthroughPath(KernelPath):
    """Admin commands go to the controller's node, and I/O commands to /dev/ngXnY."""

    def admin(self, command: Command) -> Completion:
        _refuse_stray_metadata([command], allowed=False)
        with self.agent.kept_open(self.nodes.controller) as node:
            (completion,) = self._send_in_time(node, [command], admin=True)
        if _changes_nodes(command) and not completion.status:
            self.nodes.expect_change()
        return completion

    def io_batch(self, commands: Sequence[Command], via: int) -> list[Completion]:
        namespace = self.nodes.namespace(via)
        _refuse_stray_metadata(commands, allowed=namespace.separate_metadata)
        with self.agent.kept_open(namespace.generic) as node:
            return self._send_in_time(node, commands, admin=False)

    def _send_in_time(
        self, node: int, commands: Sequence[Command], admin: bool
    ) -> list[Completion]:
        with limits.in_flight(commands, admin) as wait:
            if not wait or wait.limit <= _LINUX_SECONDS[admin]:
                return self.send(node, commands, admin, timeout_ms=0)
            try:
                return self.send(node, commands, admin, min(round(wait.limit * 1e3), _LONGEST_MS))
            except InterruptedError as error:
                if wait.elapsed < 0.9 * wait.limit:
                    raise
                raise TimedOut(
                    f"{wait.what} did not complete within {in_words(wait.limit)}, so Linux reset "
                    "the controller: if the drive needs longer, give --timeout"
                ) from error

    @abstractmethod
    def send(
        self, node: int, commands: Sequence[Command], admin: bool, timeout_ms: int
    ) -> list[Completion]:
        """Run commands on an open node."""


def ioctl_numbers(agent: Agent, node: int, codes: Sequence[int]) -> list[int]:
    """The number that each of these ioctls stores."""
    batch = Batch(agent)
    steps = []
    for code in codes:
        answer = batch.buffer_filled(8, 0)
        steps.append((batch.ioctl(node, code, answer), batch.load(answer)))
    replies = batch.run()
    for call, _ in steps:
        replies[call].checked()
    return [int.from_bytes(replies[load].data, "little") for _, load in steps]


def _changes_nodes(command: Command) -> bool:
    """Write protection counts, since it makes a block node read-only."""
    if command.opcode == _SET_FEATURES:
        return command.cdw10 & 0xFF == _WRITE_PROTECTION
    return command.opcode in _RESHAPING


def _refuse_stray_metadata(commands: Sequence[Command], allowed: bool) -> None:
    """Later kernels refuse or drop such a buffer, but Linux 6.1 may hang or oops."""
    for command in commands:
        has_data = command.data or command.receive
        if (command.metadata or command.receive_metadata) and not (allowed and has_data):
            raise Unsupported(
                "Linux carries a metadata buffer only beside data, for a namespace whose format "
                "has separate metadata"
            )
