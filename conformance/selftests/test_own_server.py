"""A server that the run did not start is somebody's data, like a real drive."""

import contextlib
import re
import signal
import sys

import pytest
from drive_state import EVERYTHING, SERIAL, WRITES, history, look, settings
from robots import nvmelab_robot, write_suite
from running import run_tests
from stopping import NEVER, run_until

from nvmelab import targets
from nvmelab.bench.emulator import Emulator
from nvmelab.device import BlockNamespace, Controller
from nvmelab.device.management import allocated_nsids
from nvmelab.errors import LabError
from nvmelab.paths.direct import DirectPath
from nvmelab.safety.journal import state_directory
from nvmelab.safety.permit import Forbidden, Permit
from nvmelab.wire import admin, management
from nvmelab.wire.features import WriteProtection
from nvmelab.wire.management import FormatSetting

SETTINGS = (f"controller.serial={SERIAL}", "namespace.1.size=2M")
DATA = bytes(range(256)) * 16
ERASING = [
    "admin/test_sanitize.py::test_global_data_erased",
    "admin/test_format.py::test_block_size_changes",
    "nvm/test_flush.py",
    "pcie/test_prp.py::test_largest_transfer_scattered",
]


@pytest.fixture
def server():
    with Emulator("nvm", SETTINGS) as emulator:
        look(emulator, lambda controller: BlockNamespace(controller, 1).write(0, DATA) or {})
        yield emulator


