"""`nvmelab crash` clears programs that are right, and convicts and explains those that are not."""

import contextlib
import io
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock
from xml.etree import ElementTree

import pytest

from nvmelab import cli

EXAMPLES = Path(__file__).parents[2] / "examples/crash"
NVMELAB = [sys.executable, "-m", "nvmelab"]
PYTHON = [sys.executable, "-I", "-S"]
SETUP = ["--dir=data", "--setup=echo old >data/f"]
OLD_OR_NEW = "--check=grep -qx -e old -e new data/f"
NEW_ONCE_SAVED = "--check=if grep -q saved; then grep -qx new data/f; else grep -q . data/f; fi"
UNSYNCED = "echo new >data/t; mv data/t data/f"
SYNCED = "echo new >data/t; sync data/t; mv data/t data/f"


@pytest.fixture(autouse=True)
def _in_own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def crash(*arguments, expect):
    """In this process, which spares each run the time of the imports."""
    with (
        mock.patch("sys.argv", ["nvmelab", "crash", *arguments]),
        mock.patch("nvmelab.machine.terminal.unwind_on_signals"),
        contextlib.redirect_stdout(io.StringIO()) as stdout,
        contextlib.redirect_stderr(io.StringIO()) as stderr,
    ):
        run = subprocess.CompletedProcess(
            arguments, cli.main(), stdout.getvalue(), stderr.getvalue()
        )
    assert run.returncode == expect, run.stdout + run.stderr
    return run


def results():
    return json.loads(Path("crash-report/crash.json").read_text())


def lost_writes():
    return [failure["lost_writes"] for failure in results()["failures"]]


def test_a_rename_without_fsync_is_convicted_explained_and_brought_back(capfd):
    Path("data").mkdir()
    Path("data/mine").write_text("mine")

    run = crash(*SETUP, OLD_OR_NEW, "--", "sh", "-c", UNSYNCED, expect=1)

    assert lost_writes() == [["step 2: write t bytes 0-3"]]
    assert "again: nvmelab crash --replay crash-report" in run.stdout
    assert ElementTree.parse("crash-report/junit.xml").find(".//failure") is not None
    assert "Lost" in Path("crash-report/index.html").read_text()
    crash("--replay=crash-report", expect=1)
    crash("--replay=crash-report", "--", "cat", "data/f", "data/mine", expect=0)
    assert capfd.readouterr().out == "\0\0\0\0mine"
    assert [path.name for path in Path("data").iterdir()] == ["mine"]


@pytest.mark.parametrize(
    ("options", "ending", "lost"),
    [
        ([], "echo saved", [["step 4: rename t to f"]]),
        ([], "sync data; echo saved", []),
        ([], "echo saved; sync data", [["step 4: rename t to f"]]),
        ([], "mkdir data/d; echo saved", []),
        (
            ["--lose-names"],
            "mkdir data/d; echo saved",
            [["step 4: rename t to f", "step 5: create d"]],
        ),
    ],
)
def test_a_rename_can_be_lost_until_something_makes_it_safe(options, ending, lost):
    workload = ["sh", "-c", f"{SYNCED}; {ending}"]

    crash(*SETUP, NEW_ONCE_SAVED, *options, "--", *workload, expect=len(lost))

    assert (lost_writes(), results()["exhausted"]) == (lost, True)


COMMITS = """
import sqlite3, sys
db = sqlite3.connect("data/db", isolation_level=None)
db.execute(f"pragma journal_mode={sys.argv[1]}")
db.execute(f"pragma synchronous={sys.argv[2]}")
for number in range(3):
    db.execute("insert into t values (?)", [str(number) * 1500])
    print("committed")
"""
VERIFY = """
import sqlite3, sys
db = sqlite3.connect("data/db")
assert db.execute("pragma integrity_check").fetchall() == [("ok",)], "the database is corrupt"
assert db.execute("select count(*) from t").fetchone()[0] >= sys.stdin.read().count("committed")
"""


def sqlite(journal, synchronous, *options, expect):
    create = f"""import sqlite3; sqlite3.connect("data/db").executescript(
        "pragma journal_mode={journal}; create table t(v); create index i on t(v)")"""
    commands = {"setup": create, "check": VERIFY}
    options += tuple(f"--{k}={shlex.join([*PYTHON, '-c', v])}" for k, v in commands.items())
    workload = [*PYTHON, "-u", "-c", COMMITS, journal, synchronous]
    crash("--dir=data", *options, "--", *workload, expect=expect)


@pytest.mark.parametrize("journal", ["delete", "truncate", "persist", "wal"])
@pytest.mark.parametrize("states", [25, pytest.param(1000, marks=pytest.mark.slow)])
def test_sqlite_is_cleared_with_synchronous_full(journal, states):
    sqlite(journal, "full", f"--states={states}", expect=0)

    assert results()["tried"] == states or results()["exhausted"]


