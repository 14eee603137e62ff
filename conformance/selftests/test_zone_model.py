"""Random sequences of zone commands, failures, shutdowns and restarts, held to a model."""

import itertools
import os
import random
import signal
from contextlib import ExitStack, closing

import pytest
from zone_model import MOVES, ZoneModel

from nvmelab.bench.emulator import Emulator
from nvmelab.device import Controller
from nvmelab.device.management import run_destructive
from nvmelab.device.zoned import ZonedNamespace
from nvmelab.paths.direct import DirectPath
from nvmelab.wire import Status, describe, describe_completion, management
from nvmelab.wire.registers import Cc
from nvmelab.wire.zns import ACTIVE, WRITABLE, Action, ReportingOption, State

STEPS = 1500
BLOCK = 4096
ZONES = 10
GEOMETRIES = {
    "gap": {"size": 16, "capacity": 12, "max_open": 2, "max_active": 4},
    "odd": {"size": 7, "capacity": 7, "max_open": 3, "max_active": 3},
}
BLANK = bytes(BLOCK)


def settings_for(size, capacity, max_open, max_active):
    keys = {
        "kind": '"zoned"',
        "block_size": BLOCK,
        "size": ZONES * size * BLOCK,
        "zone_size": size * BLOCK,
        "zone_capacity": capacity * BLOCK,
        "max_open": max_open,
        "max_active": max_active,
        "zone_extension": 64,
        "active_excursions": "true",
    }
    return [f"namespace.1.{key}={value}" for key, value in keys.items()]