def data(controller):
    return {"data": BlockNamespace(controller, 1).read(0, len(DATA) // 512)}


def everything(server):
    counters = server.control("counters")["namespaces"]
    return look(server, data, settings, history), [each["writes"] for each in counters]


def by_socket(server):
    return f"--target=vfio-user:{server.socket}"


def by_directory(server):
    return f"--target=emulator:{server.socket.parent}"


def run(folder, *arguments):
    return run_until(folder, signal.SIGKILL, NEVER, *arguments, "--path=direct")[0]


@contextlib.contextmanager
def session(server, *kinds):
    """A permitted run's guard and controller. Nothing is undone at the end, as after a kill."""
    target = targets.choose(
        f"vfio-user:{server.socket}", None, [], None, Permit.parse(SERIAL, kinds)
    )
    with contextlib.ExitStack() as resources:
        resources.callback(target.guard.detach)
        controller = Controller(DirectPath(target.for_direct(resources).link))
        target.guard.identify(controller)
        target.guard.attach(controller)
        yield target.guard, controller


def test_without_a_permit_a_server_is_only_read(server, tmp_path):
    before = everything(server)

    done = run(tmp_path, *ERASING, "power/test_counters.py", by_directory(server))

    assert everything(server) == before
    assert before[0]["data"] == DATA
    sanitize = done.by_name["test_global_data_erased"]
    assert sanitize["skip"] == "no permit"
    assert sanitize["reason"].endswith("--allow-writes SERIAL and --allow-destructive sanitize")
    assert "would change the drive, which takes --allow-writes SERIAL" in done.output
    assert done.by_name["test_unexpected_power_loss_is_counted"]["reason"].endswith("faults")
    assert not list(state_directory().iterdir())


def test_a_permit_for_another_drive_stops_the_run(server, tmp_path):
    done = run(tmp_path, *ERASING, by_socket(server), "--allow-writes=ANOTHER")

    assert done.status == 2
    assert "whose serial number is not 'ANOTHER'" in done.output
    assert look(server, data) == {"data": DATA}


def test_a_batch_that_is_refused_in_part_is_not_begun(server):
    with session(server) as (_, controller):
        ns = BlockNamespace(controller, 1)

        with pytest.raises(Forbidden):
            ns.submit_all([ns.write_command(0, bytes(512)), ns.uncorrectable_command(1, 1)])

        assert ns.read(0, 8) == DATA


@pytest.mark.slow
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("profile", ["all", "pi"])
def test_writes_alone_leave_no_trace_but_in_the_data(tmp_path, profile):
    with Emulator(profile, [f"controller.serial={SERIAL}"]) as emulator:
        before = look(emulator, settings, history)

        done = run(tmp_path, by_directory(emulator), WRITES)

        assert done.status == 0, done.output
        assert look(emulator, settings, history) == before


def test_what_a_test_leaves_changed_is_undone_before_the_next(server, tmp_path):
    source = """
        from nvmelab.device import BlockNamespace
        from nvmelab.wire import admin, management

        def test_changes(path):
            controller = Controller(path)
            controller.run(management.format_nvm(1, management.FormatSetting(1)))
            controller.run(admin.set_features(4, 350, save=True))
            controller.run(management.create_namespace(64, management.FormatSetting(0)))
            controller.run(admin.set_write_protection(1, 1))

        def test_marks(path):
            ns = BlockNamespace(Controller(path), 1)
            assert (ns.block_size, ns.id.write_protected) == (512, 0)
            ns.run(ns.uncorrectable_command(5, 2))
    """
    before = look(server, settings)

    done = run_tests(tmp_path, source, by_socket(server), "--path=direct", *EVERYTHING)

    assert done.outcomes == {"test_changes": "passed", "test_marks": "passed"}, done.output
    assert look(server, settings) == before


def test_a_lost_server_is_reported_as_changed_and_the_next_run_finishes(server, tmp_path):
    aside = server.socket.with_name("aside")
    source = f"""
        from nvmelab.errors import TargetLost
        from nvmelab.wire import admin

        def test_sample(path):
            Controller(path).run(admin.set_write_protection(1, 1))
            os.rename({str(server.socket)!r}, {str(aside)!r})
            raise TargetLost("the link is down")
    """
    before = look(server, settings)

    lost = run_tests(tmp_path, source, by_socket(server), "--path=direct", WRITES)

    (left,) = lost.results["run"]["left_changed"]
    assert left.startswith("the Write Protection feature may not be as before")
    assert left in lost.output
    aside.rename(server.socket)
    unpermitted = run(tmp_path, "admin/test_identify.py::test_controller_type", by_socket(server))
    assert "the Write Protection feature may not be as before" in unpermitted.output
    assert look(server, settings) != before
    with session(server) as (guard, _):
        assert not guard.left_changed
    assert look(server, settings) == before


def test_an_old_journal_deletes_no_namespace_without_that_permit(server):
    """The user may have made one since the run was killed."""
    with session(server, "format") as (_, controller):
        controller.run(management.format_nvm(1, FormatSetting(1)))
    with contextlib.closing(DirectPath(server.socket)) as path:
        Controller(path).run(management.create_namespace(64, FormatSetting(0)))

    with session(server, "format") as (guard, controller):
        assert allocated_nsids(controller) == [1, 2]
        assert "namespace 2 is not as it could have left it" in guard.left_changed[0]


def as_the_user(server, *commands):
    with contextlib.closing(DirectPath(server.socket)) as path:
        for command in commands:
            Controller(path).run(command)


@pytest.mark.parametrize(("blocks", "left"), [(64, [1]), (128, [1, 2])], ids=["ours", "theirs"])
def test_an_old_journal_deletes_only_a_namespace_that_its_run_made(server, blocks, left, capsys):
    with session(server, "all") as (_, controller):
        controller.run(management.create_namespace(64, FormatSetting(0)))
    again = management.create_namespace(blocks, FormatSetting(0))
    as_the_user(server, management.delete_namespace(2), again)

    with session(server, "all") as (guard, controller):
        assert allocated_nsids(controller) == left
        assert any("none was touched" in each for each in guard.left_changed) == (2 in left)
    assert "putting back the namespaces and their formats" in capsys.readouterr().err


def test_an_old_journal_does_not_format_what_the_user_has_formatted_since(server):
    with session(server, "all") as (_, controller):
        controller.run(management.format_nvm(1, FormatSetting(0)))
    as_the_user(server, management.format_nvm(1, FormatSetting(1)))

    with session(server, "all") as (guard, controller):
        assert BlockNamespace(controller, 1).id.format_index == 1
        assert "namespace 1 is not as it could have left it" in guard.left_changed[0]


def test_an_old_journal_overwrites_only_blocks_that_still_fail(server):
    with session(server, "all") as (_, controller):
        ns = BlockNamespace(controller, 1)
        ns.run(ns.uncorrectable_command(0, 11))
    look(server, lambda controller: BlockNamespace(controller, 1).write(0, DATA) or {})

    with session(server, "all") as (_, controller):
        assert BlockNamespace(controller, 1).read(0, 11) == DATA + bytes(3 * 512)


def test_a_namespace_that_cannot_be_written_leaves_its_tests_untested(server, tmp_path):
    as_the_user(server, admin.set_write_protection(1, WriteProtection.PROTECTED))

    done = run(tmp_path, "nvm/test_flush.py::test_flush_keeps_the_data", by_socket(server))

    assert [test["skip"] for test in done.results["tests"]] == ["no verdict"]


def test_a_change_is_not_sent_unless_its_undo_is_on_disk(server):
    with session(server) as (guard, controller):
        guard.open_journal().file.with_suffix(".new").mkdir()

        with pytest.raises(LabError, match="cannot keep the undo journal"):
            controller.run(admin.set_write_protection(1, WriteProtection.PROTECTED))

        assert not BlockNamespace(controller, 1).id.write_protected


def test_two_permitted_runs_do_not_share_a_server(server):
    with session(server), pytest.raises(LabError, match="another run is changing"), session(server):
        pass


def test_a_damaged_journal_is_named(server):
    with session(server) as (guard, _):
        file = guard.open_journal().file
    file.write_text('{"format": 1, "dri')

    with pytest.raises(LabError, match=f"cannot read {file}"), session(server):
        pass


def test_a_server_is_restarted_only_when_nothing_less_helps(server, tmp_path):
    """The second test leaves a fault that outlasts resets and connections."""
    source = f"""
        from nvmelab.bench.faults import Faults
        from nvmelab.errors import TargetLost

        def test_loses_the_session(path):
            raise TargetLost("a timeout")

        def test_breaks_the_server(path):
            assert not os.path.exists("restarts")
            Faults({str(server.control_socket)!r}).add("jam", command="create-sq", status=6)
            pytest.fail("its own failure")

        def test_needs_queues(path):
            path.driver.create_pair()
    """
    ctl = f"{sys.executable} -m nvmelab ctl --control {server.control_socket}"
    restart = f"--restart=echo once >>restarts; {ctl} fault remove jam"

    done = run_tests(tmp_path, source, by_socket(server), "--path=direct", restart)

    assert list(done.outcomes.values()) == ["error", "failed", "passed"], done.output
    broke = done.by_name["test_breaks_the_server"]
    assert "its own failure" in broke["reason"]
    assert "the server is back" in broke["evidence"]["logs"]["restart command"]
    assert (tmp_path / "restarts").read_text() == "once\n"


def test_a_dry_run_says_what_would_happen_and_changes_nothing(server, tmp_path):
    before = everything(server)
    permit = (WRITES, "--allow-destructive=sanitize")

    done = run(tmp_path, *ERASING, by_directory(server), *permit, "--dry-run")

    assert done.status == 0, done.output
    assert re.search(r"sanitizes the drive:\n +1  .* \(84h\)", done.output)
    assert re.search(r"data or settings:\n(.+\n)*.* \(01h\)", done.output)
    assert re.search(r"want of a permit:\n +1  .* needs --allow-destructive format\n", done.output)
    assert re.search(r"It would take about \d+ ", done.output)
    assert everything(server) == before
    assert not done.report.exists()
    assert not list(state_directory().iterdir())


def test_robot_has_a_dry_run_too(server, tmp_path):
    before = everything(server)
    own = write_suite(tmp_path, "Writes\n    Write Blocks    0    8\n")

    done = nvmelab_robot(tmp_path, own, by_socket(server), "--path=direct", WRITES, "--dry-run")

    assert re.search(r"data or settings:\n +1  .* \(01h\)", done.output)
    assert "ERROR" not in done.output
    assert everything(server) == before
    assert not (tmp_path / "reports").exists()


def test_a_dry_run_of_a_device_that_the_run_starts_is_refused(tmp_path):
    done = run(tmp_path, "--dry-run")

    assert done.status == 2
    assert "--dry-run is for a device that the run does not start" in done.output