@pytest.mark.parametrize(
    "journal",
    ["delete", *(pytest.param(j, marks=pytest.mark.slow) for j in ("truncate", "persist", "wal"))],
)
def test_sqlite_is_convicted_of_few_writes_with_synchronous_off(journal):
    sqlite(journal, "off", "--states=20", "--jobs=2", expect=1)

    assert all(1 <= len(lost) <= 3 for lost in lost_writes()), lost_writes()


@pytest.mark.slow
@pytest.mark.parametrize(("synchronous", "status"), [("full", 1), ("extra", 0)])
def test_sqlite_needs_extra_where_the_removal_of_its_journal_can_be_lost(synchronous, status):
    sqlite("delete", synchronous, "--lose-names", expect=status)

    assert all("remove db-journal" in lost[0] for lost in lost_writes())


@pytest.mark.parametrize(
    ("profile", "example", "action", "culprit"),
    [
        ("zns", "zoned_log.py", "append", "write namespace 1 zone 1 blocks"),
        ("kv", "pair_store.py", "update", "store namespace 1 key 'v"),
    ],
)
def test_a_planted_ordering_bug_is_convicted_and_its_fix_cleared(profile, example, action, culprit):
    program = [*PYTHON, "-u", str(EXAMPLES / example)]
    arguments = [f"--profile={profile}", f"--check={shlex.join(program)} check", "--", *program]

    crash(*arguments, action, expect=1)
    ((lost,),) = lost_writes()
    assert culprit in lost
    crash("--replay=crash-report", expect=1)

    crash(*arguments, action, "fixed", expect=0)
    assert results()["exhausted"]
    assert not Path("crash-report/recording").exists()


def test_a_run_with_no_verdict_leaves_the_last_failure_to_replay():
    saving = ["--setup=echo old >data/conf", "--check=grep -qx -e old -e new data/conf", "--"]
    crash("--dir=data", *saving, "sh", "-c", "echo new >data/t; mv data/t data/conf", expect=1)

    crash("--dir=data", "--check=true", "--", "./typo", expect=2)

    assert not Path("crash-report/junit.xml").exists()
    crash("--replay=crash-report", expect=1)


def test_every_job_has_the_set_up_and_nothing_of_an_earlier_check():
    put = "printf {} | dd of=/dev/nvme0n1 seek={} conv=sync status=none".format
    get = "dd if=/dev/nvme0n1 skip={} count=1 status=none | grep -q {}".format
    check = f"--check={get(0, 'base')} && ! {get(9, 'stain')} && {put('stain', 9)}"
    workload = "; ".join(put("new", block) for block in (1, 2, 3))

    crash(f"--setup={put('base', 0)}", check, "--jobs=2", "--", "sh", "-c", workload, expect=0)

    assert results()["tried"] == 8


def test_what_a_check_does_to_the_directory_is_gone_in_the_next_state():
    setup = "cd data; mkdir d; echo a >d/a; echo b >b; ln b hard; ln -s b soft; chmod 640 b"
    is_whole = 'grep -qx a d/a && grep -qx b soft && [ b -ef hard ] && [ "$(stat -c %a b)" = 640 ]'
    spoil = "echo x | dd of=d/a conv=notrunc; rm soft; chmod 600 b; mkdir -p new/er"
    check = f"cd data && {is_whole} && [ ! -e new ] && {{ {spoil}; }}"
    workload = ["sh", "-c", "echo 1 >data/f; echo 2 >data/g"]

    crash("--dir=data", f"--setup={setup}", f"--check={check}", "--", *workload, expect=0)

    assert results()["tried"] == 10


def test_a_check_that_hangs_is_a_failure_and_leaves_no_process(tmp_path):
    hang = f"{OLD_OR_NEW} || {{ setsid sleep 600 & echo $! >>{tmp_path}/pids; wait; }}"

    run = crash(*SETUP, hang, "--timeout=3", "--", "sh", "-c", UNSYNCED, expect=1)

    assert "the check did not finish" in run.stdout
    assert not any(Path("/proc", pid).exists() for pid in Path("pids").read_text().split())


