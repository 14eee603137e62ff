"""Fault rules and the drive's condition, by profile, by `ctl` and from Python."""

import json
import subprocess
import time
from dataclasses import replace

import pytest
from attached import attached

from nvmelab import native
from nvmelab.bench.control import ControlRefused
from nvmelab.device import BlockNamespace
from nvmelab.device.kv import KeyValueNamespace
from nvmelab.device.memory import MemoryNamespace
from nvmelab.device.protected import CHECK_ERRORS, ProtectedNamespace
from nvmelab.device.zoned import ZonedNamespace
from nvmelab.errors import TargetLost
from nvmelab.wire import Status, admin
from nvmelab.wire.features import Fid
from nvmelab.wire.pi import Check
from nvmelab.wire.registers import Register

READ_ERROR = Status.UNRECOVERED_READ_ERROR


@pytest.fixture
def drive():
    with attached("all") as drive:
        yield drive


@pytest.fixture
def faults(drive):
    return drive[0].faults


@pytest.fixture
def controller(drive):
    return drive[1]


@pytest.fixture
def driver(controller):
    return controller.path.driver


@pytest.fixture
def ns(controller):
    return BlockNamespace(controller, 1)


def failures(ns, lbas, blocks=1):
    return [lba for lba in lbas if ns.submit(ns.read_command(lba, blocks)).status]


def difference(left, right):
    return {at: a ^ b for at, (a, b) in enumerate(zip(left, right, strict=True)) if a != b}


def test_a_status_is_given_logged_and_counted(faults, controller, ns):
    with faults.add(command="read", lba=range(10, 12), status="Unrecovered Read Error") as rule:
        answer = ns.submit(ns.read_command(10, 1))

        assert (answer.status, answer.do_not_retry) == (READ_ERROR, True)
        assert (controller.errors()[0].lba, controller.smart().media_errors) == (10, 1)
        assert failures(ns, range(5, 15), blocks=2) == [9, 10, 11]
        assert (rule.matched, rule.fired) == (4, 4)
    assert failures(ns, [10]) == []


def test_any_status_without_do_not_retry(faults, ns):
    faults.add(opcode=0x02, status=0x7FE, do_not_retry=False)

    answer = ns.submit(ns.read_command(0, 1))

    assert (answer.status, answer.do_not_retry) == (0x7FE, False)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [({"nth": 3}, [2]), ({"nth": 3, "times": 2}, [2, 3]), ({"times": 2}, [0, 1])],
    ids=str,
)
def test_counting(faults, ns, keys, expected):
    faults.add(command="read", status=READ_ERROR, **keys)

    assert failures(ns, range(8)) == expected


def test_the_seed_decides_a_probability(faults, ns):
    def failed(seed):
        with faults.add(status=READ_ERROR, probability="25%", seed=seed):
            return failures(ns, range(400))

    assert failed(1) == failed(1) != failed(2)
    assert 70 < len(failed(1)) < 130


def test_matching_by_namespace_queue_and_dword(faults, controller, driver, ns):
    other, (first, second) = ZonedNamespace(controller, 2), (driver.create_pair() for _ in "ab")
    with faults.add(nsid=2, status=READ_ERROR):
        assert (failures(ns, [0]), failures(other, [0])) == ([], [0])
    with faults.add(queue=second.qid, status=READ_ERROR):
        assert [sq.run(ns.flush_command()).status for sq in (first, second)] == [0, READ_ERROR]
    with faults.add(command="get-log-page", cdw10="0x02/0xff", status="internal-error"):
        assert [bool(controller.submit(admin.get_log(lid, 64)).status) for lid in (1, 2)] == [0, 1]
    with faults.add(opcode=0x02, status="internal-error"):
        controller.smart()


@pytest.mark.parametrize(
    ("keys", "status", "stored"),
    [
        ({"execute": False}, 0, False),
        ({"status": "success"}, 0, False),
        ({"status": "write-fault"}, Status.WRITE_FAULT, False),
        ({"status": "write-fault", "execute": True}, Status.WRITE_FAULT, True),
    ],
    ids=str,
)
def test_doing_and_answering_are_separate(faults, ns, keys, status, stored):
    data = ns.pattern(1)
    faults.add(command="write", **keys)

    assert ns.submit(ns.write_command(0, data)).status == status
    assert (ns.read(0, 1) == data) == stored


