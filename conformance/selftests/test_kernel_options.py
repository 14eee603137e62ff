"""Benches, expectations and the options of kernel tests."""

import argparse
import textwrap

import pytest
from running import nvmelab_run, run_tests

from nvmelab.bench import version
from nvmelab.harness.options import Options, add_options
from nvmelab.harness.routes import Route
from nvmelab.kernel_tests.expectations import ByVersion

BENCHES = """
    from nvmelab.bench.request import Bench
    from nvmelab.kernel_tests.expectations import file_has, since
    from nvmelab.kernel_tests.kernel_log import FAILED_IO, may_log

    # Linux answers the last with a WARN_ON, and carries on.
    OPTIONS = ("nvme.poll_queues=2", "nvme_core.max_retries=2", "rcutree.rcu_fanout_leaf=1")
    MINE = Bench("mine", "nvm", ("controller.model=mine",), OPTIONS)
    MODERN = since("6.2")

    def read(guest, path):
        return guest.agent.read_files(path)[path]

    pids = set()

    @on_bench(MINE)
    def test_is_the_first_after_boot(guest):
        pass

    @pytest.fixture
    def noisy(guest):
        pids.add(guest.pid)
        yield
        guest.output("echo '<3>nvme nvme0: late trouble' > /dev/kmsg")

    @on_bench(MINE)
    def test_warns_in_its_teardown(noisy):
        pass

    @on_bench(MINE)
    @may_log(FAILED_IO)
    def test_foresees_a_verbose_error(guest):
        assert pids == {guest.pid}
        error = "nvme0n1: Read(0x2) @ LBA 0, 8 blocks, Unrecovered Read Error (sct 0x2 / sc 0x81)"
        guest.output(f"echo '<3>{error}' > /dev/kmsg")

    @on_bench(MINE)
    def test_lacks_a_feature(linux):
        linux.require(file_has("/proc/filesystems", "sysfs"), "sysfs")
        linux.require(file_has("/proc/filesystems", "wings"), "wings")

    @on_bench(MINE)
    def test_has_its_device(guest):
        assert read(guest, "/sys/class/nvme/nvme0/model") == "mine"

    @by_default_on(MINE)
    def test_the_users_option_wins(guest):
        assert read(guest, "/sys/module/nvme_core/parameters/max_retries") == "2"
        assert read(guest, "/sys/module/nvme/parameters/poll_queues") == "0"

    @on_bench(MINE)
    def test_is_held_to_another_version(linux):
        assert linux.expects(MODERN) == linux.really(MODERN)

    @on_bench(MINE)
    def test_warns(guest):
        guest.output("echo '<4>nvme nvme0: trouble' > /dev/kmsg")

    @on_bench(MINE)
    @may_log("trouble")
    def test_foresees_its_warning(guest):
        guest.output("echo '<4>nvme nvme0: trouble' > /dev/kmsg")
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    options = ["--kernel=6.1", "--expect=latest", "--kernel-option=nvme.poll_queues=0"]
    hooks = ["-p", "nvmelab.kernel_tests.conftest"]
    return run_tests(tmp_path_factory.mktemp("benches"), BENCHES, *hooks, *options)


def test_a_bench_has_its_device_and_options(run):
    for name in ("test_has_its_device", "test_the_users_option_wins"):
        assert (run.outcomes[name], run.by_name[name]["bench"]) == ("passed", "mine"), run.output


def test_a_kernel_fails_the_expectations_of_another(run):
    held = run.by_name["test_is_held_to_another_version"]

    assert (held["outcome"], held["expected"]) == ("failed", {"MODERN": "yes"})
    assert held["evidence"]["rerun"].endswith(
        "--kernel-option=nvme.poll_queues=0 --expect=latest --out=reports/rerun"
    )
    assert run.results["run"]["expect"] == "latest"


def test_only_an_unforeseen_warning_fails_a_test(run):
    assert run.by_name["test_warns"]["reason"].endswith("<4> nvme nvme0: trouble")
    assert run.outcomes["test_foresees_its_warning"] == "passed"


def test_a_backtrace_at_boot_fails_the_first_test(run):
    first = run.by_name["test_is_the_first_after_boot"]

    assert first["outcome"] == "failed"
    assert first["reason"].startswith("Linux logged a backtrace at boot: WARNING")
    assert "rcu_init_geometry" in first["evidence"]["logs"]["kernel messages"]


def test_a_warning_in_a_teardown_fails_its_test_and_keeps_the_guest(run):
    late = run.by_name["test_warns_in_its_teardown"]

    assert (late["outcome"], late["reason"][-12:]) == ("failed", "late trouble")
    assert run.outcomes["test_foresees_a_verbose_error"] == "passed"


def test_a_feature_that_is_not_found_skips(run):
    assert run.by_name["test_lacks_a_feature"]["reason"] == "this kernel has no wings"


def test_naming_the_usual_profile_is_a_choice():
    parser = argparse.ArgumentParser()
    add_options(parser.add_argument)

    usual, named = (Options.parse(parser.parse_args(words)) for words in ([], ["--profile=nvm"]))

    assert (usual.target.is_default, named.target.is_default) == (True, False)
    assert (
        named.rerun(["run", "x"], Route("direct"))
        == "nvmelab run x --profile=nvm --path=direct --out=reports/rerun"
    )


def test_a_rerun_uses_the_same_qemu(monkeypatch):
    parser = argparse.ArgumentParser()
    add_options(parser.add_argument)
    options = Options.parse(parser.parse_args(["--target=qemu"]))
    monkeypatch.setenv("NVMELAB_QEMU", "my qemu")

    assert options.rerun(["run"], Route("direct")).startswith("NVMELAB_QEMU='my qemu' nvmelab run")


def test_another_target_leaves_a_bench_out_without_a_boot(tmp_path):
    source = f"{textwrap.dedent(BENCHES)}\ndef test_direct(path): pass"

    run = run_tests(
        tmp_path, source, "--target=qemu", "-k", "its_device or (test_direct and not latest)"
    )

    reasons = {test["id"].partition("::")[2]: test["reason"] for test in run.results["unplanned"]}
    assert reasons["test_has_its_device"].startswith("only the emulator target")
    assert run.results["run"]["guests"] == []


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--expect=six"], "no version of Linux"),
        (["--expect=6.1", "--path=direct"], "--expect has no effect"),
        (["--kernel-option=quiet", "--path=direct"], "--kernel-option has no effect"),
        (["--kernel=6.1,./missing"], "there is no kernel './missing'"),
    ],
)
def test_bad_options_are_refused(tmp_path, arguments, complaint):
    run = nvmelab_run(tmp_path, *arguments)

    assert run.status == 2
    assert complaint in run.output


def test_expectations_cover_the_versions_between():
    backported = ByVersion("old", {"6.16": "new", "6.12.40": "new", "6.13": "old"})
    releases = ["5.15.0", "6.12.39", "6.12.40-rc1+", "6.15.9", "7.5"]

    found = [backported.at(version.first_of(release)) for release in releases]

    assert found == ["old", "old", "new", "old", "new"]
    assert backported.at(version.last_of("6.12")) == "new"


def test_debians_banner_has_the_stable_update():
    assert version.running("6.1.0-50-amd64", "#1 SMP Debian 6.1.195-1 (2026)") == (6, 1, 195)
    assert version.running("7.5.0-rc2+", "#3 SMP PREEMPT Mon") == (7, 5, 0)
