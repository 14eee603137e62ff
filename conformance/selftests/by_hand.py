"""A client of the emulator that does without the library, and so without its checks."""

import mmap
import os
import socket
import struct
import time

ADMIN, IO, READ, WRITE, FLUSH, DESCRIBE, RESET = range(1, 8)
KEEP, FIND = 34, 36
LINE, DEPTH = 128, 1024
REQUESTS = 4096
REPLIES = REQUESTS + DEPTH * LINE
ARENA = REPLIES + DEPTH * 24
REPLY = struct.Struct("<QQIi")


class Link:
    def __init__(self, ticket, token=None):
        session, *numbers = (int(word, 16) for word in ticket.split("-"))
        self.socket, far = socket.socketpair()
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as caller, far:
            caller.connect(f"\0nvmelab-{session:x}")
            socket.send_fds(caller, [token or struct.pack("<QQ", *numbers[:2])], [far.fileno()])
        _, fds, *_ = socket.recv_fds(self.socket, 16, 1)
        if not fds:
            self.socket.close()
            raise ConnectionRefusedError
        (self.fd,) = fds
        self.memory = mmap.mmap(self.fd, 0)
        self.count = 0

    def close(self):
        self.memory.close()
        os.close(self.fd)
        self.socket.close()

    def send(self, request):
        """Returns the reply's status, and keeps its value and count in `answer`."""
        slot = self.count % DEPTH
        self.memory[REQUESTS + slot * LINE : REQUESTS + slot * LINE + len(request)] = request
        self.count += 1
        self.publish(self.count)
        deadline = time.monotonic() + 120
        while struct.unpack_from("<I", self.memory, LINE)[0] != self.count:
            assert time.monotonic() < deadline, "there was no reply"
            os.sched_yield()
        *self.answer, _, status = REPLY.unpack_from(self.memory, REPLIES + slot * REPLY.size)
        return status

    def publish(self, count):
        memoryview(self.memory)[:4].cast("I")[0] = count
        self.socket.send(b"\0")

    def request(self, op, nsid, command=bytes(64), span=(0, 0), position=0, length=0, ms=0, file=0):
        rest = struct.pack("<8I4Q", op, 0, nsid, ms, *span, 0, 0, position, length, 0, file)
        return self.send(command + rest)

    def command(self, op, opcode, nsid, *dwords, data=b""):
        """`dwords` start with the tenth."""
        self.memory[ARENA : ARENA + len(data)] = data
        command = struct.pack("<II32x6I", opcode, nsid, *dwords, *[0] * (6 - len(dwords)))
        return self.request(op, nsid, command, (0, len(data)))

    def data(self, size):
        return self.memory[ARENA : ARENA + size]
