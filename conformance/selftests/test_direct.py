"""The direct path against the emulator, and against servers that misbehave."""

import os
import signal
import socket
import threading
from contextlib import closing
from pathlib import Path

import pytest

from nvmelab import limits
from nvmelab.bench.emulator import Emulator
from nvmelab.bench.process import RunDirectory
from nvmelab.device import BlockNamespace, Controller
from nvmelab.errors import LabError, TargetLost, Unsupported
from nvmelab.paths.direct import DirectPath
from nvmelab.wire.identify import IdentifyNamespace
from nvmelab.wire.registers import Cc


@pytest.fixture
def listener():
    with RunDirectory() as directory, socket.socket(socket.AF_UNIX) as server:
        server.bind(os.fspath(directory.path / "socket"))
        server.listen()
        yield server, directory.path / "socket"


@pytest.fixture
def emulator(request):
    with closing(Emulator("nvm", doorbells=getattr(request, "param", "trapped"))) as emulator:
        yield emulator


@pytest.fixture
def direct(emulator):
    with closing(DirectPath(emulator.socket)) as direct:
        yield direct


def first_namespace(direct, seed=""):
    return BlockNamespace.usable(Controller(direct), seed)[0]


def test_missing_socket_is_named(tmp_path):
    with pytest.raises(LabError, match=r"cannot connect to .*absent"):
        DirectPath(tmp_path / "absent")


def test_silent_server_is_lost(listener, monkeypatch):
    monkeypatch.setattr(limits, "ANSWER_SECONDS", {True: 0.05, False: 0.05})

    with pytest.raises(TargetLost, match="did not answer VERSION"):
        DirectPath(listener[1])


@pytest.mark.parametrize(
    ("answer", "message"),
    [(b"", "closed its connection"), (b"HTTP/1.1 400 Bad Request\r\n", "in vfio-user")],
)
def test_server_of_another_kind_is_lost(listener, answer, message):
    server, path = listener

    def serve():
        with server.accept()[0] as connection:
            connection.recv(4096)
            connection.sendall(answer)

    thread = threading.Thread(target=serve)
    thread.start()
    with pytest.raises(TargetLost, match=message):
        DirectPath(path)
    thread.join()


def test_death_ends_a_wait(emulator, direct):
    sq = direct.driver.create_pair()

    os.kill(emulator.pid, signal.SIGKILL)

    with pytest.raises(TargetLost, match="closed its connection"):
        sq.cq.take()


def test_wait_has_a_deadline(direct):
    with pytest.raises(TargetLost, match="did not sing within"):
        direct.driver.link.wait(lambda: False, "sing", seconds=0.01)


@pytest.mark.parametrize("emulator", ["mapped"], indirect=True)
def test_mapped_doorbells_need_no_message(emulator, direct):
    flush, sq = first_namespace(direct).flush_command(), direct.driver.create_pair()

    os.kill(emulator.pid, signal.SIGSTOP)
    try:
        cid = sq.submit(flush)
    finally:
        os.kill(emulator.pid, signal.SIGCONT)

    assert sq.cq.take().cid == cid


def test_restore_undoes_a_shutdown(direct):
    ns = first_namespace(direct)
    lba, data = ns.fill(2)
    direct.driver.shut_down(Cc.NORMAL_SHUTDOWN)

    direct.restore()

    assert not direct.driver.sqs
    assert ns.read(lba, 2) == data


def test_batch_larger_than_the_queue_keeps_its_order(direct):
    ns = first_namespace(direct)
    lba, data = ns.fill(600)

    answers = ns.run_all([ns.read_command(lba + index, 1) for index in range(600)])

    assert b"".join(answer.data for answer in answers) == data


def test_close_leaves_no_descriptor_open(emulator):
    before = len(list(Path("/proc/self/fd").iterdir()))

    DirectPath(emulator.socket).close()

    assert len(list(Path("/proc/self/fd").iterdir())) == before


def test_patterns_follow_the_seed(direct):
    one, same, other = (first_namespace(direct, seed).pattern(1) for seed in "aab")

    assert one == same != other


def test_protected_namespace_is_skipped_with_the_reason(direct, monkeypatch):
    raw = bytearray(first_namespace(direct).id.raw)
    raw[99] = 1
    monkeypatch.setattr(BlockNamespace, "id", IdentifyNamespace(bytes(raw)))

    with pytest.raises(Unsupported, match="namespace 1 is write protected"):
        first_namespace(direct)
