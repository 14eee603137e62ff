"""A PCI function in a QEMU without a guest, reached by the qtest protocol (system/qtest.c).

Debian builds QEMU without its vfio-user server, so this stands in for one. Registers are read and
written at their physical addresses, and the machine's RAM is a file that both sides map. An MSI-X
message is only a write to memory, so each vector is pointed at a byte that can be polled.
"""

import mmap
import os
import socket
from collections.abc import Sequence
from contextlib import ExitStack, suppress

from nvmelab import limits, linux
from nvmelab.bench.process import Process
from nvmelab.bench.qemu import find_qemu
from nvmelab.direct.link import InterruptKind, Link
from nvmelab.direct.pci import ConfigSpace
from nvmelab.durations import in_words
from nvmelab.errors import DeviceLacks, TargetLost
from nvmelab.wire.pci import (
    MSIX_ENTRY_SIZE,
    MSIX_VECTOR_CONTROL,
    Config,
    MsixControl,
    MsixLocation,
    PciCommand,
)

BUS = "bridge"
"""Where the function has to be: behind a root port, since on the root bus it is no Endpoint."""

# The machine's physical addresses. What does not fit in low RAM continues at 4 GiB.
_MAILBOXES = 0x10_0000
_LOW_RAM = 1 << 30
_BAR0 = 0x8000_0000
_MEMORY_BARS = {2: 0x9000_0000, 4: 0xA000_0000}
"""Where the model's Controller Memory Buffer and Persistent Memory Region go, by BAR."""
_ECAM = 0xB000_0000
_HIGH_RAM = 256 << 20
_PORT_SLOT = 4
_PORT_CONFIG = _ECAM + (_PORT_SLOT << 15)
_FUNCTION_CONFIG = _ECAM + (1 << 20)

_OPEN_PORT = (
    f"writel {_PORT_CONFIG + 0x18} {0x01_01_00}",  # It leads from bus 0 to bus 1 alone.
    f"writel {_PORT_CONFIG + 0x20} {(_ECAM - 1) & 0xFFF0_0000 | _BAR0 >> 16}",  # Its memory window.
    f"writew {_PORT_CONFIG + 0x04} {PciCommand.of(memory_space=1, bus_master=1):d}",
)
_PIN_IRQ = 10
_PIRQ_ROUTES = _ECAM + (0x1F << 15) + 0x60
_ROUTE_PINS = (
    *(f"writel {_PIRQ_ROUTES + at} {_PIN_IRQ * 0x0101_0101}" for at in (0, 8)),
    f"outb {0x4D1} {1 << _PIN_IRQ - 8}",  # It is level-triggered.
)
"""Every pin leads to one input of the second 8259, whose request register then shows the level."""
_READ_REQUESTS = f"outb {0xA0} {0x0A}", f"inb {0xA0}"
_CONFIG_ADDRESS_PORT, _CONFIG_DATA_PORT = 0xCF8, 0xCFC
_HOST_BRIDGE_PCIEXBAR = 0x8000_0060
_HALTING_FIRMWARE = b"\xf4" * (64 << 10)
"""Nothing but HLT. The machine then runs, and so do its clocks, but it touches no device."""
_WIDTHS = {1: "b", 2: "w", 4: "l", 8: "q"}
_MESSAGE_DATA = 8


