"""Owns the one session that is alive, and replaces it when it is lost or another is needed."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import NotRequired, TypedDict

from nvmelab import limits
from nvmelab.bench.emulator import Emulator
from nvmelab.bench.qemu import find_qemu
from nvmelab.device import Controller
from nvmelab.errors import LabError
from nvmelab.harness.areas import USUAL_DRIVE
from nvmelab.harness.routes import KERNEL, SessionKey
from nvmelab.harness.sessions import (
    DirectSession,
    GuestSession,
    HostSession,
    PreloadSession,
    Session,
)
from nvmelab.harness.software import Described, of_guest, of_qemu
from nvmelab.harness.survey import survey
from nvmelab.report.results import DriveFacts, GuestFacts, RetriedBoot
from nvmelab.targets.base import GuardedTarget, Target
from nvmelab.targets.host import HostTarget
from nvmelab.targets.preload import PreloadTarget
from nvmelab.targets.qemu import QemuTarget

ATTEMPTS = 2
"""After this many failed starts in a row, a session's remaining tests are errors without a wait."""


class Findings(TypedDict):
    """What the manager has learnt by starting devices and guests."""

    device: dict[str, str]
    """The identity of the first drive, even a bench's."""
    drives: dict[str, DriveFacts]
    guests: dict[str, GuestFacts]
    retried_boots: list[RetriedBoot]
    left_changed: NotRequired[list[str]]
    """All that could not be undone so far. It replaces any earlier list."""
    software: NotRequired[Described]


class SessionManager:
    def __init__(
        self, target: Target, kernel_options: Sequence[str] = (), timeout: float = 0
    ) -> None:
        limits.current = limits.Limits(
            own=not target.exclusive, timeout=timeout, announce=lambda wait: self.announce(wait)
        )
        self._target = target
        self._kernel_options = kernel_options
        self._resources = ExitStack()
        self._key: SessionKey | None = None
        self._started: set[str | None] = set()
        self._surveyed: set[str] = set()
        self._failures: dict[SessionKey, list[LabError]] = {}
        self.session: Session | None = None
        self.left_changed: list[str] = []
        """What could not be undone, as of the last session's end."""
        self.announce: Callable[[str], None] = lambda activity: None
        """Told of each boot and long wait."""
        self.report: Callable[[Findings], None] = lambda findings: None
        """Told what each start has shown."""

    def get_ready(self, keys: Iterable[SessionKey], first: SessionKey) -> None:
        """Fetch whatever these will need, with progress on stderr, and start the first."""
        try:
            self._target.prepare()
            for kernel in dict.fromkeys(key.kernel for key in keys if key.kernel):
                self._target.prepare_guest(kernel)
            self.switch_to(first)
        except OSError as error:
            raise LabError(f"the target could not be started: {error}") from error

    def has_started(self, kernel: str | None) -> bool:
        return kernel in self._started

    def switch_to(self, key: SessionKey) -> Session:
        """Make `session` a live one for this key."""
        if self.session and self._key == key:
            return self.session
        if self.session:
            self.close()
        failures = self._failures.setdefault(key, [])
        if len(failures) >= ATTEMPTS:
            raise LabError(f"not tried, since the target did not come back: {failures[-1]}")
        try:
            self.session = self._start(key)
        except LabError as error:
            error.logs |= self.close(restart=bool(self._started))
            failures.append(error)
            raise
        self._key = key
        self._started.add(key.kernel)
        failures.clear()
        return self.session

    def close(self, restart: bool = False) -> dict[str, str]:
        """End the session, if there is one, and undo what it has left on somebody's drive.

        `restart` says that the device was lost. Returns the logs of bringing it back.
        """
        self.session = None
        if not isinstance(target := self._target, GuardedTarget):
            self._resources.close()
            return {}
        with limits.untimed():
            try:
                self._resources.close()
                return target.restart() if restart else {}
            finally:
                target.release()
                left = target.guard.left_changed
                if left != self.left_changed:
                    self.left_changed = left
                    self.report(
                        Findings(
                            device={}, drives={}, guests={}, retried_boots=[], left_changed=left
                        )
                    )

    def _start(self, key: SessionKey) -> Session:
        target = (key.drive and self._target.for_drive(key.drive)) or self._target
        target = target.for_bench(key.bench) if key.bench else target
        findings = Findings(device={}, drives={}, guests={}, retried_boots=[])
        try:
            if key.kernel:
                session: Session = self._boot(target, key, key.kernel, findings)
            elif isinstance(target, HostTarget):
                session = HostSession(target, self._resources)
            elif isinstance(target, PreloadTarget):
                session = PreloadSession(target, self._resources)
            else:
                session = DirectSession(target, self._resources)
                if isinstance(target, QemuTarget):
                    findings["software"] = of_qemu()
            if isinstance(session.server, Emulator):
                limits.current.delay = session.server.faults.longest_delay()
            if not self._started:
                findings["device"] = session.identity()
            if (name := key.drive_name) and name not in self._surveyed:
                findings["drives"][name] = survey(
                    Controller(session.path(KERNEL)), session.identity()
                )
                self._surveyed.add(name)
        except (AssertionError, OSError) as error:
            raise LabError(f"the target could not be started: {error}") from error
        self.report(findings)
        return session

    def _boot(self, target: Target, key: SessionKey, kernel: str, findings: Findings) -> Session:
        options, title = self._kernel_options, f"kernel {kernel}"
        if key.drive and key.drive != USUAL_DRIVE:
            title += f", drive {key.drive}"
        if key.bench:
            options, title = (
                [*key.bench.kernel_options, *options],
                f"{title}, bench {key.bench.name}",
            )
        self.announce(f"booting the guest ({title})")
        session = GuestSession(target, kernel, self._resources, options)
        findings["guests"][kernel] = GuestFacts(
            kernel=kernel,
            release=session.booted.release,
            accelerator=session.booted.accelerator,
            qemu=find_qemu().version,
        )
        findings["software"] = of_guest(kernel, session.booted)
        if loss := session.booted.failed_boot:
            findings["retried_boots"].append(
                RetriedBoot(guest=title, reason=str(loss), logs=loss.logs)
            )
        return session
