"""The `nvme` fixture, in a project that has only installed nvmelab."""

import shutil
import sys
import textwrap
from pathlib import Path
from xml.etree import ElementTree

import pytest
from running import finish

EXAMPLE = Path(__file__).parents[2] / "examples/pytest"
SECOND_BOOT = "test_media_error_is_reported"


def run_pytest(project, *arguments):
    """What it printed, and each test's complaint, which is empty if it passed."""
    done = finish([sys.executable, "-m", "pytest", "--junit-xml=junit.xml", *arguments], project)
    cases = ElementTree.parse(project / "junit.xml").iter("testcase")
    return done.output, {
        case.get("name"): "".join(child.get("message") for child in case) for case in cases
    }


def run_source(project, source):
    (project / "test_own.py").write_text(textwrap.dedent(source))
    return run_pytest(project, "--strict-markers")


@pytest.mark.parametrize(
    ("chosen", "count"),
    [(f"not {SECOND_BOOT}", 5), pytest.param(SECOND_BOOT, 1, marks=pytest.mark.slow)],
)
def test_the_example_project_passes(chosen, count, tmp_path):
    project = shutil.copytree(EXAMPLE, tmp_path / "project")

    output, complaints = run_pytest(project, "-k", chosen)

    assert list(complaints.values()) == [""] * count, output


SAMPLES = """
    import os, sys
    import pytest

    pytestmark = pytest.mark.nvme("zns", settings={"controller.model": "Ours"})
    pids = []

    def test_without_the_fixture():
        assert "nvmelab.testbed" not in sys.modules

    @pytest.mark.nvme(settings=["controller.serial=MINE"])
    def test_markers_add_up(nvme):
        identity = nvme.controller.identity()
        assert (identity["model"], identity["serial"]) == ("Ours", "MINE")
        assert nvme.namespace().zone(1).start
        nvme.faults.add(command="read", status="unrecovered-read-error")
        pids.append(nvme.emulator.pid)

    def test_each_has_a_new_drive(nvme):
        assert not nvme.faults.rules()
        assert not os.path.exists(f"/proc/{pids[0]}")

    @pytest.mark.nvme("own.toml")
    def test_profile_beside_the_test(nvme):
        assert nvme.controller.identity()["serial"] == "FROMFILE"

    @pytest.mark.nvme("nvm")
    def test_fails(nvme):
        nvme.faults.add(command="read", status="unrecovered-read-error")
        nvme.namespace().read(7, blocks=1)

    @pytest.mark.nvme(profil="zns")
    def test_bad_key(nvme): ...

    @pytest.mark.nvme("nothing")
    def test_bad_profile(nvme): ...

    @pytest.mark.nvme(settings={"controller.modle": "x"})
    def test_bad_setting(nvme): ...

    @pytest.mark.nvme(kernel="5.x")
    def test_bad_kernel(nvme): ...

    @pytest.mark.nvme(share="absent")
    def test_bad_share(nvme): ...
"""
COMPLAINTS = {
    "test_fails": "UNRECOVERED_READ_ERROR",
    "test_bad_key": "the nvme marker has no profil: choose from profile",
    "test_bad_profile": "nothing",
    "test_bad_setting": "modle",
    "test_bad_kernel": "5.x",
    "test_bad_share": "share needs a directory",
}


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    project = tmp_path_factory.mktemp("project")
    profile = '[controller]\nserial = "FROMFILE"\n[namespace.1]\nsize = "1M"\n'
    (project / "own.toml").write_text(profile)
    return run_source(project, SAMPLES)


def test_markers_choose_a_new_drive_for_each_test(samples):
    output, complaints = samples

    sound = [complaint for name, complaint in complaints.items() if name not in COMPLAINTS]

    assert sound == [""] * 4, output


@pytest.mark.parametrize("name", COMPLAINTS)
def test_a_failure_names_its_cause(name, samples):
    assert COMPLAINTS[name] in samples[1][name]


def test_a_failure_shows_the_last_commands(samples):
    assert "LBA 7, 1 block" in samples[0].partition("nvmelab: last commands")[2]


@pytest.mark.slow
def test_a_guest_is_as_chosen_and_boots_again_after_a_power_cut(tmp_path):
    source = """
        import pytest

        @pytest.mark.nvme(kernel="6.12", kernel_options=["ours=1"], share=".")
        def test_guest(nvme):
            assert nvme.guest.release.startswith("6.12.")
            assert "ours=1" in nvme.run("cat /proc/cmdline")
            nvme.run(f"dd if=test_own.py of={nvme.block_device()} bs=512 count=1 conv=fsync")
            boot = nvme.run("cat /proc/sys/kernel/random/boot_id")

            nvme.power_cut()

            nvme.run(f"cmp -n 256 test_own.py {nvme.block_device()}")
            assert nvme.run("cat /proc/sys/kernel/random/boot_id") != boot
    """

    output, complaints = run_source(tmp_path, source)

    assert complaints == {"test_guest": ""}, output
