"""Served files between programs inside and outside: locks, and writes that meet."""

import contextlib
import fcntl
import os
import subprocess

import pytest
from preloading import ENVIRONMENT, command
from serving import python, said

LOCKS = {"lockf": fcntl.lockf, "flock": fcntl.flock}
TRY = fcntl.LOCK_EX | fcntl.LOCK_NB


@pytest.fixture
def file(tmp_path):
    with (tmp_path / "file").open("ab+", buffering=0) as file:
        yield file


@contextlib.contextmanager
def started(directory, source, *options):
    argv = command("--file=file", *options, *python(source))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(argv, cwd=directory, env=ENVIRONMENT, **pipes) as program:
        try:
            yield program
        except BaseException:
            program.terminate()
            raise
    assert program.returncode == 0


def test_a_query_finds_a_lock_outside_and_its_process(file, tmp_path):
    fcntl.lockf(file, fcntl.LOCK_EX, 10, 5)
    source = """
        fd, asked = os.open("file", os.O_RDWR), struct.pack("hhqqi", fcntl.F_RDLCK, 0, 0, 0, 0)
        say(*struct.unpack("hhqqi", fcntl.fcntl(fd, fcntl.F_GETLK, asked)))
        say(error_of(os.lockf, fd, os.F_TEST, 0), error_of(os.lockf, fd, os.F_TEST, 5))
    """

    answers = said(tmp_path, source, "--file=file")

    assert answers == [fcntl.F_WRLCK, 0, 5, 10, os.getpid(), "EACCES", None]


@pytest.mark.parametrize("kind", LOCKS)
def test_a_lock_is_waited_for_and_then_counts_outside(kind, file, tmp_path):
    LOCKS[kind](file, TRY)
    source = f"""
        fd = os.open("file", os.O_RDWR)
        say(error_of(fcntl.{kind}, fd, {TRY}))
        fcntl.{kind}(fd, fcntl.LOCK_EX), say(), input()
    """
    with started(tmp_path, source) as program:
        assert program.stdout.readline() == '["EAGAIN"]\n'

        LOCKS[kind](file, fcntl.LOCK_UN)

        assert program.stdout.readline() == "[]\n"
        with pytest.raises(BlockingIOError):
            LOCKS[kind](file, TRY)
        program.communicate("\n")
    LOCKS[kind](file, TRY)


@pytest.mark.parametrize("kind", LOCKS)
def test_a_signal_ends_the_wait_for_a_lock(kind, file, tmp_path):
    LOCKS[kind](file, TRY)
    source = f"""
        def ring(*_):
            if is_waiting:
                signal.setitimer(signal.ITIMER_REAL, 0)
                raise OSError(errno.EINTR, "")
        def wait():
            global is_waiting
            is_waiting = True
            fcntl.{kind}(fd, fcntl.LOCK_EX)
        fd, is_waiting = os.open("file", os.O_RDWR), False
        signal.signal(signal.SIGALRM, ring), signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
        say(error_of(wait))
    """

    assert said(tmp_path, source) == ["EINTR"]


def test_one_of_two_that_wait_for_each_other_is_told(file, tmp_path):
    source = """
        fd, ready = os.open("file", os.O_RDWR), [os.pipe(), os.pipe()]
        own = int(os.fork() == 0)
        fcntl.lockf(fd, fcntl.LOCK_EX, 1, own)
        os.write(ready[own][1], b"x"), os.read(ready[1 - own][0], 1)
        error = error_of(fcntl.lockf, fd, fcntl.LOCK_EX, 1, 1 - own)
        say(error and getattr(errno, error) == errno.EDEADLK)
        os.close(fd)
        own or os.wait()
    """

    assert set(said(tmp_path, source)) == {True, None}


@pytest.mark.parametrize("profile", ["nvm", "tlc"])
def test_appends_inside_and_outside_are_all_kept(profile, file, tmp_path):
    source = """
        log = os.open("file", os.O_WRONLY | os.O_APPEND)
        say()
        for number in range(1500):
            os.write(log, b"in  %07d\\n" % number)
    """
    with started(tmp_path, source, f"--profile={profile}") as program:
        program.stdout.readline()
        count = 0
        while count < 200_000 and program.poll() is None:
            file.write(b"out %07d\n" % count)
            count += 1
            os.sched_yield()

    lines = (tmp_path / "file").read_bytes().splitlines()
    inside = [b"in  %07d" % number for number in range(1500)]
    assert sorted(lines) == inside + [b"out %07d" % number for number in range(count)]


def test_a_write_changes_no_other_byte_of_its_block(file, tmp_path):
    """The change outside comes while the drive holds the write."""
    file.write(b"....")
    hold = '--set=fault.held={command="write", hold=true}'
    source = """
        import threading
        writer = threading.Thread(target=os.pwrite, args=(os.open("file", os.O_RDWR), b"in", 0))
        writer.start()
        while not json.loads(ctl("fault", "list", "--json"))[0]["held"]:
            pass
        say(), input(), ctl("fault", "remove", "held"), writer.join()
    """
    with started(tmp_path, source, hold, "--control=control") as program:
        program.stdout.readline()
        with (tmp_path / "file").open("r+b") as outside:
            outside.seek(2)
            outside.write(b"outside")
        program.communicate("\n")

    assert (tmp_path / "file").read_bytes() == b"inoutside"


def test_a_change_outside_shows_at_once(file, tmp_path):
    file.write(b"old")
    source = """
        fd = os.open("file", os.O_RDONLY)
        for _ in range(2):
            say(os.pread(fd, 9, 0), os.fstat(fd).st_size, sorted(os.listdir())), input()
    """
    with started(tmp_path, source) as program:
        assert program.stdout.readline() == '["old", 3, ["file"]]\n'

        file.write(b"er")
        (tmp_path / "new").touch()

        assert program.communicate("\n\n")[0] == '["older", 5, ["file", "new"]]\n'
