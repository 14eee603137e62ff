"""The direct path: commands go through our own driver to the device, with no guest."""

import pathlib
from collections.abc import Iterator, Sequence

from nvmelab.command import Command, Completion
from nvmelab.direct.driver import Driver
from nvmelab.direct.exchange import exchange
from nvmelab.direct.link import Link
from nvmelab.direct.queues import SubmissionQueue
from nvmelab.direct.vfio_link import VfioUserLink
from nvmelab.errors import LabError, Unsupported
from nvmelab.paths.base import Path
from nvmelab.wire.text import CommandFailed

_ENTRIES = 256


class DirectPath(Path):
    """Connects to a device and enables it. Its own I/O queue is created when first needed."""

    name = "direct"

    def __init__(self, device: pathlib.Path | Link) -> None:
        """`device` is a vfio-user socket, or another link, which `close` then closes."""
        self._link = device if isinstance(device, Link) else VfioUserLink(device)
        self._io: SubmissionQueue | None = None
        try:
            self.driver = Driver(self._link)
            self.restore()
        except BaseException:
            self.close()
            raise

    def restore(self) -> None:
        """Go back to a freshly enabled controller without I/O queues, whatever a test did."""
        try:
            self.driver.initialise()
        except CommandFailed as error:
            raise LabError(f"the controller cannot be initialised: {error}") from error

    def is_operating(self) -> bool:
        """Whether the controller is ready, and neither failed nor shut down."""
        csts = self.driver.csts
        return bool(csts.rdy) and not (csts.cfs or csts.shst)

    def close(self) -> None:
        self._link.close()

    @property
    def max_transfer(self) -> int:
        return self.driver.memory.size // 4

    def admin(self, command: Command) -> Completion:
        return self._run(self.driver.admin, [command])[0]

    def io_batch(self, commands: Sequence[Command], via: int) -> list[Completion]:
        if self._io is None or self._io not in self.driver.sqs.values():
            self._io = self.driver.create_pair(min(_ENTRIES, self.driver.cap.mqes + 1))
        waves = _waves(commands, self._io.entries - 1, self.max_transfer)
        return [completion for wave in waves for completion in self._run(self._io, wave)]

    def _run(self, sq: SubmissionQueue, commands: Sequence[Command]) -> list[Completion]:
        if any(max(len(c.data), c.receive) > self.max_transfer for c in commands):
            raise Unsupported(f"the direct path carries at most {self.max_transfer} bytes")
        return list(exchange(sq, commands))


def _waves(commands: Sequence[Command], most: int, most_bytes: int) -> Iterator[list[Command]]:
    """Split commands into runs that fit the queue and the memory."""
    wave: list[Command] = []
    total = 0
    for command in commands:
        size = max(len(command.data), command.receive)
        if wave and (len(wave) == most or total + size > most_bytes):
            yield wave
            wave, total = [], 0
        wave.append(command)
        total += size
    if wave:
        yield wave
