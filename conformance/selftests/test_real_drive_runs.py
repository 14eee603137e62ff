"""The suite itself on a real drive's targets, with a guest as the machine."""

import os
import subprocess
import time

import on_its_machine
import pytest
from remote import remote
from running import NVMELAB, nvmelab_run
from test_allowlist import READS

pytestmark = pytest.mark.slow
SERIAL = "SELFTEST42"
SETTINGS = (f"controller.serial={SERIAL}", "namespace.1.size=16M")


def test_the_whole_suite_only_reads_by_default(tmp_path):
    with remote(tmp_path, "all", *SETTINGS) as machine:
        disk, zoned = (machine.guest.nodes.namespace(nsid).block for nsid in (1, 2))
        machine.guest.output(f"dd if=/dev/urandom of={disk} bs=1M count=16 oflag=direct")
        machine.guest.output(f"dd if=/dev/urandom of={zoned} bs=64K count=1 oflag=direct")
        contents = f"dd if={disk} bs=1M iflag=direct | md5sum; nvme zns report-zones {zoned}"
        before = machine.guest.output(contents)
        after = machine.emulator.control("trace", enable=True)["newest"]
        arguments = ["run", "--target", machine.url(), "--path", "uring"]
        env, seen = os.environ | {"NVMELAB_SSH": machine.ssh}, set()

        with subprocess.Popen([*NVMELAB, *arguments], cwd=tmp_path, env=env) as run:
            while True:
                ended = run.poll() is not None
                trace = machine.emulator.control("trace", after=after)
                assert not trace["lost"]
                for entry in trace["entries"]:
                    after = entry["number"]
                    if entry["event"] == "command":
                        seen.add((entry["sqid"] and entry["nsid"], entry["opcode"]))
                if not trace["entries"]:
                    if ended:
                        break
                    machine.guest.check()
                    time.sleep(1)

        assert run.returncode == 0
        assert {(0, 0x06), (1, 0x02), (2, 0x7A)} <= seen
        assert seen <= {(nsid, opcode) for nsid, opcodes in READS.items() for opcode in opcodes}
        assert machine.guest.output(contents) == before


def test_destructive_tests_run_when_allowed(tmp_path):
    """Namespaces come and go, and each new one has to be claimed."""
    files = ["test_block_size_changes", "test_data_outlives_detachment", "test_global_data_erased"]
    with remote(tmp_path, "nvm", *SETTINGS) as machine:
        run = nvmelab_run(
            tmp_path,
            *(*files, "--target", machine.url(), "--path", "ioctl"),
            *("--allow-writes", SERIAL, "--allow-destructive", "format,namespaces,sanitize"),
            env=os.environ | {"NVMELAB_SSH": machine.ssh},
        )

    assert run.outcomes == dict.fromkeys(files, "passed"), run.output


def test_a_drive_of_the_same_machine(tmp_path):
    with on_its_machine.machine(tmp_path, "nvm", *SETTINGS) as machine:
        run = machine.run("nvm/test_flush.py", f"--allow-writes={SERIAL}", timeout=900)

        assert machine.emulator.control("counters")["namespaces"][0]["writes"]
    assert run.status == 0, run.output
    passed = {test["path"] for test in run.results["tests"] if test["outcome"] == "passed"}
    assert passed == {"ioctl", "uring", "block"}
