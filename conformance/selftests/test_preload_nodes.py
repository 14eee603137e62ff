"""On a preloaded node every call is right or fails: stdio, locks, and the machine's own /dev."""

import errno
import os
import random
import string
import subprocess
import sys

import pytest
from preloading import ENVIRONMENT, command, preload, scenario_program, scenarios_in
from running import finish

from nvmelab.bench.tools import busybox

NODE = "/dev/nvme0n1"
SIZE = 64 << 10


@pytest.mark.parametrize("name", scenarios_in("nodes.c"))
def test_a_scenario(name, tmp_path):
    done = preload("--", scenario_program(), name, NODE, cwd=tmp_path)

    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("name", "seed"), [("update_in_place", 0), *(("random_stdio", seed) for seed in range(6))]
)
def test_stdio_is_as_on_a_plain_file(name, seed, tmp_path):
    text = "".join(random.Random(seed).choices(string.ascii_uppercase + "\n", k=SIZE))
    for file in ("start", "plain"):
        (tmp_path / file).write_text(text)
    options = {"cwd": tmp_path, "env": ENVIRONMENT | {"SEED": str(seed)}}
    argv = [scenario_program(), name]
    plain = subprocess.run([*argv, "plain"], capture_output=True, text=True, check=True, **options)

    script = f'cp start {NODE} && "$@" {NODE} && cp {NODE} end'
    done = preload(f"--set=namespace.1.size={SIZE}", "sh", "-c", script, "sh", *argv, **options)

    assert (done.returncode, done.stderr) == (0, "")
    for step, lines in enumerate(
        zip(done.stdout.splitlines(), plain.stdout.splitlines(), strict=True)
    ):
        assert lines[0] == lines[1], f"step {step}"
    is_same = (tmp_path / "end").read_bytes() == (tmp_path / "plain").read_bytes()
    assert is_same, "the node and the file end with different bytes"


@pytest.mark.parametrize(
    ("script", "output"),
    [
        (f"echo abc >{NODE}; rev {NODE} | head -n1", "cba\n"),
        (f"echo abc | rev >{NODE}; head -n1 {NODE}", "cba\n"),
        (f"printf 'a\\na\\nb\\n' >{NODE}; uniq {NODE} | head -n2", "a\nb\n"),
        (f"echo a | uniq - {NODE}; head -n1 {NODE}", "a\n"),
        (f"LC_ALL=C cat missing 2>{NODE}; head -c12 {NODE}", "cat: missing"),
        (f"exec 3>{NODE}; bash -c 'echo late >&3'; head -n1 {NODE}", "late\n"),
        (f"exec 3<{NODE}; flock 3; flock -n {NODE} true || echo held", "held\n"),
    ],
    ids=["wide in", "wide out", "freopen in", "freopen out", "stderr", "dup2", "flock"],
)
def test_the_shell_s_tools(script, output):
    done = preload(f"--set=namespace.1.size={SIZE}", "--", "sh", "-c", script)

    assert done.stdout == output


def with_own_dev(directory, *argv, setup=":"):
    """As root, with a /dev that can be written. What it then holds is listed last."""
    script = f"""
        touch null; mount --bind /dev/null null; mount -t tmpfs none /dev
        touch /dev/null; mount --bind null /dev/null; {setup}
        "$@"; echo status $?; echo /dev/*
    """
    done = finish(["unshare", "-rm", "sh", "-c", script, "sh", *argv], directory, ENVIRONMENT)
    *said, status, names = done.output.splitlines()
    return "\n".join(said), int(status.removeprefix("status ")), names


def test_an_open_action_of_posix_spawn_fails(tmp_path):
    action = (os.POSIX_SPAWN_OPEN, 1, NODE, os.O_WRONLY | os.O_CREAT, 0o644)
    source = f"import os; os.posix_spawnp('echo', ['echo'], os.environ, file_actions=[{action}])"

    said, status, names = with_own_dev(tmp_path, *command(sys.executable, "-c", source))

    assert (status, names) == (1, "/dev/null")
    assert "use a dup2 action" in said


def static_write():
    return command("env", busybox(), "sh", "-c", f"echo >/dev/null && echo lost >{NODE}")


def test_a_static_child_cannot_make_a_file_in_dev(tmp_path):
    said, status, names = with_own_dev(tmp_path, *static_write())

    assert (status, names) == (1, "/dev/null")
    assert f"{NODE}: {os.strerror(errno.EROFS)}" in said


def test_without_a_mount_namespace_that_file_is_removed_and_the_run_fails(tmp_path):
    as_in_a_container = ["setpriv", "--bounding-set=-sys_admin", "--inh-caps=-sys_admin"]

    said, status, names = with_own_dev(tmp_path, *as_in_a_container, *static_write())

    assert (status, names) == (2, "/dev/null")
    assert f"wrote to a plain file {NODE}" in said


# It runs its arguments under a seccomp filter that answers landlock_create_ruleset with ENOSYS.
WITHOUT_LANDLOCK = """
import ctypes, os, struct, sys
steps = [(0x20, 0, 0, 0), (0x15, 0, 1, 444), (6, 0, 0, 0x50000 | 38), (6, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
program = struct.pack("HP", len(steps), ctypes.addressof(code))
assert ctypes.CDLL(None).prctl(22, ctypes.c_long(2), program) == 0
os.execv(sys.argv[1], sys.argv[1:])
"""


@pytest.mark.parametrize(("setup", "wanted"), [("touch /dev/nvme3n1", 2), (":", 0)])
def test_landlock_is_needed_where_there_is_a_real_drive(setup, wanted, tmp_path):
    argv = [sys.executable, "-c", WITHOUT_LANDLOCK, *command("touch", "ran")]

    said, status, _ = with_own_dev(tmp_path, *argv, setup=setup)

    assert (status, (tmp_path / "ran").exists()) == (wanted, not wanted)
    assert ("/dev/nvme3n1; use Linux 5.13" in said) == bool(wanted)


def test_a_real_drive_is_not_listed(tmp_path):
    setup = "touch /dev/nvme0n1 /dev/nvme0n1p1 /dev/ng3n1"

    said, _, _ = with_own_dev(tmp_path, *command("sh", "-c", "echo /dev/*"), setup=setup)

    assert said == "/dev/ng0n1 /dev/null /dev/nvme0 /dev/nvme0n1"
