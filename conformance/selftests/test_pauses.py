"""A pause of the emulator or of its client, as under a debugger, loses nothing."""

import contextlib
import json
import os
import signal
import socket
import struct
import subprocess
import sys
import time

import pytest

from nvmelab.bench.emulator import Emulator
from nvmelab.bench.guest import Guest
from nvmelab.bench.kernels import DEFAULT_KERNEL
from nvmelab.bench.process import Process
from nvmelab.bench.qemu import find_qemu, vfio_user_device

PAUSE = 7
"""In seconds. That is longer than QEMU waits by default."""
PATIENCE = 60
VERSION, REGION_READ, REPLY = 1, 9, 1


def message(request, body):
    return struct.pack("<HHIII", 1, request, 16 + len(body), 0, 0) + body


GREETING = message(VERSION, struct.pack("<HH", 0, 1))
READ_CAP = message(REGION_READ, struct.pack("<QII", 0, 0, 4))


def answer(client):
    """The request that the next reply is for."""
    header = client.recv(16)
    assert header, "the emulator has dropped the client"
    _, request, size, flags, _ = struct.unpack("<HHIII", header)
    assert (flags, len(client.recv(size - 16))) == (REPLY, size - 16)
    return request


def connected(emulator, stack):
    client = stack.enter_context(socket.socket(socket.AF_UNIX))
    client.settimeout(PATIENCE)
    client.connect(str(emulator.socket))
    return client


def await_notice(emulator):
    deadline = time.monotonic() + PATIENCE
    while "has paused" not in emulator.logs()["emulator log"]:
        assert time.monotonic() < deadline, emulator.logs()
        time.sleep(0.1)


CONNECT_AND_STOP = """
import os, signal, socket, sys
client = socket.socket(fileno=0)
client.connect(sys.argv[1])
os.kill(os.getpid(), signal.SIGSTOP)
"""


def connected_by_a_stopped_process(emulator, stack):
    """The emulator takes that process for its client."""
    client = stack.enter_context(socket.socket(socket.AF_UNIX))
    argv = [sys.executable, "-c", CONNECT_AND_STOP, emulator.socket]
    process = stack.enter_context(subprocess.Popen(argv, stdin=client))
    stack.callback(process.kill)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
    client.settimeout(PATIENCE)
    return client


def test_a_client_that_pauses_in_mid_exchange_carries_on():
    with contextlib.ExitStack() as stack:
        # Side by side, since each takes some seconds.
        emulators = [stack.enter_context(Emulator("nvm")) for _ in range(3)]
        ungreeted, halfway = (connected(emulator, stack) for emulator in emulators[:2])
        stopped = connected_by_a_stopped_process(emulators[2], stack)
        for client in (halfway, stopped):
            client.sendall(GREETING)
            answer(client)
            client.sendall(READ_CAP[:16])
        # A stopped client keeps its place even if another wants it.
        connected(emulators[2], stack)
        for emulator in emulators:
            await_notice(emulator)
        time.sleep(4)

        ungreeted.sendall(GREETING)
        for client in (halfway, stopped):
            client.sendall(READ_CAP[16:])

        assert list(map(answer, (ungreeted, halfway, stopped))) == [VERSION, *[REGION_READ] * 2]


@contextlib.contextmanager
def paused(emulator):
    os.kill(emulator.pid, signal.SIGSTOP)
    try:
        os.waitid(os.P_PID, emulator.pid, os.WSTOPPED | os.WNOWAIT)
        yield
        time.sleep(PAUSE)
    finally:
        os.kill(emulator.pid, signal.SIGCONT)


class Monitor:
    """QEMU's machine protocol."""

    def __init__(self, channel):
        channel.settimeout(PATIENCE)
        self._channel, self._lines = channel, channel.makefile()
        self.send("qmp_capabilities")
        self.result()

    def send(self, command):
        self._channel.sendall(json.dumps({"execute": command}).encode())

    def result(self):
        return next(reply for reply in map(json.loads, self._lines) if "return" in reply)["return"]


def test_qemu_waits_for_a_paused_emulator():
    """A reset of the machine is a request to the device, and needs no guest."""
    qemu, (ours, theirs) = find_qemu(), socket.socketpair()
    with Emulator("nvm") as emulator, ours, theirs:
        options = ["-nodefaults", "-display", "none", "-M", "q35", "-S", "-qmp", "stdio"]
        argv = [*qemu.argv, *options, *vfio_user_device(emulator.socket)]
        with Process("QEMU", argv, qemu.env, channel=theirs) as process:
            monitor = Monitor(ours)
            complaints = process.log()

            with paused(emulator):
                monitor.send("system_reset")
            monitor.result()
            monitor.send("system_reset")
            monitor.result()

            assert process.log() == complaints
            assert "has left" not in emulator.logs()["emulator log"]


# A read of the configuration space is a request whose reply QEMU waits for.
LOAD = """
(while [ ! -e /root/enough ]; do
    cat /sys/class/nvme/nvme0/device/config
    dd if=/dev/nvme0n1 count=8 iflag=direct status=none
done; touch /root/ended) >/dev/null 2>/root/errors </dev/null &
"""


@pytest.mark.slow
def test_a_busy_guest_keeps_its_drive_through_a_pause_of_the_emulator():
    with (
        Emulator("nvm") as emulator,
        Guest(DEFAULT_KERNEL, vfio_user_device(emulator.socket), companion=emulator) as guest,
    ):
        guest.output("echo kept | dd of=/dev/nvme0n1 conv=sync,fsync")
        guest.output(["setsid", "sh", "-c", LOAD])

        with paused(emulator):
            time.sleep(PAUSE)

        guest.output("touch /root/enough; until [ -e /root/ended ]; do sleep 0.1; done")
        assert guest.output(["cat", "/root/errors"]) == ""
        guest.output("nvme reset /dev/nvme0")
        assert guest.output("dd if=/dev/nvme0n1 count=1 iflag=direct").startswith("kept")
