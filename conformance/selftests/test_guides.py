"""Each guide of the manual does what it shows. What it calls yours is a stand-in made here."""

import contextlib
import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from guides import Guide, matches
from remote import remote
from running import NVMELAB

from nvmelab import native
from nvmelab.bench import rootfs

ROOT = Path(__file__).parents[2]
GUIDES = {
    page.stem: Guide.parse(page.read_text()) for page in sorted(ROOT.glob("docs/guides/*.md"))
}
GUEST_PROGRAMS = ("usr/sbin/nvme", "usr/bin/fio")


def write_script(file, *lines):
    file.unlink(missing_ok=True)
    file.write_text("\n".join(["#!/bin/sh", "set -e", *lines, ""]))
    file.chmod(0o755)


def running(argv):
    return f'exec {shlex.join(map(str, argv))} "$@"'


@pytest.fixture(scope="session")
def programs(tmp_path_factory):
    """A folder for PATH, with this nvmelab and Python, and Debian's nvme-cli and fio."""
    folder = tmp_path_factory.mktemp("programs")
    commands = {"nvmelab": NVMELAB, "python3": [sys.executable]}
    extracted = rootfs.extract(folder / "root", *GUEST_PROGRAMS)
    commands |= zip((Path(path).name for path in GUEST_PROGRAMS), extracted, strict=True)
    for name, argv in commands.items():
        write_script(folder / name, running(argv))
    return folder


@contextlib.contextmanager
def lab_machine(directory, scratch):
    """The host `lab2` is a guest, whose drive is an emulator."""
    identity = ("controller.model=Example SSD", "controller.serial=S6B0NL0T123456")
    with remote(scratch, "nvm", *identity) as machine:
        yield {"NVMELAB_SSH": f"{machine.ssh} -oHostName=127.0.0.1 -oPort={machine.port}"}


def copy_checkout(directory, folders, *before):
    """Its `./nvmelab` uses this Python and runs the lines `before`, in the place of a set-up."""
    leftovers = shutil.ignore_patterns("target", "*.so")
    for name in ("conformance", "kernel-tests", "fixtures", *folders):
        shutil.copytree(ROOT / name, directory / name, symlinks=True, ignore=leftovers)
    write_script(directory / "nvmelab", *before, running(NVMELAB))
    own = {"PYTHONPATH": str(directory / "conformance"), "NVMELAB_EMULATOR": native.executable()}
    return own | native.preload_environment()


@contextlib.contextmanager
def checkout(directory, scratch):
    yield copy_checkout(directory, ())


@contextlib.contextmanager
def checkout_that_builds(directory, scratch):
    """It makes a debug build, from a copy of whatever this checkout has compiled."""
    warm = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "emulator/target"), "debug")
    target = scratch / "target"
    if warm.exists():
        shutil.copytree(warm, target / "debug", symlinks=True)
    build = "cargo build --quiet --locked --manifest-path emulator/Cargo.toml -p nvmelab-server"
    yield copy_checkout(directory, ["emulator"], build) | {
        "CARGO_TARGET_DIR": str(target),
        "NVMELAB_EMULATOR": str(target / "debug" / native.NAME),
    }


@contextlib.contextmanager
def nothing(directory, scratch):
    yield {}


STAND_INS = {
    "test-a-drive": lab_machine,
    "add-a-test": checkout,
    "add-a-command": checkout_that_builds,
}


def cases():
    for name, guide in GUIDES.items():
        if guide.quick_part().steps:
            yield pytest.param(name, guide.quick_part(), id=name)
        if guide.quick is not None:
            yield pytest.param(name, guide, id=f"{name}-whole", marks=pytest.mark.slow)


@pytest.mark.parametrize(("name", "guide"), list(cases()))
def test_a_guide_does_what_it_shows(name, guide, programs):
    environment = os.environ | {
        "PATH": f"{programs}:{os.environ['PATH']}",
        "CHECKOUT": str(ROOT),
        "NVMELAB_SSH": "false",
        "LC_ALL": "C.UTF-8",
    }
    # pytest's own directories are too deep for the path of a socket.
    with tempfile.TemporaryDirectory() as place:
        directory, scratch = Path(place, "demo"), Path(place, "scratch")
        directory.mkdir()
        scratch.mkdir()
        with STAND_INS.get(name, nothing)(directory, scratch) as variables:
            guide.follow(directory, environment | variables)


@pytest.mark.parametrize("name", GUIDES)
def test_a_guide_has_commands_and_none_is_for_a_drive_of_this_machine(name):
    commands = [step.command for step in GUIDES[name].steps]

    assert commands
    assert [command for command in commands if "device:" in command] == []


def test_every_stand_in_has_its_guide():
    assert set(STAND_INS) <= set(GUIDES)


def follow(tmp_path, session, before=""):
    Guide.parse(f"{before}```console\n{session}```\n").follow(tmp_path, os.environ)


def test_a_session_keeps_its_files_variables_and_statuses(tmp_path):
    follow(
        tmp_path,
        "$ name=it\n$ cat $name\nit's\n$ false\n$ echo $?\n1\n$ echo \\\n  $PWD\n/tmp/demo\n"
        "$ bash\nguest$ echo ${name-unset}\nunset\n",
        before='```text title="it"\nit\'s\n```\n',
    )


@pytest.mark.parametrize(
    ("session", "problem"),
    [
        ("$ echo one\ntwo\n", "did not print"),
        ("$ echo one\n", "did not print"),
        ("$ false\n", "status 1"),
        ("$ exit\n$ true\n", "after 0 of 2"),
        ("$ bash\nguest$ false\n", "status 1"),
        ("$ false\nguest$ true\n", "after 0 of 2"),
    ],
)
def test_a_guide_that_is_wrong_fails(tmp_path, session, problem):
    with pytest.raises(AssertionError, match=problem):
        follow(tmp_path, session)


@pytest.mark.parametrize(
    ("shown", "agrees"),
    [
        ("first\ntook 1.5 s\nlast", True),
        ("...\nlast", True),
        ("f...t\n...", True),
        ("f...last", False),
        ("first\nlast", False),
        ("...\ntook 1.5 ms\n...", False),
    ],
)
def test_only_what_a_guide_leaves_out_or_excuses_may_differ(shown, agrees):
    assert matches(shown, "first\n\ntook  20.1 s\nlast\n", [r"[\d.]+(?= m?s$)"]) == agrees
