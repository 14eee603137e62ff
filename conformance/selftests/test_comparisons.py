"""The experiments that use fio: their logic on a scripted drive, and short real runs."""

import json
import os
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from remote import remote
from running import NVMELAB, finish

from nvmelab.bench.emulator import Emulator
from nvmelab.bench.guest import Guest
from nvmelab.bench.qemu import vfio_user_device
from nvmelab.errors import LabError
from nvmelab.experiments import EXPERIMENTS
from nvmelab.experiments.fio import comparison, text
from nvmelab.experiments.fio.drive import MIB, Drive, Run, compile_ioctl_library
from nvmelab.experiments.fio.findings import Findings, Spread
from nvmelab.experiments.fio.job import Engine, Job, Reading

COMPARISONS = [name for name, e in EXPERIMENTS.items() if isinstance(e, comparison.Comparison)]
SHORT = ["--seconds=0.2", "--repeats=1", "--mib=4"]


class ScriptedDrive:
    """In round N the block path gives N thousand IOPS, and any other path half as much again."""

    def __init__(self, polled_interrupts=0, polls=True):
        self.jobs, self._polled_interrupts, self._polls = [], polled_interrupts, polls

    def obstacle(self, job):
        return "No poll queue" if job.polled and not self._polls else None

    def read(self, job, seconds, seed, timed):
        self.jobs.append(job)
        iops = seed * (1000 if job.engine is Engine.BLOCK else 1500)
        reading = Reading(12_800, iops, 1e6 / iops * timed, 1e5 / iops * timed)
        return Run("fio", reading, self._polled_interrupts if job.polled else 400)


def findings_of(name, drive, accelerator="kvm", filled=True):
    design = EXPERIMENTS[name].design()
    place = SimpleNamespace(drive_for=lambda case: drive, accelerator=accelerator, filled=filled)
    comparison.measure(design, place, repeats=3, seconds=1)
    return Findings(design, "a $scripted^$ drive", comparison.warnings(design, place))


def experiment(directory, name, *arguments, env=None):
    done = finish([*NVMELAB, "experiment", name, "--out=found", *arguments], directory, env)
    figures = directory / f"found/{name}.json"
    return done, json.loads(figures.read_text()) if done.status == 0 else None


def test_every_case_runs_once_in_each_round_and_rounds_alternate_in_direction():
    drive = ScriptedDrive()

    jobs = [case.job for case in findings_of("sqpoll", drive).design.cases]

    assert len(set(jobs)) == len(jobs)
    assert drive.jobs == jobs + jobs[::-1] + jobs


def test_a_ratio_is_of_the_medians_and_its_spread_pairs_the_rounds():
    assert Spread.of_ratio([10, 30, 80], [10, 5, 40]) == Spread(3, 1, 6)


def test_the_spread_and_the_published_figures_are_in_the_text_and_the_json():
    findings = findings_of("queue-depth", ScriptedDrive())

    summary, figures = text.summary(findings), text.figures(findings)

    assert "2,000 (1,000 to 3,000)   3,000 (1,500 to 4,500)" in summary
    assert "block 2,900,000, passthrough 3,900,000; ratio 1.16 to 1.40" in summary
    assert "block 2,000, passthrough 3,000; ratio 1.50 to 1.50" in summary
    first = figures["cases"][0]
    assert (first["samples"], first["median"]) == ([1000, 2000, 3000], 2000)
    assert figures["ratios"]["passthrough / block"]["128"]["median"] == 1.5
    assert "FAST '24" in figures["published"]["source"]


@pytest.mark.parametrize(("accelerator", "warned"), [("tcg", True), ("kvm", False), (None, False)])
def test_only_an_emulated_processor_is_called_one(accelerator, warned):
    findings = findings_of("engines", ScriptedDrive(), accelerator)

    assert ("EMULATED CPU" in text.summary(findings)) == warned
    assert ("EMULATED CPU" in str(text.figures(findings)["warnings"])) == warned


def test_polled_reads_that_raised_interrupts_are_not_reported():
    with pytest.raises(LabError, match="100 interrupts came during 12800 reads"):
        findings_of("buffers-polling", ScriptedDrive(polled_interrupts=100))


def test_without_poll_queues_polling_is_left_out_with_the_reason():
    drive = ScriptedDrive(polls=False)

    findings = findings_of("buffers-polling", drive)

    assert not any(job.polled for job in drive.jobs)
    assert "Not measured: polling, both. No poll queue." in text.summary(findings)
    assert list(findings.ratios()["passthrough / block"]) == ["plain", "fixed buffers"]
    assert text.figures(findings)["cases"][-1]["median"] is None


@pytest.mark.parametrize("name", COMPARISONS)
def test_each_plot_is_drawn_with_its_warnings(tmp_path, monkeypatch, name):
    drawn = []
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda f, *_, **__: drawn.append(f))
    findings = findings_of(name, ScriptedDrive(polls=False), "tcg", filled=False)

    comparison.Chart(findings).save(tmp_path / "plot.png")

    words = " ".join(each.get_text() for each in drawn[0].findobj(lambda a: hasattr(a, "get_text")))
    assert "EMULATED CPU" in words
    assert "Not filled" in words
    assert ("2,900,000" in words) == bool(findings.design.published)


