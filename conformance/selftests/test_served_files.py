"""What `--file` and `--dir` serve, and that nothing in them goes round the drive."""

import errno
import os
import signal
import socket
import stat
import subprocess

import pytest
from image_files import with_mounts
from preloading import ENVIRONMENT, command, preload
from running import finish
from serving import CONTROL, READ_ERROR, WRITE_ERROR, python, said

from nvmelab.bench.emulator import Emulator
from nvmelab.bench.tools import busybox

FAULT = os.strerror(errno.ENODATA)
READS = {
    "read": "os.read(fd, 1)",
    "sendfile": "os.sendfile(os.pipe()[1], fd, 0, 1)",
    "splice": "os.splice(fd, os.pipe()[1], 1)",
    "copy_file_range": "os.copy_file_range(fd, os.open('copy', os.O_WRONLY | os.O_CREAT), 1)",
}
WRITES = {
    "write": "os.write(fd, b'x')",
    "splice": "(ends := os.pipe(), os.write(ends[1], b'x'), os.splice(ends[0], fd, 1))",
    "mmap": "(mapping := mmap.mmap(fd, 0), mapping.write(b'x'), mapping.flush())",
}


@pytest.fixture
def file(tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    return tmp_path / "file"


def in_namespace(directory, script, *argv):
    """The script runs the arguments as "$@"."""
    return finish([*with_mounts(f"{script}; exit", "sh"), *argv], directory, ENVIRONMENT)


@pytest.mark.parametrize(
    ("fault", "call"),
    [*((READ_ERROR, it) for it in READS.values()), *((WRITE_ERROR, it) for it in WRITES.values())],
    ids=[*(f"in by {name}" for name in READS), *(f"out by {name}" for name in WRITES)],
)
def test_each_way_to_the_data_meets_the_drive_s_faults(fault, call, file):
    source = f"fd = os.open('file', os.O_RDWR); say(error_of(lambda: {call}))"

    assert said(file.parent, source, fault) in (["ENODATA"], ["EIO"])
    assert file.read_bytes() == b"old"


def test_a_mapping_that_cannot_be_read_is_a_bus_error(file):
    source = "mmap.mmap(os.open('file', os.O_RDWR), 0)[0]"

    done = preload(READ_ERROR, "--dir=.", *python(source), cwd=file.parent)

    assert done.returncode == 128 + signal.SIGBUS


def test_a_static_program_meets_them(file):
    done = preload(READ_ERROR, "--file=file", busybox(), "cat", "file", cwd=file.parent)

    assert (done.returncode, FAULT in done.stderr) == (1, True)


def test_each_read_is_a_command_unless_it_is_past_the_end(file):
    source = """
        import time
        fd, start = os.open("file", os.O_RDONLY), time.monotonic()
        say(*(os.pread(fd, 100, at) for at in (0, 0, 3)), time.monotonic() - start >= 0.2)
        say(json.loads(ctl("counters", "--json"))["namespaces"][-1]["reads"])
    """

    answers = said(file.parent, source, CONTROL, "--set=latency.read=100ms")

    assert answers == ["old", "old", "", True, 2]


def test_a_rule_can_name_one_option_s_nsid_and_a_file_s_blocks(tmp_path):
    (tmp_path / "dir").mkdir()
    for name in ("first", "second", "dir/third"):
        (tmp_path / name).write_bytes(bytes(2048))
    source = """
        for nsid in (257, 258, 259):
            ctl("fault", "add", "bad", "command=read", "status=unrecovered-read-error", "lba=2",
                f"nsid={nsid}")
            files = [os.open(name, os.O_RDONLY) for name in ("first", "second", "dir/third")]
            places = (1023, 1024, 1536)
            say([[at for at in places if error_of(os.pread, fd, 1, at)] for fd in files])
            ctl("fault", "remove", "bad")
    """

    answers = said(tmp_path, source, CONTROL, "--dir=dir", "--file=first", "--file=second")

    assert answers == [[[1024], [], []], [[], [1024], []], [[], [], [1024]]]


@pytest.mark.parametrize(("kind", "stored"), [("read", b"aaaa"), ("write", b"aAaa")])
def test_a_rule_corrupts_the_byte_that_it_names(kind, stored, tmp_path):
    rule = f'--set=fault.flip={{command="{kind}", corrupt="data", offset=1, flip=0x20}}'
    source = """
        os.pwrite(fd := os.open("new", os.O_RDWR | os.O_CREAT), b"aaaa", 510)
        say(os.pread(fd, 4, 510))
    """

    assert said(tmp_path, source, rule) == ["aAaa"]
    assert (tmp_path / "new").read_bytes() == bytes(510) + stored


def test_a_file_is_served_by_any_name_and_its_neighbour_is_not(file, tmp_path):
    (tmp_path / "below").mkdir()
    (tmp_path / "soft").symlink_to("file")
    (tmp_path / "below/hard").hardlink_to(file)
    (tmp_path / "other").write_bytes(b"y")
    script = f"cat soft below/hard {file} other; mv file moved; cat moved"

    done = preload(READ_ERROR, "--file=file", "sh", "-c", script, cwd=tmp_path)

    assert (done.stdout, done.stderr.count(FAULT)) == ("y", 4)


@pytest.mark.parametrize(
    "again", ["rm file", "mv file gone", ": >new; mv new file", "rm file; : >new; ln new file"]
)
@pytest.mark.parametrize("by_link", [False, True], ids=["file", "link"])
def test_a_file_that_is_made_again_stays_on_the_drive(again, by_link, file, tmp_path):
    if by_link:
        file.symlink_to(file.rename(tmp_path / "target"))
    script = f"{again}; echo ready; echo data | dd of=file status=none"

    done = preload(WRITE_ERROR, "--file=file", "sh", "-ec", script, cwd=tmp_path)

    assert (done.stdout, FAULT in done.stderr, file.read_bytes()) == ("ready\n", True, b"")
    assert ("serve their directory with --dir" in done.stderr) == ("new" in again)


def test_a_directory_serves_what_is_made_later_at_any_depth(tmp_path):
    (tmp_path / "dir").mkdir()
    script = "mkdir -p dir/a/b; echo x | tee beside dir/new dir/a/b/new"

    done = preload(WRITE_ERROR, "--dir=dir", "sh", "-c", script, cwd=tmp_path)

    assert (done.stderr.count(FAULT), (tmp_path / "beside").read_text()) == (2, "x\n")


def test_a_link_to_a_directory_that_is_not_served_is_warned_of(tmp_path):
    for name in ("data", "else"):
        (tmp_path / name).mkdir()
    (tmp_path / "data/wal").symlink_to("../else")
    script = ["sh", "-ec", ": >data/wal/a; : >data/wal/b"]

    alone = preload("--dir=data", *script, cwd=tmp_path)
    both = preload("--dir=data", "--dir=else", *script, cwd=tmp_path)

    assert (alone.stderr.count("add --dir for it"), both.stderr) == (1, "")


def test_a_program_can_be_killed_while_the_drive_holds_its_write(file):
    """A signal that is handled does not end the wait."""
    source = """
        def held():
            return json.loads(ctl("fault", "list", "--json"))[0]["held"]
        signal.signal(signal.SIGUSR1, lambda *_: os._exit(1))
        if not (child := os.fork()):
            os.write(os.open("file", os.O_WRONLY), b"new")
        while not held():
            pass
        os.kill(child, signal.SIGUSR1), held(), os.kill(child, signal.SIGTERM)
        say(os.waitstatus_to_exitcode(os.wait()[1]), held())
    """
    hold = '--set=fault.held={command="write", hold=true, abortable=false, nth=1}'

    assert said(file.parent, source, CONTROL, hold) == [-signal.SIGTERM, 1]


def test_a_read_only_file_cannot_be_changed(file):
    source = """
        say(error_of(open, "file", "a"), error_of(os.truncate, "file", 0), open("file").read())
    """

    assert said(file.parent, source, "--read-only-file=file") == ["EACCES", "EACCES", "old"]


def test_a_descriptor_that_was_open_before_is_served(file):
    with file.open() as source:
        done = preload(READ_ERROR, f"--file={file}", "cat", stdin=source)

    assert (done.stdout, FAULT in done.stderr) == ("", True)


def test_output_that_is_shared_with_the_caller_stays_in_order(tmp_path):
    argv = command("--dir=.", "sh", "-c", "echo b; echo c >&2; echo d")
    script = '{ echo a; "$@"; echo e; } >log 2>&1'

    subprocess.run(["sh", "-c", script, "sh", *argv], cwd=tmp_path, env=ENVIRONMENT, check=True)

    assert (tmp_path / "log").read_text().split() == [*"abcde"]


def test_sockets_and_fifos_in_a_served_directory_reach_programs_outside(tmp_path):
    (tmp_path / "below").mkdir()
    os.mkfifo(tmp_path / "fifo")
    reader = os.open(tmp_path / "fifo", os.O_RDONLY | os.O_NONBLOCK)
    with socket.socket(socket.AF_UNIX) as stale, socket.socket(socket.AF_UNIX) as listener:
        stale.bind(str(tmp_path / "stale"))
        stale.close()
        listener.bind(str(tmp_path / "below/live"))
        listener.listen()
        source = """
            import socket
            say(error_of(socket.socket(socket.AF_UNIX).connect, "below/live"))
            say(error_of(os.unlink, "stale"))
            os.write(os.open("fifo", os.O_WRONLY | os.O_NONBLOCK), b"hello")
        """

        assert said(tmp_path, source) == [None, None]

    assert os.read(reader, 9) == b"hello"
    os.close(reader)


def test_a_full_disk_is_enospc_and_a_deleted_file_frees_it(tmp_path):
    source = """
        import time
        def fill(name):
            fd, written = os.open(name, os.O_WRONLY | os.O_CREAT), 0
            while not (error := error_of(os.write, fd, bytes(4096))):
                written += 4096
            os.close(fd)
            return error, written == os.stat(name).st_size, written
        say(*fill("first"))
        os.unlink("first")
        while os.statvfs(".").f_bavail < 16:
            time.sleep(0.01)
        say(*fill("second"))
    """
    argv = command(f"--control={tmp_path}/control", "--dir=.", *python(source))

    done = in_namespace(tmp_path, 'mkdir d; mount -t tmpfs -o size=64k x d; cd d; "$@"', *argv)

    assert done.output == '["ENOSPC", true, 65536]\n' * 2


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give files away")
def test_owners_modes_and_permissions_are_those_of_the_real_files(file, tmp_path):
    tmp_path.chmod(0o777)
    source = """
        os.chown("file", 7, 8)
        os.chmod("file", 0o600)
        os.close(os.open("set-id", os.O_CREAT)), os.chmod("set-id", 0o4777)
        os.setgroups([]), os.setgid(21), os.setuid(20), os.umask(0o027)
        say(error_of(open, "file"), error_of(os.chown, "file", 20, 21))
        os.write(os.open("new", os.O_WRONLY | os.O_CREAT, 0o444), b"x")
        os.write(os.open("set-id", os.O_WRONLY), b"x")
    """

    assert said(tmp_path, source) == ["EACCES", "EPERM"]
    found = [(tmp_path / name).stat() for name in ("file", "new", "set-id")]
    assert [(it.st_uid, it.st_gid, stat.S_IMODE(it.st_mode), it.st_size) for it in found] == [
        (7, 8, 0o600, 3),
        (20, 21, 0o440, 1),
        (0, 0, 0o777, 1),
    ]


def test_direct_io_has_to_be_aligned(tmp_path):
    source = """
        fd, page = os.open("new", os.O_RDWR | os.O_CREAT | os.O_DIRECT), mmap.mmap(-1, 4096)
        say(os.pwrite(fd, page, 512), error_of(os.pwrite, fd, page, 1))
        say(os.preadv(fd, [page], 1024), error_of(os.preadv, fd, [page], 1))
    """

    assert said(tmp_path, source) == [4096, "EINVAL", 3584, "EINVAL"]


def test_nothing_stays_mounted_after_sigkill(file):
    """With shared mounts, a mount in another namespace would appear in the caller's too."""
    source = """
        os.kill(launcher := os.getppid(), signal.SIGKILL)
        while os.getppid() == launcher:
            os.sched_yield()
        say(error_of(open, "file") is not None)
    """
    script = 'mount --make-rshared /; "$@" | cat; grep -c fuse.nvmelab /proc/mounts || cat file'

    done = in_namespace(file.parent, script, *command("--dir=.", *python(source)))

    assert [it for it in done.output.split() if it != "Killed"] == ["[true]", "0", "old"]


def test_calls_fail_once_the_emulator_has_ended(file):
    source = """
        fd = os.open("file", os.O_RDWR)
        say(), input()
        say(error_of(os.write, fd, b"new"), error_of(os.fsync, fd))
    """
    with Emulator("nvm") as emulator:
        argv = command(f"--socket={emulator.socket}", "--dir=.", *python(source))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        program = subprocess.Popen(argv, cwd=file.parent, env=ENVIRONMENT, **pipes)
        program.stdout.readline()

    assert (program.communicate("\n")[0], file.read_bytes()) == ('["EIO", "EIO"]\n', b"old")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--file=/dev/null"], "not a regular file"),
        (["--file=missing"], "name a file that exists"),
        (["--file=."], "use --dir"),
        (["--dir=file"], "use --file"),
        (["--dir=missing"], "name a directory that exists"),
        (["--dir=/"], "a directory of their own"),
        (["--file=file", "--read-only-file=./file"], "name it once"),
        (["--file=below/linked"], "hard link outside its directory"),
        (["--file=file", "--set=controller.move_data=false"], "move_data=true"),
    ],
)
def test_bad_input(arguments, cause, file, tmp_path):
    (tmp_path / "below").mkdir()
    (tmp_path / "below/linked").hardlink_to(file)

    done = preload(*arguments, "touch", "ran", cwd=tmp_path)

    assert (done.returncode, (tmp_path / "ran").exists()) == (2, False)
    assert cause in done.stderr


