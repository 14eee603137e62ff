"""Two controllers, ANA and reservations: what the device tests leave to the emulator."""

import contextlib
import json
import subprocess

import pytest

from nvmelab import native
from nvmelab.bench.control import ControlRefused
from nvmelab.bench.emulator import Emulator
from nvmelab.device import Controller
from nvmelab.device.kv import KeyValueNamespace
from nvmelab.device.reservations import VACANT, ReservableNamespace, name_host
from nvmelab.device.zoned import ZonedNamespace
from nvmelab.errors import LabError
from nvmelab.paths.direct import DirectPath
from nvmelab.wire import Status, admin, management, reservations
from nvmelab.wire.features import Fid
from nvmelab.wire.reservations import Kind, Persistence

CONFLICT = Status.RESERVATION_CONFLICT


@contextlib.contextmanager
def paired(profile="multipath", *settings, **options):
    """The emulator, and namespace 1 through each controller."""
    with Emulator(profile, settings, **options) as emulator, contextlib.ExitStack() as stack:
        paths = [stack.enter_context(contextlib.closing(DirectPath(s))) for s in emulator.sockets]
        yield (
            emulator,
            *(ReservableNamespace(Controller(p), 1, str(n)) for n, p in enumerate(paths)),
        )


@pytest.fixture
def drive():
    with paired() as drive:
        yield drive


def program(*arguments):
    done = subprocess.run(
        [native.executable(), *arguments], capture_output=True, text=True, check=False
    )
    return done.returncode, done.stdout + done.stderr


def ctl(emulator, *arguments):
    status, output = program("ctl", f"--control={emulator.control_socket}", *arguments)
    assert status == 0, output
    return output


