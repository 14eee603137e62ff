"""`nvmelab doctor`, and the choice of QEMU that it reports."""

import os
import shutil
import subprocess
import sys

import pytest


@pytest.fixture
def programs(tmp_path):
    """A PATH that has the prerequisites and nothing else."""
    directory = tmp_path / "bin"
    directory.mkdir()
    for name in ("as", "ld", "gcc"):
        (directory / name).symlink_to(shutil.which(name))
    return directory


@pytest.fixture
def doctor(tmp_path, programs):
    def run(**variables):
        env = {**os.environ, "PATH": str(programs), "NVMELAB_CACHE": str(tmp_path / "cache")}
        argv = [sys.executable, "-m", "nvmelab", "doctor"]
        done = subprocess.run(argv, env=env | variables, capture_output=True, text=True)
        assert done.stderr == ""
        return done.returncode, done.stdout

    return run


def test_an_empty_cache_is_no_fault_and_stays_empty(doctor, tmp_path):
    status, output = doctor()

    assert status == 0, output
    assert output.count("will be fetched on first use") == 5
    assert "apt is not installed; only `cache refresh`" in output
    assert not (tmp_path / "cache").exists()


def test_a_lock_or_a_mirror_that_cannot_be_used_is_named(doctor, tmp_path):
    status, output = doctor(NVMELAB_LOCK=str(tmp_path / "absent"), NVMELAB_MIRROR_BOOKWORM="x")

    assert status == 1
    assert "Lacking: lock, mirror." in output


def test_everything_missing_is_named_with_its_fix(doctor, programs, tmp_path):
    (programs / "gcc").unlink()
    (tmp_path / "cache").touch()

    status, output = doctor(NVMELAB_EMULATOR=str(tmp_path / "absent"), NVMELAB_ACCEL="xen")

    assert status == 1
    assert "Lacking: emulator, gcc, cache, accelerator." in output
    for fix in ("NVMELAB_EMULATOR", "install gcc libc6-dev", "NVMELAB_CACHE", "kvm or tcg"):
        assert fix in output


def test_a_compiler_that_cannot_link_counts_as_missing(doctor, programs):
    (programs / "ld").unlink()

    status, output = doctor()

    assert status == 1
    assert "cannot build a static program" in output


@pytest.mark.parametrize(
    ("version", "device", "used"),
    [("10.1.0", "vfio-user-pci", True), ("9.2.4", "vfio-user-pci", False), ("11.0", "nvme", False)],
)
def test_the_hosts_qemu_is_used_only_if_it_will_do(doctor, programs, version, device, used):
    qemu = programs / "qemu-system-x86_64"
    qemu.write_text(f"#!/bin/sh\necho 'QEMU emulator version {version}' 'name \"{device}\"'\n")
    qemu.chmod(0o755)

    _, output = doctor()

    assert (f"{qemu}, version {version}" in output) == used