@pytest.mark.parametrize(
    ("obstacle", "fix"),
    [
        ("mount -t tmpfs x /dev; exec", "modprobe fuse"),
        (
            "echo 0 >/proc/sys/user/max_user_namespaces; exec setpriv --bounding-set=-sys_admin",
            "allow user namespaces",
        ),
    ],
    ids=["no FUSE", "no namespace"],
)
def test_without_the_means_the_run_is_refused(obstacle, fix, tmp_path):
    done = in_namespace(tmp_path, f'{obstacle} "$@"', *command("--dir=.", "touch", "ran"))

    assert (done.status, (tmp_path / "ran").exists()) == (2, False)
    assert fix in done.output


def test_more_files_and_directories_than_there_are_descriptors(tmp_path):
    source = """
        os.mkdir("start"), os.chdir("start"), Path("here").write_text("still")
        path = os.open("here", os.O_PATH)
        for number in range(400):
            os.mkdir(f"../{number}"), Path(f"../{number}/file").write_text(str(number))
        say(os.fstat(path).st_size, Path("here").read_text())
        say(sum(int(file.read_text()) for file in Path("..").glob("*/file")))
    """
    argv = ["prlimit", "--nofile=128", *command(CONTROL, "--dir=.", *python(source))]

    done = finish(argv, tmp_path, ENVIRONMENT)

    assert done.output == f'[5, "still"]\n[{sum(range(400))}]\n'