@pytest.mark.parametrize(
    ("profile", "option", "advice"),
    [
        ("nvm", "--second-socket={}/b", "controller.count=2"),
        ("multipath", "--second-socket={}/a", "its own"),
        ("multipath", "--set=controller.count=3", "1 to 2"),
        ("multipath", "--set=namespace.1.ana_group=33", "1 to 32"),
        ("nvm", "--set=namespace.1.ana_group=1", "set controller.ana"),
        ("nvm", "--set=namespace.1.shared=true", "set controller.count"),
        ("nvm", "--set=fault.x={{controller=1,hold=true}}", "no controller 1"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(tmp_path, profile, option, advice):
    status, output = program("serve", profile, f"--socket={tmp_path}/a", option.format(tmp_path))

    assert (status, list(tmp_path.iterdir())) == (2, [])
    assert advice in output


def test_mapped_doorbells_and_a_client_that_leaves():
    with paired(doorbells="mapped") as (_, near, far):
        lba, data = near.fill(1)
        near.controller.path.close()

        assert far.read(lba, 1) == data


def test_ctl_sets_and_reports_ana_states(drive):
    emulator, near, far = drive

    changed = ctl(emulator, "ana", "inaccessible", "--controller=1", "--group=1", "--json")

    assert json.loads(changed) == [
        {"controller": 1, "group": 1, "state": "inaccessible", "namespaces": [1]}
    ]
    states = [line.split()[2] for line in ctl(emulator, "ana").splitlines()[2:]]
    assert states == ["optimized", "optimized", "inaccessible", "optimized"]
    answers = [ns.submit(ns.flush_command()) for ns in (near, far)]
    assert [(each.status, each.do_not_retry) for each in answers] == [(0, False), (0x302, False)]


def test_a_request_for_what_is_not_there_is_refused(drive):
    for command, fields in [
        ("ana", {"controller": 2}),
        ("ana", {"group": 0}),
        ("ana", {"group": 33}),
        ("fatal", {"controller": 2}),
    ]:
        with pytest.raises(ControlRefused, match="there is no"):
            drive[0].control(command, **fields)


@pytest.mark.parametrize("end", ["release", "close"])
def test_a_rule_holds_the_commands_of_one_controller(drive, end):
    emulator, near, far = drive
    driver = far.controller.path.driver
    sq = driver.create_pair()
    rule = emulator.faults.add(controller=1, command="flush", hold=True)

    cid = sq.submit(far.flush_command())
    near.flush()

    assert driver.happens(lambda: rule.held == 1)
    getattr(rule, end)()
    assert sq.cq.claim(sq.qid, cid).status == 0


def test_the_trace_and_the_counters_name_the_controller(drive):
    emulator, _, far = drive
    emulator.control("trace", enable=True)

    far.flush()

    assert {entry["controller"] for entry in emulator.control("trace")["entries"]} == {1}
    assert ctl(emulator, "trace", "show").endswith("< Success (controller 1)\n")
    counters = emulator.control("counters")
    queues = [(row["controller"], row["sqid"]) for row in counters["queues"]]
    assert queues == [(0, 0), (1, 0), (1, 1)]
    assert {row["controller"] for row in counters["interrupts"]} == {0, 1}


def test_a_power_cut_reaches_both(drive):
    emulator, *both = drive

    emulator.faults.power_cut()

    assert not any(ns.controller.path.driver.csts.rdy for ns in both)


def test_a_saved_feature_belongs_to_its_controller(drive):
    controllers = [ns.controller for ns in drive[1:]]
    controllers[1].run(admin.set_features(Fid.WRITE_ATOMICITY, 1, save=True))

    for controller in controllers:
        controller.path.driver.reset()

    assert [controller.feature(Fid.WRITE_ATOMICITY) for controller in controllers] == [0, 1]


def test_zones_and_pairs_can_be_reserved():
    with paired("all", "controller.count=2", "controller.reservations=true") as (_, near, far):
        zoned, pairs = ZonedNamespace(far.controller, 2), KeyValueNamespace(far.controller, 3)
        zone, (key, value) = zoned.empty_zone(), pairs.fill()
        reads = [zoned.report_command(0, 1), pairs.retrieve_command(key, len(value))]
        writes = [zone.append_command(zoned.pattern(1)), pairs.delete_command(key)]
        others = [pairs.exist_command(key), pairs.list_command(key)]
        for nsid in 2, 3:
            near.run(reservations.register(nsid, reservations.Register.REGISTER, 0, 7))

        for kind, read in (Kind.WRITE_EXCLUSIVE, 0), (Kind.EXCLUSIVE_ACCESS, CONFLICT):
            for nsid in 2, 3:
                near.run(reservations.acquire(nsid, reservations.Acquire.ACQUIRE, kind, 7))
            statuses = [answer.status for answer in far.submit_all(reads + writes + others)]
            assert statuses == [read, read, CONFLICT, CONFLICT, 0, 0]
            for nsid in 2, 3:
                near.run(reservations.release(nsid, reservations.Release.RELEASE, kind, 7))


def test_an_image_keeps_attachments_and_persistent_reservations(tmp_path):
    with paired(image=tmp_path) as (_, near, far):
        name_host(near.controller, b"near")
        near.register(Persistence.ON)
        near.reserve(Kind.WRITE_EXCLUSIVE)
        far.register()
        ReservableNamespace(near.controller, 2).reserve(Kind.WRITE_EXCLUSIVE)
        near.controller.run(management.detach(3, [0]))
        near.controller.run(management.attach(3, [1]))
        key = near.key

    with paired(image=tmp_path) as (_, near, far):
        assert near.standing() == (Kind.WRITE_EXCLUSIVE, {key}, {key})
        assert ReservableNamespace(near.controller, 2).standing() == VACANT
        assert [ns.controller.active_nsids() for ns in (near, far)] == [[1, 2], [1, 2, 3]]
        name_host(far.controller, b"near")
        assert [ns.submit(ns.flush_command()).status for ns in (near, far)] == [CONFLICT, 0]

    for setting, advice in ("reservations=false", "has registrants"), ("count=1", "made with 2"):
        with pytest.raises(LabError, match=advice):
            Emulator("multipath", [f"controller.{setting}"], image=tmp_path)
