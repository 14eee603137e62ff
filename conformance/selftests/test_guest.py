"""A guest that dies or hangs gives an error with its evidence, and the choice of accelerator."""

import dataclasses
import os
import signal

import pytest

from nvmelab.bench import accelerator
from nvmelab.bench.emulator import Emulator
from nvmelab.bench.guest import BootTimedOut, Guest, prepare
from nvmelab.bench.kernels import DEFAULT_KERNEL
from nvmelab.bench.qemu import vfio_user_device
from nvmelab.errors import LabError, TargetLost
from nvmelab.paths.kernel import open_path
from nvmelab.wire import nvm


@pytest.fixture
def emulator():
    with Emulator("nvm") as started:
        yield started


@pytest.fixture
def booted(emulator):
    with Guest(DEFAULT_KERNEL, vfio_user_device(emulator.socket), companion=emulator) as started:
        yield started


def test_a_panic_is_reported_with_the_console(booted):
    with pytest.raises(TargetLost, match="kernel panicked") as lost:
        booted.run(["sh", "-c", "echo c > /proc/sysrq-trigger"])

    assert "sysrq triggered crash" in lost.value.logs["guest console"]
    assert {"QEMU log", "emulator log"} <= lost.value.logs.keys()


def test_a_hung_guest_is_given_up_and_can_be_closed(booted):
    booted.agent.channel.patience = 0.5
    os.kill(booted.pid, signal.SIGSTOP)

    with pytest.raises(TargetLost, match=r"did not answer in 0\.5 s") as lost:
        booted.kernel_messages()

    assert "guest console" in lost.value.logs
    with pytest.raises(TargetLost):
        booted.check()
    booted.close()
    with pytest.raises(ProcessLookupError):
        os.kill(booted.pid, 0)


def test_a_dead_emulator_ends_the_wait_for_a_command(booted, emulator):
    path = open_path("uring", booted.agent)
    os.kill(emulator.pid, signal.SIGKILL)

    with pytest.raises(TargetLost, match="emulator was ended by signal 9"):
        path.io(nvm.flush(1))


def test_qemu_that_does_not_start_is_reported_with_its_log():
    with pytest.raises(TargetLost, match="QEMU exited") as lost:
        Guest(DEFAULT_KERNEL, ["-device", "no-such-device"])

    assert "no-such-device" in lost.value.logs["QEMU log"]


def test_a_bad_profile_is_the_users_error():
    with pytest.raises(LabError, match="no_such_key") as refusal:
        Emulator("nvm", ["controller.no_such_key=1"])

    assert not isinstance(refusal.value, TargetLost)


@pytest.mark.slow
def test_a_trial_boot_passes_only_if_user_space_runs(tmp_path, monkeypatch):
    boot = prepare(DEFAULT_KERNEL)
    broken = dataclasses.replace(boot, vmlinux=tmp_path / "absent")

    assert accelerator.works("tcg", boot, seconds=60)
    assert not accelerator.works("tcg", broken, seconds=60)
    monkeypatch.setattr("nvmelab.overload.MOST", 0)
    assert not accelerator.works("tcg", boot, seconds=0.1)


def test_the_verdict_on_kvm_is_remembered_and_can_be_overridden(tmp_path, monkeypatch):
    boot, trials = prepare(DEFAULT_KERNEL), []
    monkeypatch.setenv("NVMELAB_CACHE", str(tmp_path))
    monkeypatch.delenv("NVMELAB_ACCEL", raising=False)
    monkeypatch.setattr(accelerator, "kvm_is_accessible", lambda: True)
    monkeypatch.setattr(accelerator, "works", lambda name, *_: trials.append(name) or True)

    assert [accelerator.choose(boot), accelerator.choose(boot)] == ["kvm", "kvm"]
    assert trials == ["kvm"]
    monkeypatch.setenv("NVMELAB_ACCEL", "TCG")
    assert accelerator.choose(boot) == "tcg"


@pytest.mark.slow
def test_a_boot_that_stalls_is_tried_once_more(monkeypatch, capsys):
    monkeypatch.setattr("nvmelab.bench.guest.BOOT_SECONDS", 0.2)
    monkeypatch.setattr("nvmelab.overload.MOST", 0)

    with pytest.raises(BootTimedOut, match="boot stalled"):
        Guest("latest", [])

    assert capsys.readouterr().err.count("booting again") == 1