def test_an_outcome_is_matched(faults, ns):
    rule = faults.add(outcome="error", status="success")

    assert failures(ns, [0, ns.blocks]) == []
    assert rule.fired == 1


def test_an_altered_result_and_an_ignored_bit(faults, controller):
    zone = ZonedNamespace(controller, 2).zone(1)
    faults.add(command="append", result=7)
    faults.add(command="zone-append", ignore={"cdw12": 0xFFFF})

    assert zone.append(zone.ns.pattern(3)) == 7
    assert zone.standing().written == 1


def test_a_delay_lets_a_later_command_pass(faults, ns):
    faults.add(nth=1, delay="200ms")
    started = time.monotonic()

    first, second = ns.run_all([ns.flush_command()] * 2)

    assert time.monotonic() - started >= 0.2
    assert second.arrival < first.arrival


@pytest.fixture
def hold(faults, driver, ns):
    """Holds a Write Zeroes of a written block."""

    def hold(**keys):
        ns.write(0, b"x" * 512)
        rule, sq = faults.add(command="write-zeroes", hold=True, **keys), driver.create_pair(2)
        cid = sq.submit(ns.zeroes_command(0, 1))
        driver.round_trip()
        assert (rule.held, sq.cq.has_new(), ns.read(0, 1)[0]) == (1, False, ord("x"))
        return rule, sq, cid

    return hold


@pytest.mark.parametrize("end", ["release", "close"])
def test_a_held_command_runs_when_released(hold, ns, end):
    rule, sq, cid = hold()

    getattr(rule, end)()

    assert (sq.cq.claim(sq.qid, cid).status, ns.read(0, 1)[0]) == (0, 0)
    assert sq.run(ns.flush_command()).status == 0


@pytest.mark.parametrize("abortable", [True, False])
def test_abort_of_a_held_command(hold, controller, ns, abortable):
    rule, sq, cid = hold(abortable=abortable)

    not_aborted = controller.run(admin.abort(sq.qid, cid)).result & 1

    assert (not_aborted, rule.release()) == (not abortable,) * 2
    assert sq.cq.claim(sq.qid, cid).status == (Status.ABORT_REQUESTED if abortable else 0)
    assert ns.read(0, 1)[0] == (ord("x") if abortable else 0)


@pytest.mark.parametrize("end", ["reset", "delete"])
def test_a_held_command_ends_with_its_queue(hold, driver, ns, end):
    rule, sq, _ = hold()

    driver.reset() if end == "reset" else driver.delete_sq(sq)

    assert (rule.release(), ns.read(0, 1)[0]) == (0, ord("x"))
    if end == "delete":
        assert driver.create_sq(sq.cq).run(ns.flush_command()).status == 0


def test_a_dropped_completion_has_still_run(faults, driver, ns):
    ns.write(0, ns.pattern(1))
    sq = driver.create_pair()
    faults.add(command="write-zeroes", drop="completion")

    sq.submit(ns.zeroes_command(0, 1))

    assert sq.run(ns.flush_command()).status == 0
    assert (sq.cq.unclaimed, ns.read(0, 1)) == ([], bytes(512))


@pytest.mark.parametrize("more", [{}, {"delay": "1ms"}], ids=str)
def test_a_dropped_interrupt(faults, driver, ns, more):
    sq = driver.create_pair(vector=1)
    faults.add(nth=1, drop="interrupt", **more)

    sq.run(ns.flush_command())
    driver.round_trip()
    assert 1 not in driver.take_interrupts()
    sq.run(ns.flush_command())
    assert driver.interrupted(1)


def test_an_event_is_subject_to_rules(faults, controller, driver):
    controller.set_feature(Fid.EVENT_CONFIGURATION, 1)
    faults.add(command="event-request", result=0x123)
    driver.request_event()

    faults.set_condition(available_spare=0)

    assert driver.next_event().result == 0x123


