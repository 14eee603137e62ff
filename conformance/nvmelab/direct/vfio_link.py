"""A PCI function behind a vfio-user socket."""

import mmap
import os
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from nvmelab import linux
from nvmelab.direct.link import InterruptKind, Link
from nvmelab.direct.memory import store_dword
from nvmelab.direct.msix import Msix
from nvmelab.direct.pci import ConfigSpace
from nvmelab.direct.vfio_user import CONFIG_REGION, Client, Refused, Region
from nvmelab.errors import LabError
from nvmelab.wire.pci import Config, MsiControl, MsixControl, PciCommand

_MEMORY_SIZE = 256 << 20
_MOST_VECTORS = 257
"""Each one takes a file descriptor."""


class VfioUserLink(Link):
    """Connects and resets the device. A BAR is reached directly wherever it can be mapped."""

    base = 1 << 32

    def __init__(self, socket: Path) -> None:
        with ExitStack() as stack:
            self._client = stack.enter_context(closing(Client(socket)))
            self.name = self._client.name
            self._client.reset()
            self._bar0 = stack.enter_context(closing(self._client.region(0)))
            if not self._bar0.size:
                raise LabError(f"{self.name} has no BAR0: give the socket of an NVMe device")
            self._config = ConfigSpace(self)
            self.memory = stack.enter_context(self._share_memory())
            self.vectors = self._msix_vectors = min(self._client.vectors("msix"), _MOST_VECTORS)
            self._kind: InterruptKind = "msix"
            self._bars: dict[int, Region] = {}
            self._eventfds: list[int] = []
            for _ in range(max(self.vectors, self._client.vectors("msi"), 1)):
                self._eventfds.append(os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC))
                stack.callback(os.close, self._eventfds[-1])
            self._route_vectors()
            self._resources = stack.pop_all()

    def close(self) -> None:
        self._resources.close()

    def check(self) -> None:
        self._client.check()

    def set_up(self) -> None:
        self._config.require_presence()
        # Requests name a BAR by its number, so the BARs need no addresses.
        command = PciCommand.of(memory_space=1, bus_master=1, interrupt_disable=1)
        self._config.write(Config.CMD, command)
        if self._kind == "msi":
            self._config.write(Config.MC, MsiControl.of(enable=0))
        if self._kind != "msix":
            self.route_interrupts("msix", self._msix_vectors)
        if self.vectors:
            self._config.write(Config.MXC, MsixControl.of(enable=1))
            self._unmask_vectors()

    def read_config(self, offset: int, size: int) -> int:
        return self._client.read(CONFIG_REGION, offset, size)

    def write_config(self, offset: int, size: int, value: int) -> None:
        self._client.write(CONFIG_REGION, offset, size, value)

    def read_bar0(self, offset: int, size: int) -> int:
        return self._client.read(0, offset, size)

    def write_bar0(self, offset: int, size: int, value: int) -> None:
        for start, area in self._bar0.areas.items():
            if size == 4 and start <= offset < start + len(area):
                store_dword(area, offset - start, value)
                return
        self._client.write(0, offset, size, value)

    def read_bar(self, bar: int, offset: int, size: int) -> int:
        return self._client.read(bar, offset, size)

    def write_bar(self, bar: int, offset: int, size: int, value: int) -> None:
        if bar:
            self._client.write(bar, offset, size, value)
        else:
            self.write_bar0(offset, size, value)

    def read_bytes(self, bar: int, offset: int, size: int) -> bytes:
        if area := self._whole_mapping(bar):
            return area[offset : offset + size]
        return self._client.read_bytes(bar, offset, size)

    def write_bytes(self, bar: int, offset: int, data: bytes) -> None:
        if area := self._whole_mapping(bar):
            area[offset : offset + len(data)] = data
        else:
            self._client.write_bytes(bar, offset, data)

    def _whole_mapping(self, bar: int) -> mmap.mmap | None:
        if bar not in self._bars:
            self._bars[bar] = self._resources.enter_context(closing(self._client.region(bar)))
        area = self._bars[bar].areas.get(0)
        return area if area and len(area) == self._bars[bar].size else None

    def route_interrupts(self, kind: InterruptKind, vectors: int) -> None:
        if self.vectors:
            self._client.unroute(self._kind)
        for vector in range(self.vectors):
            self.take_interrupt(vector)
        self._kind, self.vectors = kind, vectors
        self._route_vectors()

    def take_interrupt(self, vector: int) -> bool:
        try:
            return bool(os.eventfd_read(self._eventfds[vector]))
        except BlockingIOError:
            return False

    def _share_memory(self) -> mmap.mmap:
        fd = linux.memfd_create("nvmelab-dma")
        try:
            os.ftruncate(fd, _MEMORY_SIZE)
            self._client.map_dma(fd, self.base, _MEMORY_SIZE)
            return mmap.mmap(fd, _MEMORY_SIZE)
        finally:
            os.close(fd)

    def _route_vectors(self) -> None:
        self._client.route(self._kind, self._eventfds[: self.vectors])

    def _unmask_vectors(self) -> None:
        msix = Msix(self, self._config)
        # VFIO leaves the table to the client, so a server need not have one.
        with suppress(Refused):
            for vector in range(self.vectors):
                msix.set_mask(vector, False)