class Session:
    """An emulator on an image, and the model of its zones."""

    def __init__(self, image, geometry, seed):
        self.image, self.geometry, self.random = image, geometry, random.Random(seed)
        self.model = ZoneModel(ZONES, **geometry)
        self.resources, self.seen = ExitStack(), set()
        self.endings = itertools.cycle([signal.SIGKILL, signal.SIGTERM])
        self.start()

    def start(self):
        emulator = Emulator("nvm", settings_for(**self.geometry), image=self.image)
        self.emulator = self.resources.enter_context(emulator)
        self.path = self.resources.enter_context(closing(DirectPath(emulator.socket)))
        self.ns = ZonedNamespace(Controller(self.path), 1, str(self.random.random()))

    def send(self, command, errors):
        answer = self.ns.submit(command)
        self.seen.add(answer.status)
        assert answer.status in (errors or {Status.SUCCESS}), (
            f"{describe(command, admin=False)} gave {describe_completion(answer)}, "
            f"and the model says {[each.name for each in errors]}"
        )
        return answer

    def handle(self, zone):
        return self.ns.zone(zone.start // self.model.size)

    def make_room(self, opened):
        """Learn which zones the controller has closed, and check that it was free to."""
        if excess := self.model.excess():
            closed = self.ns.report(0, ZONES, listing=ReportingOption.CLOSED).starts
            implicit = self.model.in_states(State.IMPLICITLY_OPENED)
            victims = [zone for zone in implicit if zone.start in closed and zone is not opened]
            assert len(victims) == excess
            self.seen.add("implicit closing")
            for zone in victims:
                zone.state = State.CLOSED

    # Writes and reads

    def put(self, zone, offset, blocks, command, other_errors=frozenset()):
        errors = self.model.write_errors(zone, offset, len(blocks)) | other_errors
        answer = self.send(command, errors)
        if not errors:
            self.model.open_for_write(zone)
            self.make_room(zone)
            self.model.store(zone, blocks)
        return answer

    def offset(self, zone):
        """Usually the write pointer."""
        at_pointer = self.random.random() < 0.85 and zone.state in WRITABLE
        return zone.written if at_pointer else self.random.randrange(self.model.size - 4)

    def extent(self):
        return self.random.randrange(ZONES * self.model.size), self.random.randint(1, 4)

    def write(self, zone):
        offset, data = self.offset(zone), self.ns.pattern(self.random.randint(1, 4))
        blocks = self.ns.split(data)
        command = self.ns.write_command(zone.start + offset, data)
        self.put(zone, offset, blocks, command, self.overrun(zone, offset, len(blocks)))

    def overrun(self, zone, offset, count):
        beyond = zone.start + offset + count > self.ns.blocks
        return {Status.LBA_OUT_OF_RANGE} if beyond else set()

    def append(self, zone):
        offset, data = zone.written, self.ns.pattern(self.random.randint(1, 4))
        blocks = self.ns.split(data)
        command = self.handle(zone).append_command(data)
        answer = self.put(zone, offset, blocks, command, self.overrun(zone, offset, len(blocks)))
        assert answer.status or answer.result == zone.start + offset

    def write_zeroes(self, zone):
        offset, count = self.offset(zone), self.random.randint(1, 4)
        deallocate = self.random.random() < 0.5
        command = self.ns.zeroes_command(zone.start + offset, count, deallocate=deallocate)
        self.put(zone, offset, [BLANK] * count, command, self.overrun(zone, offset, count))

    def copy(self, zone):
        offset, (lba, count) = self.offset(zone), self.extent()
        if abs(lba - zone.start - offset) < count:
            return
        errors = self.model.read_errors(lba, count) | self.overrun(zone, offset, count)
        blocks = [BLANK] * count if errors else self.model.read(lba, count, BLANK)
        command = self.ns.copy_command(zone.start + offset, [self.ns.source(lba, count)])
        self.put(zone, offset, blocks, command, errors)

    def read(self, _):
        lba, count = self.extent()
        answer = self.send(self.ns.read_command(lba, count), self.model.read_errors(lba, count))
        assert answer.status or self.ns.split(answer.data) == self.model.read(lba, count, BLANK)

    # Zone management

    def act(self, zone):
        (action,) = self.random.choices(list(MOVES), [3, 1, 4, 4, 1])
        self.send(self.handle(zone).command(action), self.model.act(zone, action))
        self.make_room(zone)

    def act_on_all(self, _):
        action = self.random.choice(list(MOVES))
        if action != Action.OPEN or self.model.open_all_is_certain():
            self.send(self.ns.all_command(action), self.model.act_on_all(action))

    def extend(self, zone):
        command = self.handle(zone).command(Action.SET_EXTENSION)
        self.send(command, self.model.extend(zone, command.data))

    def report(self, zone):
        state, room = self.random.choice(list(State)), self.random.randint(1, 4)
        partial = self.random.random() < 0.5
        starts = [each.start for each in self.model.in_states(state) if each.start >= zone.start]
        lba = zone.start + self.random.randrange(self.model.size)
        report = self.ns.report(lba, room, listing=ReportingOption[state.name], partial=partial)
        assert report.starts == starts[:room]
        assert report.count == len(starts[:room] if partial else starts)

    # What happens to a drive

    def befall(self, zone):
        if zone.state in (State.READ_ONLY, State.OFFLINE):
            fate, state = "new", State.EMPTY
        elif zone.state in ACTIVE and self.random.random() < 0.5:
            fate, state = "finished", State.FULL
            zone.finished_by_controller = True
        elif self.model.in_states(State.READ_ONLY, State.OFFLINE)[1:]:
            return
        else:
            fate, state = self.random.choice(
                [("read-only", State.READ_ONLY), ("offline", State.OFFLINE)]
            )
        self.emulator.control("zone", nsid=1, zone=self.handle(zone).index, become=fate)
        zone.become(state)

    def format(self, _):
        """A zone that has failed may come back or be offline."""
        setting = management.FormatSetting.of(self.ns.id)
        run_destructive(self.ns.controller, management.format_nvm(1, setting))
        for zone, found in zip(self.model.zones, self.ns.descriptors(), strict=True):
            failed = zone.state in (State.READ_ONLY, State.OFFLINE)
            zone.become(State.EMPTY)
            if failed and found.state == State.OFFLINE:
                zone.become(State.OFFLINE)

    def shut_down(self, _):
        self.path.driver.shut_down(Cc.NORMAL_SHUTDOWN)
        self.path.restore()
        self.model.power_cycle()

    def restart(self, _):
        ending = next(self.endings)
        self.seen.add(ending.name)
        os.kill(self.emulator.pid, ending)
        os.waitid(os.P_PID, self.emulator.pid, os.WEXITED | os.WNOWAIT)
        self.resources.close()
        self.start()
        self.model.power_cycle()
        self.audit_data()

    def audit_zones(self):
        found = self.ns.report(0, ZONES, extended=True).zones
        for zone, descriptor in zip(self.model.zones, found, strict=True):
            self.seen.add(zone.state.name)
            extension = descriptor.extension if descriptor.has_extension else None
            assert (descriptor.state, extension) == (zone.state, zone.extension), zone.start
            if zone.state in WRITABLE:
                assert descriptor.pointer == zone.start + zone.written
            if zone.state in (*WRITABLE, State.FULL):
                assert descriptor.finished_by_controller == zone.finished_by_controller

    def audit_data(self):
        for zone in self.model.zones:
            if zone.state != State.OFFLINE:
                data = self.ns.read(zone.start, self.model.size)
                assert self.ns.split(data) == self.model.read(zone.start, self.model.size, BLANK)

    def step(self):
        weights = {
            self.write: 90,
            self.append: 70,
            self.write_zeroes: 20,
            self.copy: 30,
            self.read: 50,
            self.act: 130,
            self.act_on_all: 12,
            self.extend: 25,
            self.report: 20,
            self.befall: 14,
            self.shut_down: 3,
            self.restart: 3,
            self.format: 1,
        }
        (action,) = self.random.choices(list(weights), list(weights.values()))
        action(self.random.choice(self.model.zones))
        self.audit_zones()


@pytest.mark.parametrize(("geometry", "seed"), [("gap", 0), ("gap", 1), ("odd", 2)])
def test_zones_follow_the_model(tmp_path, geometry, seed):
    session = Session(tmp_path / "image", GEOMETRIES[geometry], seed)
    with session.resources:
        for step in range(STEPS):
            try:
                session.step()
            except AssertionError as error:
                error.add_note(f"at step {step}, after:\n" + "\n".join(session.path.driver.trace))
                raise
        session.audit_data()

    wanted = {"SIGKILL", "SIGTERM", *(state.name for state in State)}
    wanted |= set(range(Status.ZONE_BOUNDARY_ERROR, Status.INVALID_ZONE_TRANSITION + 1))
    if session.model.max_open < session.model.max_active:
        wanted.add("implicit closing")
    else:
        wanted.remove(Status.TOO_MANY_OPEN_ZONES)
    assert wanted - session.seen == set()
