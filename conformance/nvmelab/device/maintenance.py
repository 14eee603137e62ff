"""Self-tests, sanitize operations and firmware slots, each left idle or as it was found."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from nvmelab import limits
from nvmelab.command import Completion
from nvmelab.device.controller import Controller
from nvmelab.device.management import run_destructive, submit_destructive
from nvmelab.wire import maintenance
from nvmelab.wire.logs import Lid
from nvmelab.wire.maintenance import (
    CommitAction,
    SanitizeCapabilities,
    SanitizeLog,
    SanitizeRequest,
    SanitizeStatus,
    SelfTest,
    SelfTestLog,
)

_SHORT_TEST_SECONDS = 120
"""A short self-test should take two minutes at most (8.1.7.1)."""
_MODIFIES_MEDIA = 0b10

# Device Self-test


def self_test_log(controller: Controller) -> SelfTestLog:
    return SelfTestLog(controller.log(Lid.SELF_TEST, SelfTestLog.SIZE))


def finish_self_test(controller: Controller) -> None:
    def progress() -> float | None:
        log = self_test_log(controller)
        return log.percent_complete / 100 if log.running else None

    if self_test_log(controller).running == SelfTest.EXTENDED:
        estimate = controller.id.edstt * limits.MINUTE or None
        limits.await_background("Extended self-test", progress, estimate, limits.HOUR)
    else:
        otherwise = limits.MARGIN * _SHORT_TEST_SECONDS
        limits.await_background("Short self-test", progress, None, otherwise)


@contextmanager
def self_testing(controller: Controller, code: int, nsid: int = 0) -> Iterator[None]:
    """Start a self-test, and afterwards abort it if it is still running."""
    controller.run(maintenance.self_test(code, nsid))
    try:
        yield
    finally:
        controller.run(maintenance.self_test(SelfTest.ABORT))


# Sanitize


def sanitize_log(controller: Controller, *, retain_event: bool = False) -> SanitizeLog:
    return SanitizeLog(controller.log(Lid.SANITIZE, SanitizeLog.SIZE, retain_event=retain_event))


def quick_sanitize(controller: Controller, **fields: int) -> SanitizeRequest:
    """The quickest operation that the controller supports, with these fields changed."""
    action = SanitizeCapabilities(controller.id.sanicap).actions[0]
    return SanitizeRequest.of(action=action, passes=1).replace(**fields)


def is_sanitizing(controller: Controller) -> bool:
    """Leaves the completion event alone."""
    return sanitize_log(controller, retain_event=True).status == SanitizeStatus.SANITIZING


def finish_sanitize(controller: Controller) -> None:
    """Wait for any operation. Leaves the completion event alone."""

    def progress() -> float | None:
        now = sanitize_log(controller, retain_event=True)
        return now.progress / 0x10000 if now.status == SanitizeStatus.SANITIZING else None

    log = sanitize_log(controller, retain_event=True)
    if log.status == SanitizeStatus.SANITIZING:
        estimate = _sanitize_estimate(controller, log)
        limits.await_background("Sanitize operation", progress, estimate, 24 * limits.HOUR)


def _sanitize_estimate(controller: Controller, log: SanitizeLog) -> float | None:
    """Zero promises an end with the command's, so it says nothing of an operation that goes on."""
    request = SanitizeRequest(log.request)
    modifies = SanitizeCapabilities(controller.id.sanicap).no_deallocate_modifies == _MODIFIES_MEDIA
    return log.estimate(request.action, modifies and bool(request.no_deallocate)) or None


@contextmanager
def sanitizing(
    controller: Controller, request: SanitizeRequest, pattern: int = 0
) -> Iterator[Completion]:
    """Yield the answer to a Sanitize. Afterwards, wait for any operation and clear its event."""
    answer = submit_destructive(controller, maintenance.sanitize(request, pattern))
    try:
        yield answer
    finally:
        finish_sanitize(controller)
        sanitize_log(controller)


# Firmware


def download_granularity(controller: Controller) -> int:
    """A size and alignment, in bytes, that the controller takes for pieces of an image."""
    return 4096 if controller.id.fwug in (0, 0xFF) else 4096 * controller.id.fwug


def firmware_pieces(controller: Controller, image: bytes) -> list[tuple[bytes, int]]:
    """The pieces of an image, each with its offset."""
    size = download_granularity(controller)
    return [(image[at : at + size], at) for at in range(0, len(image), size)]


def download(controller: Controller, pieces: list[tuple[bytes, int]]) -> None:
    for piece, offset in pieces:
        run_destructive(controller, maintenance.firmware_download(piece, offset))


def commit(controller: Controller, action: int, slot: int) -> Completion:
    command = maintenance.firmware_commit(action, slot)
    if action == CommitAction.ACTIVATE_NOW:
        command = replace(command, estimate=max(controller.id.mtfa, controller.id.mptfawr) / 10)
    return submit_destructive(controller, command)


@contextmanager
def preserving_firmware(controller: Controller, reset: Callable[[], None]) -> Iterator[int]:
    """Yield the active slot, and activate it again afterwards. Other slots keep new images."""
    before = controller.firmware_slots().active_slot
    try:
        yield before
    finally:
        log = controller.firmware_slots()
        if log.active_slot != before or log.next_slot not in (0, before):
            command = maintenance.firmware_commit(CommitAction.ACTIVATE_AT_RESET, before)
            run_destructive(controller, command)
            reset()
