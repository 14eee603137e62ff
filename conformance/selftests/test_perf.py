"""`nvmelab perf` counts what it does, and writes only when told to. Nothing here is timed."""

import json
import os

import pytest
from running import NVMELAB, finish

from nvmelab import native
from nvmelab.bench.emulator import Emulator
from nvmelab.bench.process import spawn
from nvmelab.device import BlockNamespace, Controller
from nvmelab.paths.direct import DirectPath

QUICK = ["--seconds=0.05", "--span=8M"]


def perf(directory, *arguments):
    return finish([*NVMELAB, "perf", *arguments], directory)


def state(emulator):
    """Host reads, host writes and blocks in use, as the device counts them."""
    path = DirectPath(emulator.socket)
    controller = Controller(path)
    smart, used = controller.smart(), BlockNamespace(controller, 1).id.nuse
    path.close()
    return smart.host_reads, smart.host_writes, used


@pytest.mark.parametrize(
    ("arguments", "doorbells"),
    [
        ([], "mapped"),
        (["--doorbells=trapped"], "shadow"),
        (["--doorbells=trapped", "--set=controller.shadow_doorbells=false"], "trapped"),
        (["--pattern=write", "--size=4M", "--depth=2"], "mapped"),
        (["--profile=pi", "--size=12k", "--set=namespace.1.extended=true"], "mapped"),
        (["--profile=pi", "--set=namespace.1.guard=64", "--pattern=randwrite"], "mapped"),
        (["--size=1536", "--set=controller.queue_entries=2", "--depth=1"], "mapped"),
    ],
)
def test_it_reports_a_rate_and_ordered_percentiles(tmp_path, arguments, doorbells):
    report = json.loads(perf(tmp_path, *QUICK, "--json", *arguments).output)

    assert report["doorbells"] == doorbells
    assert report["iops"] == pytest.approx(report["commands"] / report["seconds"])
    latencies = [report["latency_us"][name] for name in ("p50", "p90", "p99", "p99_9", "max")]
    assert latencies[0] > 0
    assert latencies == sorted(latencies)


def test_its_count_is_the_devices_and_a_fill_covers_the_span(tmp_path):
    with Emulator("nvm") as emulator:
        done = perf(tmp_path, *QUICK, f"--socket={emulator.socket}", "--fill", "--json")

        assert state(emulator) == (json.loads(done.output)["commands"], 64, 8 * 2048)


def test_it_notes_a_span_that_it_did_not_fill_though_the_namespace_has_data(tmp_path):
    with Emulator("nvm") as emulator:
        device = [*QUICK, f"--socket={emulator.socket}"]
        filled, again = perf(tmp_path, *device, "--fill"), perf(tmp_path, *device)

    assert ["not filled" in done.output for done in (filled, again)] == [False, True]


def test_it_notes_a_core_that_it_shares(tmp_path):
    one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    with spawn([*one_core, "sh", "-c", "while :; do :; done"]) as rival:
        done = finish(
            [*one_core, native.executable(), "perf", "--span=1M", "--seconds=0.3"], tmp_path
        )
        rival.kill()

    assert "had to share its core" in done.output


def test_it_pins_itself_and_its_emulator_apart_unless_there_is_one_core(tmp_path):
    def cores(allowed):
        taskset = ["taskset", "-c", ",".join(map(str, allowed))]
        done = finish([*taskset, native.executable(), "perf", "--json", *QUICK], tmp_path)
        return json.loads(done.output)["cores"]

    two = sorted(os.sched_getaffinity(0))[:2]
    if len(two) < 2:
        pytest.skip("this needs two cores")

    pinned = cores(two)
    assert sorted(pinned["load"] + pinned["emulator"]) == two
    assert cores(two[:1]) == {"load": [], "emulator": []}


def test_it_keeps_off_the_core_that_a_server_is_pinned_to(tmp_path):
    allowed = os.sched_getaffinity(0)
    if len(allowed) < 2:
        pytest.skip("this needs two cores")
    with Emulator("nvm", doorbells="mapped") as emulator:
        os.sched_setaffinity(emulator.pid, allowed - {min(allowed)})
        done = perf(tmp_path, f"--socket={emulator.socket}", "--fill", "--json", *QUICK)

    assert json.loads(done.output)["cores"] == {"load": [min(allowed)], "emulator": []}


def test_it_drives_as_many_queues_as_the_emulator_can_have(tmp_path):
    many = ["--queues=511", "--set=controller.io_queues=511", "--depth=1", "--verify", "--json"]

    assert json.loads(perf(tmp_path, *many, *QUICK).output)["verified"] >= 511


def test_it_warns_of_holes_and_does_not_write_unasked(tmp_path):
    with Emulator("nvm") as emulator:
        done = perf(tmp_path, *QUICK, f"--socket={emulator.socket}")

        assert "--fill" in done.output
        assert state(emulator)[1:] == (0, 0)


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("--size=1000", "multiple of 512 B"),
        ("--span=2G", "to 1 GiB"),
        ("--depth=5000", "at most 4095"),
        ("--nsid=2", "not an active namespace"),
        ("--set=namespace.1.size=1GB", "namespace.1.size"),
        ("--socket=absent", "cannot attach to absent"),
    ],
)
def test_a_bad_option_is_refused_with_the_cause(tmp_path, argument, expected):
    done = perf(tmp_path, argument)

    assert done.status == 2
    assert expected in done.output
