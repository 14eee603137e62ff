"""`nvmelab preload`: its program, its files, and what it cannot serve."""

import contextlib
import errno
import os
import signal
import sqlite3
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
from preloading import ENVIRONMENT, command, preload, scenario_program
from running import NVMELAB, finish

from nvmelab import native
from nvmelab.bench import agent_binary
from nvmelab.bench.emulator import Emulator
from nvmelab.bench.tools import busybox

READ_ERROR = ["--set=fault.bad.command=read", "--set=fault.bad.status=unrecovered-read-error"]


def python(source):
    return ["--", sys.executable, "-c", "import os\n" + textwrap.dedent(source)]


def test_children_share_the_drive_and_the_status_is_the_program_s(tmp_path):
    script = "echo hello >/dev/nvme0n1; exec 3</dev/nvme0n1; head -c6 <&3; exit 7"

    done = finish([*NVMELAB, "preload", "--profile", "nvm", "--", "sh", "-c", script], tmp_path)

    assert (done.status, done.output) == (7, "hello\n")


def test_a_signal_is_passed_on():
    argv = command("--", "sh", "-c", "echo; exec sleep 30")
    with subprocess.Popen(argv, env=ENVIRONMENT, stdout=subprocess.PIPE) as program:
        program.stdout.readline()
        program.terminate()

    assert program.returncode == 128 + signal.SIGTERM


def test_an_image_keeps_the_data(tmp_path):
    image = f"--image={tmp_path / 'image'}"
    preload(image, "--", "sh", "-c", "echo kept >/dev/nvme0n1")

    assert preload(image, "--", "head", "-c5", "/dev/nvme0n1").stdout == "kept\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--", "no-such-program"], "no such program"),
        (["--grant=9", "true"], "namespace 9"),
        (["--grant=1:9-1", "true"], "swap them"),
        (["--file=/dev/null", "true"], "not a regular file"),
        (["--file=missing", "true"], "missing"),
        (["--socket=missing", "true"], "nvmelab serve"),
        (["--socket=s", "--profile=nvm", "true"], "cannot be used with"),
    ],
)
def test_bad_input(arguments, cause, tmp_path):
    done = preload(*arguments, cwd=tmp_path)

    assert done.returncode == 2
    assert cause in done.stderr


@pytest.mark.parametrize("served", [False, True], ids=["node", "file"])
def test_faults_and_latency_apply(served, tmp_path):
    (file := tmp_path / "file").write_bytes(bytes(512))
    path, options = (file, [f"--file={file}"]) if served else ("/dev/nvme0n1", [])
    start = time.monotonic()

    slow = preload("--set=latency.read=300ms", *options, "--", "head", "-c1", path)
    elapsed = time.monotonic() - start
    failed = preload(*READ_ERROR, *options, "--", "head", "-c1", path)

    assert (slow.stdout, failed.stdout) == ("\0", "")
    assert elapsed >= 0.3
    assert os.strerror(errno.ENODATA) in failed.stderr


def test_a_fault_can_name_one_of_the_files(tmp_path):
    files = [tmp_path / name for name in ("first", "second")]
    for file in files:
        file.write_text(file.name)
    options = [*READ_ERROR, "--set=fault.bad.nsid=258", *(f"--file={file}" for file in files)]

    done = preload(*options, "--", "head", "-qc6", *files)

    assert done.stdout == "first"
    assert os.strerror(errno.ENODATA) in done.stderr


@pytest.mark.parametrize("served", [False, True], ids=["node", "file"])
def test_a_power_cut_loses_only_what_was_not_flushed(served, tmp_path):
    (file := tmp_path / "file").write_bytes(bytes(8192))
    path, options = (file, [f"--file={file}"]) if served else ("/dev/nvme0n1", [])
    with Emulator("nvm") as emulator:
        cut = [native.executable(), "ctl", f"--control={emulator.control_socket}", "power-cut"]
        program = python(f"""
            import subprocess
            fd = os.open("{path}", os.O_RDWR)
            os.write(fd, b"a" * 8192)
            os.fsync(fd)
            os.pwrite(fd, b"b" * 4096, 0)
            os.pwritev(fd, [b"c" * 4096], 4096, os.RWF_DSYNC)
            subprocess.run({[*cut, "--keep=0%"]}, check=True, stdout=subprocess.DEVNULL)
            print(os.pread(fd, 2, 4095))
        """)
        done = preload(f"--socket={emulator.socket}", *options, *program)

    assert (done.stdout, done.stderr) == ("b'ac'\n", "")


@pytest.mark.parametrize("sync", ["ctypes.CDLL(None).syncfs(fd)", "os.sync()"])
def test_syncing_everything_flushes_a_served_file(sync, tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    cut = [native.executable(), "ctl", "--control=control", "power-cut", "--keep=0%"]
    program = python(f"""
        import ctypes, subprocess
        os.write(fd := os.open("file", os.O_RDWR), b"new")
        {sync}
        subprocess.run({cut}, check=True)
    """)

    preload("--control=control", "--file=file", *program, cwd=tmp_path).check_returncode()

    assert (tmp_path / "file").read_bytes() == b"new"


def test_sqlite_keeps_a_database_in_a_served_file(tmp_path):
    (tmp_path / "db").touch()
    script = "create table t (n); insert into t values (7)"
    program = python(f"import sqlite3; sqlite3.connect('db').executescript({script!r})")

    assert preload("--file=db", *program, cwd=tmp_path).stderr == ""

    with contextlib.closing(sqlite3.connect(tmp_path / "db")) as database:
        assert database.execute("select n from t").fetchall() == [(7,)]


def test_standard_streams_that_are_redirected(tmp_path):
    (tmp_path / "file").write_text("b\na\n")
    script = "sort -o file file; echo c >>file; seq 2 >>file; echo d; sort -r <file"

    done = preload("--file=file", "--", "bash", "-c", script, cwd=tmp_path)

    assert (done.stdout.split(), done.stderr) == ([*"dcba21"], "")


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("rev /dev/nvme0n1", "wide functions"),
        ("rev </dev/nvme0n1", "wide functions"),
        ("uniq /dev/nvme0n1", "freopen cannot"),
    ],
)
def test_what_a_stream_cannot_do_is_explained(script, cause):
    done = preload("--", "sh", "-c", script)

    assert (done.returncode, done.stdout) == (1, "")
    assert cause in done.stderr