class QtestLink(Link):
    """Starts QEMU with `arguments`, which add the function. Its MSI-X table is in BAR0."""

    name = "QEMU's device"
    base = 1 << 32

    def __init__(self, arguments: Sequence[str]) -> None:
        with ExitStack() as stack:
            self._start(arguments, stack)
            self._ask(f"outl {_CONFIG_ADDRESS_PORT} {_HOST_BRIDGE_PCIEXBAR}")
            self._ask(f"outl {_CONFIG_DATA_PORT} {_ECAM | 1}")
            self._ask(*_OPEN_PORT, *_ROUTE_PINS)
            self._config = ConfigSpace(self)
            self._msix_vectors = MsixControl(self._config.read(Config.MXC)).table_size + 1
            self.route_interrupts("msix", self._msix_vectors)
            self._resources = stack.pop_all()

    def close(self) -> None:
        self._resources.close()

    def check(self) -> None:
        self.process.check()

    def set_up(self) -> None:
        self.route_interrupts("msix", self._msix_vectors)
        self._config.write(Config.MLBAR, _BAR0)
        for bar, address in _MEMORY_BARS.items():
            self.write_config(Config.MLBAR.offset + 4 * bar, 4, address)
        command = PciCommand.of(memory_space=1, bus_master=1, interrupt_disable=1)
        self._config.write(Config.CMD, command)
        self._config.write(Config.MXC, MsixControl.of(enable=1))
        table = _BAR0 + 8 * MsixLocation(self._config.read(Config.MTAB)).qwords
        writes = []
        for vector in range(self.vectors):
            entry = table + MSIX_ENTRY_SIZE * vector
            writes += [
                f"writeq {entry} {_MAILBOXES + 4 * vector}",
                f"writel {entry + _MESSAGE_DATA} 1",
                f"writel {entry + MSIX_VECTOR_CONTROL} 0",
            ]
        self._ask(*writes)

    def read_config(self, offset: int, size: int) -> int:
        return self._read(_FUNCTION_CONFIG + offset, size)

    def write_config(self, offset: int, size: int, value: int) -> None:
        self._write(_FUNCTION_CONFIG + offset, size, value)

    def read_bar0(self, offset: int, size: int) -> int:
        return self._read(_BAR0 + offset, size)

    def write_bar0(self, offset: int, size: int, value: int) -> None:
        self._write(_BAR0 + offset, size, value)

    def read_bytes(self, bar: int, offset: int, size: int) -> bytes:
        digits = self._ask(f"read {_MEMORY_BARS[bar] + offset} {size}") if size else b""
        return bytes.fromhex(digits.decode().strip().removeprefix("0x"))

    def write_bytes(self, bar: int, offset: int, data: bytes) -> None:
        if data:
            self._ask(f"write {_MEMORY_BARS[bar] + offset} {len(data)} 0x{data.hex()}")

    def route_interrupts(self, kind: InterruptKind, vectors: int) -> None:
        if kind == "msi":
            raise DeviceLacks(f"the MSI messages of {self.name} cannot be received")
        self._kind, self.vectors = kind, vectors

    def take_interrupt(self, vector: int) -> bool:
        if self._kind == "pin":
            return bool(int(self._ask(*_READ_REQUESTS), 16) >> _PIN_IRQ - 8 & 1)
        if fired := bool(self._mailboxes[4 * vector]):
            self._mailboxes[4 * vector] = 0
        return fired

    def _start(self, arguments: Sequence[str], stack: ExitStack) -> None:
        qemu, size = find_qemu(), _LOW_RAM + _HIGH_RAM
        self._socket, theirs = socket.socketpair()
        stack.enter_context(self._socket).settimeout(limits.current.test + limits.current.answer)
        self._replies = stack.enter_context(self._socket.makefile("rb"))
        with (
            theirs,
            os.fdopen(linux.memfd_create("nvmelab-ram"), "r+b") as ram,
            os.fdopen(linux.memfd_create("nvmelab-firmware"), "r+b", buffering=0) as firmware,
        ):
            ram.truncate(size)
            firmware.write(_HALTING_FIRMWARE)
            self.memory = stack.enter_context(mmap.mmap(ram.fileno(), _HIGH_RAM, offset=_LOW_RAM))
            mailboxes = mmap.mmap(ram.fileno(), 4 * 2048, offset=_MAILBOXES)
            self._mailboxes = stack.enter_context(mailboxes)
            backend = f"id=ram,size={size},share=on,mem-path=/proc/self/fd/{ram.fileno()}"
            argv = [
                *qemu.argv,
                *("-nodefaults", "-no-user-config", "-display", "none", "-accel", "tcg"),
                *("-object", f"memory-backend-file,{backend}"),
                *("-machine", f"q35,memory-backend=ram,max-ram-below-4g={_LOW_RAM}"),
                *("-bios", f"/proc/self/fd/{firmware.fileno()}"),
                *("-chardev", f"socket,id=control,fd={theirs.fileno()}"),
                *("-qtest", "chardev:control", "-qtest-log", "none"),
                *("-device", f"pcie-root-port,id={BUS},addr={_PORT_SLOT},hotplug=off"),
                *arguments,
            ]
            inherited = [theirs.fileno(), ram.fileno(), firmware.fileno()]
            self.process = stack.enter_context(Process("QEMU", argv, qemu.env, inherited))

    def _read(self, address: int, size: int) -> int:
        return int(self._ask(f"read{_WIDTHS[size]} {address}"), 16)

    def _write(self, address: int, size: int, value: int) -> None:
        self._ask(f"write{_WIDTHS[size]} {address} {value:d}")

    def _ask(self, *requests: str) -> bytes:
        """Send requests in one piece, and return the value in the last one's reply."""
        replies = [b""]
        try:
            with suppress(ConnectionError):
                self._socket.sendall("".join(f"{line}\n" for line in requests).encode())
                limits.await_input(self._socket, limits.current.answer)
                replies = [self._replies.readline() for _ in requests]
        except TimeoutError as error:
            silence = f"QEMU did not answer within {in_words(limits.current.answer)}"
            raise TargetLost(silence, self.process.logs()) from error
        if not replies[-1]:
            self.process.wait(limits.current.answer)
            self.check()
        for reply in replies:
            if not reply.startswith(b"OK"):
                raise TargetLost(f"QEMU refused a qtest request: {reply!r}", self.process.logs())
        return replies[-1].removeprefix(b"OK")
