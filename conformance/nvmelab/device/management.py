"""Formats and scratch namespaces that last as long as a `with` block.

Every admin command that can destroy data or firmware is sent by `submit_destructive`. A
`Namespace` remembers its Identify data, so make a new one inside the block.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

from nvmelab import limits
from nvmelab.command import Command, Completion
from nvmelab.device.controller import Controller
from nvmelab.device.placement import PlacedNamespace
from nvmelab.errors import DeviceLacks
from nvmelab.wire import Status, management
from nvmelab.wire.admin import ALL_NAMESPACES, AdminOpcode
from nvmelab.wire.identify import (
    Cns,
    IdentifyNamespace,
    NvmNamespace,
    Oacs,
    Version,
    namespace_list,
)
from nvmelab.wire.management import FormatSetting, SecureErase
from nvmelab.wire.text import describe_status, require_success

_RESHAPING = (
    AdminOpcode.FORMAT_NVM,
    AdminOpcode.NAMESPACE_MANAGEMENT,
    AdminOpcode.NAMESPACE_ATTACHMENT,
)
_NO_ROOM = (Status.NAMESPACE_INSUFFICIENT_CAPACITY, Status.NAMESPACE_IDENTIFIER_UNAVAILABLE)


@dataclass(frozen=True)
class BlockFormat:
    """An entry of the LBA format list, with its extension."""

    index: int
    block_size: int
    metadata: int
    """Bytes a block."""
    guard: int
    """Bits, if protection is enabled."""
    storage_tag: int
    """Bits, if protection is enabled."""


def block_formats(controller: Controller, nsid: int) -> list[BlockFormat]:
    """The formats that are available to a namespace once extended ones are enabled."""
    with controller.extended_formats():
        plain = IdentifyNamespace(controller.identify(Cns.NAMESPACE, nsid)).formats
        extensions = NvmNamespace(controller.identify_nvm(Cns.SET_NAMESPACE, nsid)).formats
    return [
        BlockFormat(index, 1 << entry.lbads, entry.ms, extension.guard, extension.sts)
        for index, (entry, extension) in enumerate(zip(plain, extensions, strict=False))
        if entry.lbads
    ]


def fixes_storage_tags(controller: Controller) -> bool:
    """Whether only a new namespace can take a format with storage tags (NVM 1.2, 4.1.2)."""
    return Version.decode(controller.nvm_id.ver) >= Version(1, 2)


def setting_of(controller: Controller, nsid: int) -> FormatSetting:
    """The namespace's format. If it says that a Format NVM is in progress, once that has ended."""

    def identify() -> IdentifyNamespace:
        return IdentifyNamespace(controller.identify(Cns.NAMESPACE, nsid))

    if (found := identify()).formatting is not None:
        limits.await_background("Format NVM", lambda: identify().formatting, None, limits.HOUR)
        found = identify()
    return FormatSetting.of(found)


def allocated_nsids(controller: Controller) -> list[int]:
    """The first 1,024, attached or not."""
    return namespace_list(controller.identify(Cns.ALLOCATED_NAMESPACES))


def submit_destructive(controller: Controller, command: Command) -> Completion:
    """Send an admin command that may destroy something, and let the host see what changed."""
    manages = command.opcode == AdminOpcode.NAMESPACE_MANAGEMENT
    unseen = manages and command.nsid not in (ALL_NAMESPACES, *controller.active_nsids())
    completion = controller.submit(command)
    if completion.status == Status.SUCCESS and command.opcode in _RESHAPING and not unseen:
        # Asking a path through Linux for its limit makes it finish the rescan that is due.
        _ = controller.path.max_transfer
    return completion


def lacks_a_handle(controller: Controller, created: Completion) -> bool:
    """Whether a creation failed because FDP had no handle left to choose (NVM 1.2, 4.1.6)."""
    return bool(controller.id.fdp) and created.status == Status.INVALID_PLACEMENT_HANDLE_LIST


def run_destructive(controller: Controller, command: Command) -> Completion:
    completion = submit_destructive(controller, command)
    require_success(command, completion, admin=True)
    return completion


@contextmanager
def preserving_format(controller: Controller, nsid: int) -> Iterator[FormatSetting]:
    """Yield a namespace's setting, and format it back afterwards if that has changed."""
    before = setting_of(controller, nsid)
    try:
        yield before
    finally:
        if setting_of(controller, nsid) != before:
            with controller.extended_formats():
                run_destructive(controller, management.format_nvm(nsid, before))