def test_a_run_that_is_killed_leaves_the_directory_as_it_was(tmp_path):
    Path("data").mkdir()
    Path("data/f").write_text("mine")
    check = f"--check=echo $$ >{tmp_path}/draft; mv {tmp_path}/draft {tmp_path}/pid; exec sleep 600"
    with subprocess.Popen([*NVMELAB, "crash", *SETUP, check, "--", "sh", "-c", UNSYNCED]) as run:
        while not Path("pid").exists() and run.poll() is None:
            time.sleep(0.02)
        run.send_signal(signal.SIGKILL)

    while Path("/proc", Path("pid").read_text().strip()).exists():
        time.sleep(0.02)
    assert {path.name: path.read_text() for path in Path("data").iterdir()} == {"f": "mine"}


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([*SETUP, "--check=false", "--", "sh", "-c", UNSYNCED], "with nothing lost"),
        ([*SETUP, "--check=true", "--", "cat", "data/f"], "wrote nothing"),
        (["--check=true", "--", "true"], "wrote nothing"),
        ([*SETUP, "--check=true", "--", "sh", "-c", f"{UNSYNCED}; exit 3"], "with status 3"),
        (["--dir=data", "--setup=false", "--check=true", "--", "true"], "set-up exited"),
        (["--check=true", "--set=namespace.1.size=1GB", "--", "true"], "1 GiB"),
        (["--check=true", "--memory=2G", "--", "true"], "need --guest"),
        (["--check=true", "--lose-names", "--", "true"], "add --dir"),
        (["--check=true", "--set=controller.keep_data=false", "--", "true"], "keep_data=true"),
        (["--check=true", "--set=controller.move_data=false", "--", "true"], "move_data=true"),
        (["--check=true"], "no workload"),
        (["--replay=."], "not a whole report"),
    ],
)
def test_a_run_without_a_verdict_is_an_error(arguments, complaint):
    assert complaint in crash(*arguments, expect=2).stderr
    assert not Path("crash-report").exists()


def test_names_and_output_stay_text():
    name = "<b>\x1b[2J" + os.fsdecode(b"\xff")
    workload = ["sh", "-c", 'echo x >"data/$0"; echo "<i>done"', name]
    check = "--check=! grep -q done || grep -q x data/* || { printf '<u>\\033'; exit 1; }"

    run = crash("--dir=data", check, "--", *workload, expect=1)

    page = Path("crash-report/index.html").read_text()
    assert "&lt;b&gt;" in page
    assert not any(text in page for text in ("<b>\\", "<i>", "<u>", "\x1b"))
    assert "\x1b" not in run.stdout
    ElementTree.parse("crash-report/junit.xml")


def test_the_fixture_fails_a_test_with_the_finding(nvme_crash):
    keys = {
        "directory": "data",
        "setup": "echo old >data/f",
        "check": "grep -qx -e old -e new data/f",
    }
    nvme_crash(SYNCED, **keys)

    with pytest.raises(pytest.fail.Exception, match="lost step 2: write t bytes 0-3"):
        nvme_crash(UNSYNCED, **keys)


def test_the_robot_keyword_fails_a_test_with_the_finding():
    keys = "grep -qx -e old -e new data/f  setup=echo old >data/f  directory=data  states=50"
    Path("crash.robot").write_text(
        "*** Settings ***\nLibrary  nvmelab.robot.NVMe\n*** Test Cases ***\n"
        f"Synced\n  Workload Should Survive Power Cuts  {SYNCED}  {keys}\n"
        f"Unsynced\n  Workload Should Survive Power Cuts  {UNSYNCED}  {keys}\n"
    )

    subprocess.run([*NVMELAB, "robot", "crash.robot", "--path=direct", "--out=out"], check=False)

    tests = json.loads(Path("out/results.json").read_text())["tests"]
    assert sorted(test["outcome"] for test in tests) == ["failed", "passed"], tests
    assert any("write t bytes 0-3" in json.dumps(test) for test in tests)


FILES = """mount /dev/nvme0n1 /mnt
for n in 1 2 3; do echo "file $n" >/mnt/$n; sync /mnt/$n /mnt; echo $n; done"""
ALL_THERE = (
    'mount /dev/nvme0n1 /mnt && for n in $(cat); do grep -qx "file $n" /mnt/$n || exit; done'
)
IGNORING = ["--set=fault.lie.command=flush", "--set=fault.lie.execute=false"]


def file_system(kind, *options, expect):
    options += ("--package=xfsprogs",) if kind == "xfs" else ()
    commands = [f"--setup=mkfs.{kind} -q /dev/nvme0n1", f"--check={ALL_THERE}"]
    crash("--guest", *commands, *options, "--", "sh", "-c", FILES, expect=expect)


def test_a_guest_checks_many_states_of_ext4_in_one_boot():
    file_system("ext4", "--states=6", expect=0)

    assert results()["tried"] == 6


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ext4", "xfs", "btrfs"])
def test_a_file_system_is_cleared_unless_the_drive_ignores_flush(kind):
    file_system(kind, "--states=30", expect=0)

    file_system(kind, "--states=10", *IGNORING, expect=1)
    assert all(lost_writes())


@pytest.mark.slow
def test_a_guest_learns_the_write_pointers_of_each_state():
    write = "dd if=/dev/urandom of=/dev/nvme0n1 bs=4k count=1 oflag=direct status=none seek="
    pointer = "$(( $(blkzone report -c1 /dev/nvme0n1 | sed 's/.*wptr \\([^ ]*\\).*/\\1/') / 8 ))"
    workload = ["sh", "-c", f"{write}0; {write}1; {write}2"]

    crash("--guest", "--profile=zns", f"--check={write}{pointer}", "--", *workload, expect=0)

    assert (results()["tried"], results()["exhausted"]) == (4, True)
