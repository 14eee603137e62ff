"""The suite on a profile like a slow real drive, with a guest as the machine."""

import os
import subprocess
from pathlib import Path

import on_its_machine
import pytest
from remote import remote
from running import NVMELAB, Finished

from nvmelab import limits
from nvmelab.device import Controller
from nvmelab.device.management import setting_of
from nvmelab.errors import TimedOut
from nvmelab.paths import kernel_base
from nvmelab.paths.kernel import open_path
from nvmelab.wire.management import format_nvm

PROFILE = Path(__file__).parents[2] / "fixtures/profiles/tests/slow.toml"
SERIAL = "SELFTEST42"
PERMIT = [f"--allow-writes={SERIAL}", "--allow-destructive=all"]


def count_sanitizes(emulator):
    return emulator.faults.add(command="sanitize", outcome="success", delay="1ms")


def formats(emulator):
    return next(rule.fired for rule in emulator.faults.rules() if rule.name == "slow_format")


def block_size(guest):
    return guest.output(["blockdev", "--getss", guest.nodes.namespace(1).block]).strip()


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    """Its operations are quick, and a test makes one long by holding it."""
    settings = ["fault.slow_format.delay=100ms", "controller.sanitize_time=500ms"]
    keys = tmp_path_factory.mktemp("keys")
    with remote(keys, str(PROFILE), f"controller.serial={SERIAL}", *settings) as started:
        yield started


def test_a_long_format_is_shown_awaited_and_undone_on_one_path(machine, tmp_path):
    names = ["test_block_size_changes", "test_global_data_erased"]
    tests = [f"admin/test_format.py::{names[0]}", f"admin/test_sanitize.py::{names[1]}"]
    argv = [*NVMELAB, "run", *tests, f"--target={machine.url()}", *PERMIT]
    env, output = os.environ | {"NVMELAB_SSH": machine.ssh}, ""
    emulator, before = machine.emulator, formats(machine.emulator)

    with (
        count_sanitizes(emulator) as sanitizes,
        emulator.faults.add(command="format", nth=1, hold=True) as holding,
        subprocess.Popen(argv, cwd=tmp_path, env=env, stdout=subprocess.PIPE, text=True) as process,
    ):
        for line in process.stdout:
            output += line
            if line.startswith("Format NVM: "):
                holding.close()
        assert (formats(emulator) - before, sanitizes.fired) == (2, 1), output

    run = Finished(process.returncode, output, tmp_path / "reports/latest")
    assert (run.status, run.outcomes) == (0, dict.fromkeys(names, "passed")), output
    assert [test["path"] for test in run.results["tests"]] == ["ioctl", "ioctl"]
    assert " so far, limit 4 h" in output
    assert block_size(machine.guest) == "512"


@pytest.mark.parametrize("name", ["ioctl", "uring"])
def test_linux_is_given_the_limit(machine, monkeypatch, name):
    """Left to its own limit, Linux would wait for a day."""
    machine.guest.output("echo 86400 >/sys/module/nvme_core/parameters/admin_timeout")
    controller = Controller(open_path(name, machine.guest.agent))
    command = format_nvm(1, setting_of(controller, 1))
    with monkeypatch.context() as patch:
        patch.setattr(kernel_base, "_LINUX_SECONDS", {True: 0, False: 0})
        patch.setattr(limits.Limits, "for_command", lambda *arguments, **named: 0.2)
        with (
            machine.emulator.faults.add(command="format", hold=True),
            pytest.raises(TimedOut, match=r"Format NVM did not complete within 0\.2 s"),
        ):
            controller.submit(command)

    machine.guest.output("until grep -q live /sys/class/nvme/nvme0/state; do sleep 0.1; done")


@pytest.mark.slow
def test_the_whole_suite_passes_at_full_length(tmp_path):
    with on_its_machine.machine(tmp_path, PROFILE, f"controller.serial={SERIAL}") as machine:
        sanitizes = count_sanitizes(machine.emulator)

        run = machine.run(*PERMIT, timeout=3 * limits.HOUR)

        print(f"{formats(machine.emulator)} formats and {sanitizes.fired} sanitizes")
        assert run.status == 0, run.output
        assert 0 < formats(machine.emulator) <= 6
        assert 0 < sanitizes.fired <= 7
        assert block_size(machine.guest) == "512"
    assert not run.results["run"].get("left_changed")