def test_a_corrupt_read_leaves_the_media_sound(faults, ns):
    lba, data = ns.fill(4)
    faults.add(command="read", nth=1, lba=lba + 2, corrupt="data", offset=5, flip=0x81)

    assert difference(ns.read(lba, 4), data) == {2 * 512 + 5: 0x81}
    assert ns.read(lba, 4) == data


def test_a_command_that_is_not_executed_corrupts_nothing(faults, ns):
    lba, data = ns.fill(1)
    faults.add(command="write", corrupt="data")
    faults.add(command="write", execute=False)

    ns.fill(1)

    assert ns.read(lba, 1) == data


def test_the_oldest_unnamed_rule_decides(faults, ns):
    for status in range(0x281, 0x289):
        faults.add(status=status)

    assert ns.submit(ns.flush_command()).status == 0x281


def test_a_corrupt_write_has_one_bit_wrong_in_every_set(faults, controller, ns):
    zone, pairs = ZonedNamespace(controller, 2).zone(1), KeyValueNamespace(controller, 3)
    memory, appended = MemoryNamespace(controller, 4), zone.ns.pattern(2)
    with faults.add(corrupt="data", command="write, zone-append, store, memory-write"):
        (lba, data), (key, value), (span, held) = ns.fill(4), pairs.fill(2000), memory.fill(64)
        zone.append(appended)

    for found, sent in [
        (ns.read(lba, 4), data),
        (zone.read(0, 2), appended),
        (pairs.retrieve(key), value),
        (memory.read(span), held),
    ]:
        assert [bits.bit_count() for bits in difference(found, sent).values()] == [1]


@pytest.mark.parametrize("extended", [False, True])
@pytest.mark.parametrize(
    ("part", "check", "field"),
    [
        ("guard", Check.GUARD, range(8, 10)),
        ("application-tag", Check.APPLICATION, range(10, 12)),
        ("reference-tag", Check.REFERENCE, range(12, 16)),
    ],
)
def test_corrupt_protection_information(extended, part, check, field):
    with attached("pi", f"namespace.1.extended={extended}") as (emulator, controller):
        ns = ProtectedNamespace(controller, 1)
        sample = ns.store(ns.sample(3))
        with emulator.faults.add(command="read", lba=sample.lba + 1, corrupt=part):
            first, spoilt, last = ns.read_blocks(sample.lba, 3)
        with emulator.faults.add(command="write", corrupt=part):
            ns.store(sample)

        assert [first, replace(spoilt, metadata=sample.blocks[1].metadata), last] == sample.blocks
        (byte,) = difference(spoilt.metadata, sample.blocks[1].metadata)
        assert byte in field
        checked = ns.read_command(sample.lba, 3, ns.checking(sample.tags))
        assert ns.submit(checked).status == CHECK_ERRORS[check]


@pytest.mark.parametrize(
    ("then", "csts"), [("fatal", 3), ("power-cut", 0), ("power-off", 2**32 - 1)]
)
def test_a_rule_stops_the_drive_at_its_command(faults, driver, ns, then, csts):
    rule, sq = faults.add(command="flush", nth=2, then=then), driver.create_pair()

    sq.submit_copies(ns.flush_command(), 4)

    assert driver.happens(lambda: driver.read(Register.CSTS) == csts)
    assert (rule.matched, sq.cq.slot(1).phase) == (2, 0)


def test_fatal_status_lasts_until_a_reset(faults, driver, ns):
    faults.fatal()
    assert driver.csts.cfs

    driver.reset()

    ns.flush()


def test_slow_and_failed_ready(faults, driver):
    with faults.condition(ready="300ms"):
        started = time.monotonic()
        driver.reset()
        assert time.monotonic() - started >= 0.3
    with faults.condition(ready="fatal"), pytest.raises(TargetLost, match="fatal status"):
        driver.reset()
    with faults.condition(ready="never"):
        driver.disable()
        driver.write(Register.CC, 0x460061)
        assert (driver.cc.en, driver.csts) == (1, 0)
    driver.reset()


def test_a_namespace_goes_away_and_comes_back(faults, controller, driver, ns):
    lba, data = ns.fill(1)
    controller.set_feature(Fid.EVENT_CONFIGURATION, 1 << 8)
    driver.request_event()

    with faults.condition(missing_namespaces=[1]):
        assert driver.next_event().result == admin.ATTACHED_NAMESPACE_CHANGED
        assert (controller.active_nsids(), failures(ns, [lba])) == ([2, 3, 4, 5], [lba])

    assert ns.read(lba, 1) == data