def test_a_drive_with_larger_blocks_is_read_a_block_at_a_time():
    assert "--bs=4096" in Job(Engine.BLOCK, size=512).options(block_size=4096)


@pytest.mark.parametrize("output", ["", "fio: note\n{", '{"jobs": []}', '{"jobs": [{"read": 1}]}'])
def test_a_report_that_is_not_fios_is_refused(output):
    with pytest.raises(LabError, match="cannot be read"):
        Reading.parse(output)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("engines --seconds=nan", "--seconds"),
        ("engines --repeats=0", "--repeats"),
        ("engines --mib=0", "--mib"),
        ("engines --allow-writes=S1", "is for a device that the run does not start"),
        ("versus-qemu --target=qemu", "cannot share a guest"),
    ],
)
def test_what_cannot_be_run_is_refused_before_a_boot(tmp_path, arguments, expected):
    done, _ = experiment(tmp_path, *arguments.split())

    assert done.status == 2
    assert expected in done.output


def test_polling_on_the_emulator_raises_no_interrupt_and_the_rest_does(tmp_path):
    done, figures = experiment(tmp_path, "buffers-polling", *SHORT)

    assert done.status == 0, done.output
    assert figures["filled"]
    assert ("EMULATED CPU" in done.output) == figures["emulated_cpu"]
    assert [case["interrupts_per_read"][0] > 0 for case in figures["cases"]] == [
        *[True] * 4,
        *[False] * 4,
    ]
    assert all(case["median"] > 0 for case in figures["cases"])
    assert (tmp_path / "found/buffers-polling.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        "queue-depth --kernel=6.1 --set=namespace.1.block_size=4096",
        "sqpoll --target=qemu",
        "submit-latency --target=nvmet",
        "versus-qemu",
    ],
)
def test_every_case_is_measured(tmp_path, arguments):
    done, figures = experiment(tmp_path, *arguments.split(), *SHORT)

    assert done.status == 0, done.output
    assert all(case["median"] > 0 for case in figures["cases"])


@pytest.mark.slow
def test_a_real_drive_is_written_only_given_its_serial_number_and_needs_fio(tmp_path):
    with remote(tmp_path, "nvm", "controller.serial=S1") as machine:

        def run(name, *arguments):
            env = {**os.environ, "NVMELAB_SSH": machine.ssh}
            target = f"--target={machine.url()}"
            return experiment(tmp_path, name, target, *SHORT, *arguments, env=env)

        def blank():
            compare = "cmp -n 4M /dev/zero <(dd if=/dev/nvme0n1 bs=1M count=4 iflag=direct)"
            return machine.guest.run(compare).status == 0

        done, figures = run("queue-depth")
        assert done.status == 0, done.output
        assert "Not filled" in done.output
        assert figures["accelerator"] == machine.guest.accelerator
        assert not machine.guest.output("find /tmp -name 'nvmelab*'")
        assert "nothing was written" in run("engines", "--allow-writes=S2")[0].output
        assert blank()

        done, figures = run("engines", "--allow-writes=S1")
        assert done.status == 0, done.output
        assert figures["filled"]
        assert not blank()

        machine.guest.output(["rm", "/usr/bin/fio"])
        done, _ = run("engines")
        assert done.status == 2
        assert "needs fio on the machine that has the drive" in done.output


@pytest.fixture(scope="module")
def booted(tmp_path_factory):
    """With every kind of namespace, no poll queue, and the ioctl library."""
    share = tmp_path_factory.mktemp("share")
    compile_ioctl_library(share / "ioctl.so")
    with Emulator("all") as emulator:
        device = vfio_user_device(emulator.socket)
        with Guest("latest", device, share, emulator, ["nvme.poll_queues=0"]) as guest:
            yield guest


@pytest.mark.slow
@pytest.mark.parametrize(
    ("nsid", "expected"),
    [(2, "has metadata"), (3, "is zoned"), (4, "has no block node"), (99, "no namespace 99")],
)
def test_a_namespace_that_would_mislead_is_refused(booted, nsid, expected):
    with pytest.raises(LabError, match=expected):
        Drive(booted.agent, booted.nodes, nsid, MIB, ExitStack())


@pytest.mark.slow
def test_a_driver_without_poll_queues_is_noticed(booted):
    drive = Drive(booted.agent, booted.nodes, None, MIB, ExitStack())

    assert "nvme.poll_queues=1" in drive.obstacle(Job(Engine.PASSTHROUGH, polled=True))
    assert drive.obstacle(Job(Engine.PASSTHROUGH)) is None


@pytest.mark.slow
def test_the_ioctl_library_reads_what_fio_wrote_to_the_block_node(booted):
    nodes = booted.nodes.namespace(1)
    fio = "fio --name=job --thread --bs=2k --offset=3k --size=64k --verify=crc32c"
    booted.output(f"{fio} --filename={nodes.block} --rw=write --direct=1 --do_verify=0")
    verify = f"{fio} --filename={nodes.generic} --rw=read"
    preloading = "LD_PRELOAD=/share/ioctl.so NVMELAB_NSID=1 NVMELAB_BLOCK_SIZE=512"

    assert "io=64.0KiB" in booted.output(f"{preloading} {verify}")
    assert booted.run(verify).status != 0
