"""A namespace's block node, for tests of the system calls that it takes."""

import os
import struct
from contextlib import contextmanager
from pathlib import PurePosixPath

from nvmelab.agent.process import Syscall
from nvmelab.agent.protocol import or_raise
from nvmelab.agent.ring import iovecs

SECTOR = 512
DIRECT = os.O_RDWR | os.O_DIRECT
# On x86-64.
_FSYNC, _FALLOCATE, _PWRITEV2 = 74, 285, 328


class Disk:
    """Open in a `Process`. Addresses count the namespace's blocks, and sizes are in bytes.

    A call returns what the system call did, which for a failure is a negative errno.
    """

    def __init__(self, guest, process, ns, flags=DIRECT):
        self.ns, self.process, self._guest = ns, process, guest
        self.path = guest.nodes.namespace(ns.nsid).block
        assert self.path, f"Linux made no block node for namespace {ns.nsid}"
        self.sysfs = f"/sys/block/{PurePosixPath(self.path).name}"
        self.descriptor = process.open(self.path, flags)

    def reopened(self, flags):
        return Disk(self._guest, self.process, self.ns, flags)

    def attribute(self, name):
        """The text of a file in the disk's sysfs directory, or None if there is none."""
        return self._guest.agent.read_files(path := f"{self.sysfs}/{name}").get(path)

    @property
    def capacity(self):
        return int(self.attribute("size")) * SECTOR

    @contextmanager
    def setting(self, name, value):
        # A choice is shown as "[chosen] other".
        before = self.attribute(name).rpartition("[")[2].partition("]")[0]
        self.process.write_file(f"{self.sysfs}/{name}", str(value).encode())
        try:
            yield
        finally:
            self.process.write_file(f"{self.sysfs}/{name}", before.encode())

    def offset(self, lba):
        return lba * self.ns.block_size

    def try_read(self, lba, size=None):
        """By default of one block."""
        return self._read(lba, size)[0]

    def read(self, lba, size=None):
        """The data. A failure raises `OSError`."""
        result, buffer = self._read(lba, size)
        return self.process.load(buffer)[: or_raise(result)] if result else b""

    def write(self, lba, *pieces, flags=0):
        """Each piece is an iovec. The flags are those of pwritev2."""
        vector = iovecs([self.process.place(piece) for piece in pieces])
        return self.call(_PWRITEV2, vector, len(pieces), self.offset(lba), 0, flags)

    def fsync(self):
        return self.call(_FSYNC)

    def fallocate(self, mode, lba, size):
        return self.call(_FALLOCATE, mode, self.offset(lba), size)

    def ioctl(self, code, argument):
        return self.call(Syscall.IOCTL, code, argument)

    def ioctl_on_range(self, code, start, length):
        """The range is in the ioctl's own unit."""
        return self.ioctl(code, struct.pack("<QQ", start, length))

    def call(self, number, *arguments):
        """Any system call that takes the descriptor first."""
        return self.process.attempt(number, self.descriptor, *arguments)

    def _read(self, lba, size):
        buffer = self.process.reserve(size or self.ns.block_size)
        return self.call(Syscall.PREAD, buffer, buffer.size, self.offset(lba)), buffer