def test_read_only_media_spares_memory(faults, controller):
    pairs, zone = KeyValueNamespace(controller, 3), ZonedNamespace(controller, 2).zone(0)
    faults.set_condition(read_only=True)

    assert pairs.submit(pairs.store_command(b"k", b"v")).status == 0x20
    assert zone.ns.submit(zone.append_command(zone.ns.pattern(1))).status == 0x182
    MemoryNamespace(controller, 4).fill(64)


def test_rules_and_condition_in_a_profile(tmp_path):
    profile = tmp_path / "ill.toml"
    profile.write_bytes(
        b"[namespace.1]\r\nsize = '1M'\r\n[condition]\r\ntemperature = 80\r\n"
        b"[Fault.Bad-Sector]\r\nCommand = 'Read'\r\nLBA = '0x10 - 0x11'\r\nstatus = 0x281\r\n"
    )
    with attached(str(profile)) as (emulator, controller):
        assert failures(BlockNamespace(controller, 1), range(20)) == [16, 17]
        assert (controller.smart().temperature, controller.smart().critical_warning) == (353, 2)
        assert [rule.name for rule in emulator.faults.rules()] == ["bad_sector"]


def test_ctl(drive, ns):
    def ctl(*words):
        argv = [native.executable(), "ctl", f"--control={drive[0].control_socket}", *words]
        return subprocess.run(argv, capture_output=True, text=True, check=True).stdout

    ctl("fault", "add", "bad", "command=read", "lba=3-4", "status=0x281")
    assert failures(ns, range(6)) == [3, 4]
    assert ctl("fault", "list").startswith("# matched 2, fired 2, holding 0\n[fault.bad]\n")
    ctl("fault", "remove", "bad")
    assert ctl("fault", "list") == "# no rules\n"
    assert "degraded = true" in ctl("condition", "degraded=true")
    assert "degraded = false" in ctl("condition", "--healthy")
    ns.fill(1)
    assert json.loads(ctl("power-cut", "--keep=0%", "--json")) == [
        {"nsid": 1, "kept": 0, "lost": 1}
    ]


def test_a_rule_that_cannot_work_is_refused_with_the_fix(faults):
    for keys, words in [
        ({"command": "read"}, "does nothing"),
        ({"command": "reed", "hold": True}, '"read"'),
        ({"status": "read-eror"}, "nearest"),
        ({"status": 0x800}, "0x7ff"),
        ({"command": "identify", "queue": 1, "hold": True}, "queue 0"),
        ({"command": "read,flush", "lba": 1, "hold": True}, "no starting LBA"),
        ({"command": "flush", "corrupt": "data"}, "neither stores nor returns"),
        ({"lba": "9-1", "hold": True}, "first and last"),
        ({"cdw10": "0x100/0xff", "hold": True}, "match nothing"),
        ({"probability": 0.5, "hold": True}, "give the sign"),
        ({"nth": 0, "hold": True}, "from 1"),
        ({"seed": 1, "hold": True}, "nothing in the rule is random"),
        ({"status": "success", "do_not_retry": True}, "needs an error"),
        ({"outcome": "error", "hold": True}, "has run by then"),
        ({"drop": "completion", "delay": "1ms"}, "no completion"),
        ({"nsid": 321, "hold": True}, "0 to 320"),
        ({"outcome": "error", "result": 5}, "an error has no result"),
        ({"outcome": "success", "status": "success"}, "give another"),
        ({"colour": "red"}, "unknown key"),
    ]:
        with pytest.raises(ControlRefused, match=words):
            faults.add(**keys)
    assert faults.rules() == []


def test_the_limit_on_rules_and_on_a_name(faults):
    for number in range(256):
        faults.add(f"r{number}", opcode=0xFF, hold=True)

    for name, words in [("r0", "such a rule already"), ("more", "256 rules"), ("a b", "letters")]:
        with pytest.raises(ControlRefused, match=words):
            faults.add(name, hold=True)