@contextmanager
def formatted(
    controller: Controller, nsid: int, setting: FormatSetting, erase: int = SecureErase.NONE
) -> Iterator[None]:
    """Format a namespace, with extended formats enabled. Its contents are lost.

    Raises `DeviceLacks` without Format NVM, or if the controller would refuse the change or the
    change back; see `fixes_storage_tags` and `PlacedNamespace.shares_a_handle`.
    """
    with formatting(controller, nsid) as format_as:
        format_as(setting, erase)
        yield


@contextmanager
def formatting(controller: Controller, nsid: int) -> Iterator[Callable[[FormatSetting, int], None]]:
    """As `formatted`, for one format after another: yields a function of a setting and an erase."""
    if not controller.id.oacs & Oacs.FORMAT:
        raise DeviceLacks("the controller does not support Format NVM")

    @cache
    def fixed_formats() -> set[int]:
        formats = block_formats(controller, nsid) if fixes_storage_tags(controller) else []
        return {each.index for each in formats if each.storage_tag}

    def format_as(setting: FormatSetting, erase: int) -> None:
        if setting.index != before.index:
            if fixed_formats() & {setting.index, before.index}:
                raise DeviceLacks("Format NVM cannot change to a format with storage tags, or back")
            if PlacedNamespace(controller, nsid).shares_a_handle():
                raise DeviceLacks("a namespace that shares a reclaim unit handle keeps its format")
        run_destructive(controller, management.format_nvm(nsid, setting, erase))

    with controller.extended_formats(), preserving_format(controller, nsid) as before:
        yield format_as


@contextmanager
def preserving_namespaces(controller: Controller) -> Iterator[None]:
    """Afterwards, delete whatever namespaces were created."""
    _require_management(controller)
    before = allocated_nsids(controller)
    try:
        yield
    finally:
        for nsid in allocated_nsids(controller):
            if nsid not in before:
                run_destructive(controller, management.delete_namespace(nsid))


@contextmanager
def scratch_namespace(
    controller: Controller,
    blocks: int,
    setting: FormatSetting,
    *,
    storage_tag_mask: int | None = None,
    attached: bool = True,
    csi: int = 0,
) -> Iterator[int]:
    """Yield the NSID of a new namespace, with extended formats enabled.

    The mask is all ones unless given. Raises `DeviceLacks` if the controller cannot create
    namespaces, or has no room for this one.
    """
    _require_management(controller)
    with controller.extended_formats():
        if storage_tag_mask is None:
            common = NvmNamespace(controller.identify_nvm(Cns.SET_NAMESPACE, ALL_NAMESPACES))
            storage_tag_mask = (1 << common.formats[setting.index].sts) - 1
        command = management.create_namespace(
            blocks, setting, storage_tag_mask=storage_tag_mask, csi=csi
        )
        with scratch_from(controller, command, attached=attached) as nsid:
            yield nsid


@contextmanager
def scratch_from(
    controller: Controller, command: Command, *, attached: bool = True
) -> Iterator[int]:
    """Yield the NSID of the namespace that this command creates, in any command set."""
    with preserving_namespaces(controller):
        created = submit_destructive(controller, command)
        if created.status in _NO_ROOM or lacks_a_handle(controller, created):
            raise DeviceLacks(f"no room for another namespace: {describe_status(created.status)}")
        if created.status == Status.INVALID_OPCODE:
            raise DeviceLacks("the controller advertises Namespace Management, but lacks it")
        require_success(command, created, admin=True)
        nsid = created.result & 0xFFFF_FFFF
        if attached:
            run_destructive(controller, management.attach(nsid, [controller.id.cntlid]))
        yield nsid


@contextmanager
def detached(controller: Controller, nsid: int) -> Iterator[None]:
    """Detach a namespace, and attach it again afterwards unless that has been done."""
    run_destructive(controller, management.detach(nsid, [controller.id.cntlid]))
    try:
        yield
    finally:
        if nsid not in controller.active_nsids():
            run_destructive(controller, management.attach(nsid, [controller.id.cntlid]))


def _require_management(controller: Controller) -> None:
    if not controller.id.oacs & Oacs.NAMESPACE_MANAGEMENT:
        raise DeviceLacks("the controller does not support Namespace Management")
