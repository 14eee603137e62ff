"""`nvmelab serve`: its socket, its clients, and what it says when it cannot work."""

import signal
import socket
import stat
import subprocess
import threading
import time

import pytest
from running import NVMELAB, finish

from nvmelab.bench import guest
from nvmelab.bench.emulator import Emulator
from nvmelab.bench.process import Process, RunDirectory
from nvmelab.bench.qemu import find_qemu, vfio_user_device
from nvmelab.device import BlockNamespace, Controller
from nvmelab.paths.direct import DirectPath


@pytest.fixture
def directory():
    with RunDirectory() as directory:
        yield directory.path


@pytest.fixture
def serve(directory):
    """Starts an emulator on the socket `directory/s`, and waits until it says so."""
    started = []

    def start():
        argv = [*NVMELAB, "serve", "nvm", "--socket", directory / "s"]
        started.append(subprocess.Popen(argv, stderr=subprocess.PIPE, text=True))
        assert "serving nvm" in started[-1].stderr.readline()
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def refusal(directory, *arguments):
    done = finish([*NVMELAB, "serve", *arguments], directory)
    assert done.status == 2
    return done.output


def namespace(path):
    return BlockNamespace(Controller(path), 1)


@pytest.mark.parametrize("doorbells", ["trapped", "mapped"])
def test_a_client_finds_what_one_that_vanished_wrote(doorbells):
    with Emulator("nvm", doorbells=doorbells) as emulator:
        first = DirectPath(emulator.socket)
        lba, data = namespace(first).fill(8)
        first.close()

        second = DirectPath(emulator.socket)
        assert namespace(second).read(lba, 8) == data
        second.close()


def test_a_client_that_talks_nonsense_does_not_keep_others_out(serve, directory):
    """The server is paused, so that the second client arrives while the first fills the backlog."""
    process = serve()
    process.send_signal(signal.SIGSTOP)
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(str(directory / "s"))
        client.sendall(b"GET / HTTP/1.1\r\nHost: nobody\r\n\r\n")
    threading.Timer(0.2, process.send_signal, [signal.SIGCONT]).start()

    path = DirectPath(directory / "s")
    assert Controller(path).active_nsids() == [1]
    path.close()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_removes_the_socket_even_with_a_silent_client(serve, directory, stop):
    if signal.getsignal(stop) == signal.SIG_IGN and stop == signal.SIGHUP:
        pytest.skip("hang-ups are ignored here, as under nohup")
    process = serve()
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(str(directory / "s"))
        process.send_signal(stop)

        assert process.wait(120) == 0
    assert not (directory / "s").exists()


def test_the_socket_is_private(serve, directory):
    serve()

    assert stat.S_IMODE((directory / "s").stat().st_mode) == 0o600


def test_the_socket_of_a_killed_emulator_is_taken_over_but_not_a_live_one(serve, directory):
    first = serve()
    assert "in use" in refusal(directory, "nvm", "--socket", "s")
    first.kill()
    first.wait()

    assert serve().poll() is None


def test_a_file_in_the_way_is_kept(directory):
    (directory / "s").write_text("precious")

    assert "not a socket" in refusal(directory, "nvm", "--socket", "s")
    assert (directory / "s").read_text() == "precious"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["nmv", "--socket=s"], "one of: nvm"),
        (["nvm", "--socket=s", "--set=namespace.1.size=1GB"], "namespace.1.size"),
        (["nvm", "--socket=nowhere/s"], "directory that exists"),
        (["nvm", "--socket=" + "s" * 120], "shorter"),
    ],
)
def test_a_refusal_names_the_fix_and_leaves_nothing(directory, arguments, expected):
    before = set(directory.iterdir())

    assert expected in refusal(directory, *arguments)
    assert set(directory.iterdir()) == before


@pytest.mark.parametrize(
    "memory",
    [
        ["-machine", "q35"],
        ["-M", "q35,memory-backend=m", "-object", "memory-backend-memfd,id=m,size=256M,share=off"],
    ],
    ids=["no-backend", "share-off"],
)
def test_guest_ram_that_is_not_shared_gets_one_message(memory):
    """The firmware's own NVMe driver is enough to meet the problem."""
    guest.prepare("latest")
    qemu = find_qemu()
    with Emulator("nvm") as emulator:
        options = ["-nodefaults", "-display", "none", "-accel", "tcg", "-m", "256M", *memory]
        with Process("QEMU", [*qemu.argv, *options, *vfio_user_device(emulator.socket)], qemu.env):
            deadline = time.monotonic() + 60
            while "share=on" not in emulator.logs()["emulator log"]:
                assert time.monotonic() < deadline, emulator.logs()
                time.sleep(0.05)

        assert emulator.logs()["emulator log"].count("share=on") == 1
