"""What a power cut takes back of served files, and what reaches the machine's disk."""

import contextlib
import sqlite3
import subprocess

import pytest
from preloading import ENVIRONMENT, command, preload
from serving import CONTROL, python, said
from tracing import Trace

from nvmelab.bench.emulator import Emulator
from nvmelab.bench.tools import busybox

OPEN = 'fd = os.open("file", os.O_RDWR)'
WRITE = f'{OPEN}; os.write(fd, b"new")'
STORE = f'{OPEN}; mapping = mmap.mmap(fd, 0); mapping.write(b"new")'
JOURNALS = ["delete", "truncate", "persist", "memory", "wal", "off"]


@pytest.fixture
def file(tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    return tmp_path / "file"


@pytest.mark.parametrize(
    ("source", "left"),
    [
        (WRITE, b"old"),
        (f"{WRITE}; os.close(fd)", b"old"),
        (f"{WRITE}; os.fsync(os.open('other', os.O_RDWR | os.O_CREAT))", b"old"),
        (f"{WRITE}; os.fsync(os.open('.', os.O_RDONLY))", b"old"),
        (f"{WRITE}; libc.syncfs(os.open('/proc', os.O_RDONLY))", b"old"),
        (f"{WRITE}; os.ftruncate(fd, 4)", b"old\0"),
        (f"{WRITE}; os.ftruncate(fd, 2)", b"ne"),
        (f"{WRITE}; os.pwritev(fd, [b'E'], 1, os.RWF_DSYNC)", b"oEd"),
        (f"{STORE}; mapping.close()", b"old"),
        ('open("file", "a").write("er")', b"old\0\0"),
        (f"{WRITE}; os.fsync(fd)", b"new"),
        (f"{WRITE}; os.close(fd); os.fdatasync(os.open('file', os.O_RDONLY))", b"new"),
        (f"{WRITE}; libc.syncfs(fd)", b"new"),
        (f"{WRITE}; subprocess.run([BUSYBOX, 'sync', '-f', '.'], check=True)", b"new"),
        ('os.write(os.open("file", os.O_WRONLY | os.O_SYNC), b"new")', b"new"),
        (f"{STORE}; mapping.flush()", b"new"),
        (f"{STORE}; os.fsync(fd)", b"new"),
        (f"{STORE}; libc.syncfs(fd)", b"new"),
        (f"{WRITE}; os.sync()", b"new"),
    ],
    ids=lambda value: value.removeprefix(OPEN)[-48:] if isinstance(value, str) else "",
)
def test_a_cut_takes_back_what_was_not_synced(source, left, file):
    source = source.replace("BUSYBOX", repr(str(busybox())))

    seen = said(file.parent, f"{source}; cut(); say(Path('file').read_bytes())", CONTROL)

    assert (seen, file.read_bytes()) == ([left.decode()], left)


def test_a_cut_takes_back_no_change_to_a_directory(file, tmp_path):
    source = """
        os.mkdir("made"), os.symlink("file", "made/link"), os.link("file", "kept")
        Path("made/gone").touch(), os.unlink("made/gone")
        Path("new").write_text("fresh"), os.chmod("new", 0o600), os.rename("new", "file")
        cut()
    """

    said(tmp_path, source, CONTROL)

    names = sorted(str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*"))
    assert names == ["file", "kept", "made", "made/link"]
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (bytes(5), 0o600)
    assert (tmp_path / "kept").read_bytes() == b"old"


def test_a_write_is_torn_at_the_atomic_unit(file):
    file.write_bytes(b"o" * 65536)
    source = f"{OPEN}; os.pwrite(fd, b'n' * 65000, 100); cut('50%')"

    said(file.parent, source, CONTROL, "--set=controller.atomic_write=4K")

    data = file.read_bytes()
    units = [set(data[max(at, 100) : min(at + 4096, 65100)]) for at in range(0, 65536, 4096)]
    assert sorted(map(bytes, set(map(frozenset, units)))) == [b"n", b"o"]
    assert data[:100] + data[65100:] == b"o" * 536


def test_an_append_that_a_cut_interrupts_is_made_once(file):
    rule = '--set=fault.cut={command="write", nth=1, then="power-cut"}'

    said(file.parent, 'os.write(os.open("file", os.O_WRONLY | os.O_APPEND), b"er")', rule)

    assert file.read_bytes() == b"older"


def test_a_drive_that_ignores_flush_loses_what_was_synced(file):
    rule = '--set=fault.lie={command="flush", execute=false}'

    said(file.parent, f"{WRITE}; os.fsync(fd); cut()", CONTROL, rule)

    assert file.read_bytes() == b"old"


def test_a_corrupted_write_can_be_taken_back(file):
    rule = '--set=fault.flip={command="write", corrupt="data"}'

    said(file.parent, f"{WRITE}; cut()", CONTROL, rule)

    assert file.read_bytes() == b"old"


@pytest.mark.parametrize(
    ("later", "left"),
    [
        ("true", b"old"),
        ("sync file", b"new"),
        ("printf N 1<>file", b"new"),
        ("printf N 1<>file; sync file", b"New"),
    ],
)
@pytest.mark.parametrize("directories", [["."], ["other", "."]], ids=["one NSID", "two NSIDs"])
def test_writes_stay_at_risk_after_their_run(later, left, directories, file, tmp_path_factory):
    """In another namespace, a later write that is not synced leaves the earlier one in doubt."""
    places = {".": file.parent, "other": tmp_path_factory.mktemp("other")}
    with Emulator("nvm") as emulator:
        drive = f"--socket={emulator.socket}"
        preload(drive, "--dir=.", "sh", "-c", "printf new 1<>file; kill -9 $$", cwd=file.parent)
        served = [f"--dir={places[name]}" for name in directories]
        preload(drive, *served, "sh", "-ec", later, cwd=file.parent).check_returncode()

        emulator.faults.power_cut(keep="0%")

    assert file.read_bytes() in ({b"old", left} if later.endswith("<>file") else {left})


def test_a_file_that_was_overwritten_outside_is_left_alone(file):
    file.write_bytes(b"old old")
    with Emulator("nvm") as emulator:
        source = f"{WRITE}; os.pwrite(fd, b'new', 4)"
        said(file.parent, source, f"--socket={emulator.socket}")
        file.write_bytes(b"new OUT")

        emulator.faults.power_cut(keep="0%")

    assert file.read_bytes() == b"new OUT"


def test_of_many_closed_files_only_the_latest_are_at_risk(tmp_path):
    """As many as a quarter of the descriptors. The last few may not have been given back yet."""
    source = "[Path(str(n)).write_text('x') for n in range(150)]; cut()"
    argv = ["prlimit", "--nofile=400", *command(CONTROL, "--dir=.", *python(source))]

    subprocess.run(argv, cwd=tmp_path, env=ENVIRONMENT, check=True)

    data = b"".join((tmp_path / str(number)).read_bytes() for number in range(150))
    assert (data[:30], data[50:]) == (b"x" * 30, bytes(100))


@pytest.mark.parametrize(
    ("source", "synced"),
    [
        (WRITE, set()),
        (f"{WRITE}; os.fsync(fd)", {"file"}),
        (f"{WRITE}; os.fdatasync(fd)", {"file"}),
        ('os.write(os.open("file", os.O_WRONLY | os.O_DSYNC), b"new")', {"file"}),
        ('os.mkdir("below"); os.fsync(os.open("below", os.O_RDONLY))', {"below"}),
    ],
    ids=["write", "fsync", "fdatasync", "O_DSYNC", "directory"],
)
def test_a_sync_reaches_the_real_file_before_it_returns(source, synced, file, tmp_path_factory):
    """Only the serving process's own calls count, not the program's."""
    trace = Trace(tmp_path_factory.mktemp("trace"), "--detach-on=execve")
    argv = [*trace.prefix, *command("--dir=.", *python(f"{source}; say(); input()"))]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(argv, cwd=file.parent, env=ENVIRONMENT, **pipes) as program:
        assert program.stdout.readline() == b"[]\n"

        assert trace.synced() == synced
        program.communicate(b"\n")


def rows(directory):
    with contextlib.closing(sqlite3.connect(directory / "db")) as database:
        assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
        return database.execute("select count(*), sum(n) from t").fetchone()


@pytest.mark.parametrize("journal", JOURNALS)
def test_sqlite_with_three_writers(journal, tmp_path):
    source = f"""
        import sqlite3
        def connect():
            database = sqlite3.connect("db", timeout=600, isolation_level=None)
            database.executescript("pragma journal_mode={journal}; pragma synchronous=off")
            return database
        (first := connect()).execute("create table t (n, padding)"), first.close()
        for writer in range(3):
            if os.fork() == 0:
                database = connect()
                for n in range(20):
                    database.execute("begin immediate")
                    database.execute("insert into t select count(*), randomblob(3000) from t")
                    database.execute("commit")
                database.close()
                os._exit(0)
        say(*(os.wait()[1] for _ in range(3)))
        connect().execute("vacuum")
    """

    assert said(tmp_path, source) == [0, 0, 0]
    assert rows(tmp_path) == (60, sum(range(60)))


def commit_and_cut(directory, journal, synchronous, writes):
    """The power goes off at a write, and stays off. Returns how many commits were acknowledged."""
    source = f"""
        import sqlite3
        database = sqlite3.connect("db", isolation_level=None)
        database.executescript("pragma journal_mode={journal}; create table t (n, padding)")
        database.execute("pragma synchronous={synchronous}")
        ctl("fault", "add", "cut", "command=write", "nth={writes}", "then=power-off")
        for n in range(99):
            try:
                database.execute("insert into t values (?, randomblob(9000))", [n])
            except sqlite3.OperationalError:
                say(n)
                os._exit(0)
    """
    directory.mkdir()
    return said(directory, source, CONTROL)[0]


@pytest.mark.parametrize("journal", ["delete", "truncate", "persist", "wal"])
def test_sqlite_keeps_its_commits_through_a_cut(journal, tmp_path):
    for writes in range(20, 40, 5):
        commits = commit_and_cut(tmp_path / str(writes), journal, "full", writes)

        assert rows(tmp_path / str(writes))[0] in (commits, commits + 1)


def test_sqlite_without_syncs_does_not(tmp_path):
    commits = commit_and_cut(tmp_path / "off", "delete", "off", 200)

    with pytest.raises((sqlite3.DatabaseError, AssertionError)):
        assert rows(tmp_path / "off")[0] in (commits, commits + 1)
