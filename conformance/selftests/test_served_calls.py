"""Random calls from several processes do on served files what they do on Linux's own."""

import shutil
import subprocess

import pytest
from preloading import ENVIRONMENT, preload
from serving import program

from nvmelab import native
from nvmelab.bench.emulator import Emulator
from nvmelab.bench.guest import Guest
from nvmelab.bench.kernels import DEFAULT_KERNEL
from nvmelab.bench.qemu import vfio_user_device

DRIVES = {
    "plain": [],
    "cached": ["--control=../control"],
    "small transfers": ["--set=controller.max_transfer=8K", "--set=controller.sgl=false"],
    "flash": ["--profile=tlc"],
}


def contents(directory):
    def of(path):
        data = path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes()
        return path.lstat().st_mode, hash(data)

    return {path.relative_to(directory): of(path) for path in directory.rglob("*")}


def first_difference(own, served):
    pairs = enumerate(zip(own.splitlines(), served.splitlines(), strict=False))
    return next(((number, *pair) for number, pair in pairs if pair[0] != pair[1]), None)


def compare(tmp_path, linking, seed, steps, options):
    own, served = tmp_path / f"own{seed}", tmp_path / f"served{seed}"
    own.mkdir(), served.mkdir()
    argv = [program("random_calls") / linking, str(seed), str(steps)]
    expected = subprocess.run(argv, cwd=own, capture_output=True, text=True, check=True).stdout

    done = preload("--dir=.", *options, "--", *argv, cwd=served)

    assert first_difference(expected, done.stdout) is None, f"with the seed {seed}"
    assert (done.returncode, done.stderr, done.stdout.count("\n")) == (0, "", steps)
    assert contents(served) == contents(own)


@pytest.mark.parametrize(
    ("seed", "linking", "drive"),
    [*((seed, "shared", drive) for seed, drive in enumerate(DRIVES)), (9, "static", "cached")],
)
def test_every_result_and_the_final_bytes(seed, linking, drive, tmp_path):
    compare(tmp_path, linking, seed, 3000, DRIVES[drive])


@pytest.mark.slow
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("linking", ["shared", "static"])
def test_many_seeds(linking, tmp_path):
    for seed in range(100, 120):
        compare(tmp_path, linking, seed, 5000, DRIVES["cached"])


def test_a_ring_goes_straight_to_the_drive(tmp_path):
    (tmp_path / "file").write_bytes(b"the old data")
    with Emulator("nvm") as emulator:
        argv = [program("without_fuse") / "shared", "file"]
        done = preload(f"--socket={emulator.socket}", "--dir=.", *argv, cwd=tmp_path)

    assert (done.stdout, done.stderr) == ("3 12 the new data\n", "")
    assert (tmp_path / "file").read_bytes() == b"the new data"


def test_a_ring_that_the_library_cannot_see_is_warned_of_if_files_are_open(tmp_path):
    script = 'exec 3>log; "$0" 1 0'

    done = preload("--dir=.", "sh", "-c", script, program("random_calls") / "static", cwd=tmp_path)

    assert (done.returncode, done.stderr.count("set the ring up first")) == (0, 1)


@pytest.mark.timeout(900)
@pytest.mark.parametrize("kernel", [DEFAULT_KERNEL, pytest.param("6.1", marks=pytest.mark.slow)])
def test_a_plain_user_in_a_guest(kernel, tmp_path):
    """Linux 6.1 cannot map a file that goes round the page cache, so there files use it."""
    shutil.copytree(program("random_calls"), tmp_path, dirs_exist_ok=True)
    shutil.copy(native.executable(), tmp_path / native.NAME)
    shutil.copy(ENVIRONMENT[native.LIBRARY_VARIABLE], tmp_path / "libnvmelab_preload.so")
    user = "cd /tmp/{} && setpriv --reuid=1000 --regid=1000 --clear-groups "
    serve = user.format("served") + f"/tmp/{native.NAME} preload --dir . "
    with (
        Emulator("nvm") as emulator,
        Guest(kernel, vfio_user_device(emulator.socket), tmp_path, emulator) as guest,
    ):
        guest.output("mount -t tmpfs x /tmp; cp * /tmp; chmod -R a+rX /tmp")
        guest.output("modprobe -q fuse; chmod 600 /dev/fuse && mkdir -m 777 /tmp/own /tmp/served")
        refused = guest.run(serve + "true", 300)
        guest.output("chmod 666 /dev/fuse")
        expected = guest.output(user.format("own") + "/tmp/shared 1 250", 300)
        served = guest.output(serve + "/tmp/shared 1 250", 300)
        guest.output("diff -r --no-dereference /tmp/own /tmp/served")
        fault = """--set 'fault.bad={command="write", status="write-fault"}'"""
        faulty = guest.run(f"{serve} {fault} busybox dd if=/dev/zero of=new count=1", 300)

    assert (refused.status, "chmod 666 /dev/fuse" in refused.stderr) == (2, True)
    assert (first_difference(expected, served), served.count("\n")) == (None, 250)
    assert "No data available" in faulty.stderr