def test_a_node_can_be_listed_and_resolved(tmp_path):
    (tmp_path / "link").symlink_to("/dev/ng0n1")
    script = "ls -l /dev/nvme0n1 | cut -c1; realpath -e link"
    call = "import ctypes; f = ctypes.CDLL(None).realpath; f.restype = ctypes.c_char_p"

    tools = preload("--", "sh", "-c", script, cwd=tmp_path)
    libc = preload(
        *python(f"{call}; print(f(b'link', None), f(b'/dev/ng0n2', None))"), cwd=tmp_path
    )

    assert (tools.stdout, tools.stderr) == ("b\n/dev/ng0n1\n", "")
    assert libc.stdout == "b'/dev/ng0n1' None\n"


def test_a_file_is_served_by_any_name(tmp_path):
    (file := tmp_path / "file").write_bytes(b"x")
    (tmp_path / "soft").symlink_to("file")
    (tmp_path / "hard").hardlink_to(file)
    (tmp_path / "other").write_bytes(b"y")

    done = preload(*READ_ERROR, "--file=file", "cat", "soft", "hard", file, "other", cwd=tmp_path)

    assert (done.stdout, done.stderr.count(os.strerror(errno.ENODATA))) == ("y", 3)


def test_what_the_library_does_not_serve_fails(tmp_path):
    (tmp_path / "file").write_bytes(b"x" * 4096)
    program = python("""
        import ctypes, mmap
        fd, (_, pipe) = os.open("file", os.O_RDWR), os.pipe()
        for call in (lambda: mmap.mmap(fd, 4096), lambda: os.sendfile(pipe, fd, 0, 1)):
            try:
                call()
            except OSError as error:
                print(error.errno)
        libc = ctypes.CDLL(None, use_errno=True)
        print(libc.fallocate(fd, 3, ctypes.c_long(0), ctypes.c_long(1)), ctypes.get_errno())
    """)

    done = preload("--file=file", *program, cwd=tmp_path)

    assert done.stdout.split() == [*map(str, (errno.EACCES, errno.EBADF, -1, errno.EOPNOTSUPP))]


def test_a_static_program_is_refused():
    done = preload("--", scenario_program(shared=False), "parts_of_blocks", "/dev/nvme0n1")

    assert done.returncode == 2
    assert "not a dynamically linked" in done.stderr


def test_a_static_child_cannot_use_a_descriptor():
    done = preload("--", "sh", "-c", '"$0" dd count=1 </dev/nvme0n1', busybox())

    assert (done.returncode, done.stdout) == (1, "")
    assert os.strerror(errno.EBADF) in done.stderr


def test_a_ring_of_a_static_liburing_gets_errors_and_their_reason(tmp_path):
    sources = [Path(__file__).parent / "preloaded" / name for name in ("scenario.c", "rings.c")]
    inputs = [*sources, agent_binary.LIBURING.get() / "liburing.a"]
    agent_binary.compile_program(tmp_path / "own", inputs, *agent_binary.FLAGS, shared=True)

    done = preload("--", tmp_path / "own", "vectors_and_the_position", "/dev/nvme0n1")

    assert f"is {-errno.EBADF}, not 7" in done.stderr
    assert done.stderr.count("not made by a shared liburing") == 1


def test_a_real_device_of_the_same_name_is_not_reached(tmp_path):
    """/dev/full and plain files stand for real devices, in a /dev of the test's own."""
    inside = """
        ln -s /dev/nvme0n1 link; ln -s ../dev/nvme1n1 /dev/by-id
        echo ours >/dev/nvme0n1
        head -qc5 /dev/nvme0n1 /dev//./nvme0n1 link
        cat /dev/nvme1n1 /dev/nvme0n1p1 /dev/ng1n1 /dev/by-id
        cd /dev; echo lost >ng0n1; echo lost >nvme1n1
    """
    real = "/dev/ng0n1 /dev/nvme1n1 /dev/nvme0n1p1 /dev/ng1n1"
    outside = f"""
        touch full; mount --bind /dev/full full; mount -t tmpfs none /dev
        touch /dev/nvme0n1; mount --bind full /dev/nvme0n1; echo real | tee {real} >tee
        "$@"; cat {real}
    """
    argv = command("--", "sh", "-c", textwrap.dedent(inside))

    done = finish(["unshare", "-rm", "sh", "-c", outside, "sh", *argv], tmp_path, ENVIRONMENT)

    lines = [line for line in done.output.splitlines() if "Landlock" not in line]
    assert lines[:3] == ["ours"] * 3
    assert lines[-4:] == ["real"] * 4
    assert lines.count("real") == 4
