"""A namespace as one host sees it, with that host's reservation key."""

from functools import cached_property
from typing import NamedTuple

from nvmelab.command import Command
from nvmelab.device.controller import Controller
from nvmelab.device.namespace import BlockNamespace
from nvmelab.errors import DeviceLacks
from nvmelab.wire import Status, admin, reservations
from nvmelab.wire.features import Fid
from nvmelab.wire.logs import Lid
from nvmelab.wire.reservations import (
    EXTENDED,
    SHORT,
    Acquire,
    ExtendedReport,
    Kind,
    Notification,
    Persistence,
    Register,
    Release,
    Report,
)
from nvmelab.wire.text import require_success

_LONGEST_QUEUE = 4096


class ReservationStatus(NamedTuple):
    """What a report says, without who the hosts are."""

    kind: int
    """0 without a reservation."""
    keys: set[int]
    holders: set[int]
    """Their keys."""


VACANT = ReservationStatus(0, set(), set())


def name_host(controller: Controller, name: bytes, size: int | None = None) -> bytes:
    """Give the controller a Host Identifier made of `name`, which lasts until a reset.

    It is by default as long as the controller allows. Raises `DeviceLacks` for a short one that
    the controller does not take.
    """
    size = size or (EXTENDED if controller.id.extended_host_identifier else SHORT)
    command = reservations.set_host_identifier((name * size)[:size])
    answer = controller.submit(command)
    optional = size == SHORT and controller.id.extended_host_identifier
    if optional and answer.status == Status.INVALID_FIELD:
        raise DeviceLacks("the controller does not support a 64-bit Host Identifier")
    require_success(command, answer, admin=True)
    return command.data


def next_notification(controller: Controller, *, retain_event: bool = False) -> Notification:
    lid = Lid.RESERVATION_NOTIFICATION
    return Notification(controller.log(lid, Notification.SIZE, retain_event=retain_event))


def notifications(controller: Controller) -> list[Notification]:
    """Empty the controller's queue of them."""
    found: list[Notification] = []
    while (notification := next_notification(controller)).count:
        found.append(notification)
        assert len(found) < _LONGEST_QUEUE, "reading the notifications does not remove them"
    return found


class ReservableNamespace(BlockNamespace):
    """Commands carry `key` unless they are given another."""

    def obstacle(self) -> str | None:
        return super().obstacle() if self.id.rescap else "does not support reservations"

    @cached_property
    def key(self) -> int:
        return self.new_key()

    def new_key(self) -> int:
        return self.random.getrandbits(64) | 1 << 63

    def register_command(self, key: int | None = None, persistence: int = 0) -> Command:
        new = self._key(key)
        return reservations.register(self.nsid, Register.REGISTER, 0, new, persistence=persistence)

    def unregister_command(self, key: int | None = None, *, ignore_key: bool = False) -> Command:
        current = self._key(key)
        return reservations.register(self.nsid, Register.UNREGISTER, current, ignore_key=ignore_key)

    def replace_command(
        self, new: int, key: int | None = None, *, ignore_key: bool = False
    ) -> Command:
        keys = self._key(key), new
        return reservations.register(self.nsid, Register.REPLACE, *keys, ignore_key=ignore_key)

    def acquire_command(self, kind: Kind, key: int | None = None) -> Command:
        return reservations.acquire(self.nsid, Acquire.ACQUIRE, self._kind(kind), self._key(key))

    def preempt_command(
        self, victim: int, kind: Kind, key: int | None = None, *, abort: bool = False
    ) -> Command:
        action = Acquire.PREEMPT_AND_ABORT if abort else Acquire.PREEMPT
        return reservations.acquire(self.nsid, action, self._kind(kind), self._key(key), victim)

    def release_command(self, kind: Kind, key: int | None = None) -> Command:
        return reservations.release(self.nsid, Release.RELEASE, self._kind(kind), self._key(key))

    def clear_command(self, key: int | None = None) -> Command:
        return reservations.release(self.nsid, Release.CLEAR, 0, self._key(key))

    def register(self, persistence: int = Persistence.UNCHANGED) -> None:
        self.run(self.register_command(persistence=persistence))

    def reserve(self, kind: Kind) -> None:
        """Register, and acquire."""
        acquire = self.acquire_command(kind)
        self.register()
        self.run(acquire)

    def report(self) -> Report:
        """In the format that suits the Host Identifier."""
        command = reservations.report(self.nsid)
        answer = self.submit(command)
        if answer.status == Status.HOST_IDENTIFIER_INCONSISTENT:
            return ExtendedReport(self.run(reservations.report(self.nsid, extended=True)).data)
        require_success(command, answer, admin=False)
        return Report(answer.data)

    def persists(self) -> bool:
        """The PTPL state. A controller that lacks the mandatory feature for it keeps nothing."""
        command = admin.get_features(Fid.RESERVATION_PERSISTENCE, nsid=self.nsid)
        answer = self.controller.submit(command)
        return not answer.status and bool(answer.result & 1)

    def standing(self) -> ReservationStatus:
        report = self.report()
        holders = {each.key for each in report.registrants if each.holds}
        return ReservationStatus(report.kind, {each.key for each in report.registrants}, holders)

    def vacate(self, persistence: int = Persistence.UNCHANGED) -> None:
        """Remove every registration and any reservation, whoever made them."""
        if self.submit(self.unregister_command(ignore_key=True)).status == (
            Status.HOST_IDENTIFIER_NOT_INITIALIZED
        ):
            name_host(self.controller, b"nvmelab ")
        self.register(persistence)
        self.run(self.clear_command())

    def _key(self, given: int | None) -> int:
        return self.key if given is None else given

    def _kind(self, kind: Kind) -> Kind:
        if not self.id.rescap >> kind & 1:
            raise DeviceLacks(f"the namespace does not support the reservation type {kind.name}")
        return kind
