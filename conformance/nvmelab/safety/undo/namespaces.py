"""Which namespaces there are, their formats and attachments, and FDP's configuration.

An entry's notes are the NSIDs of the drive's own namespaces for which a deletion was sent,
and the `note_of` each creation and format.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import astuple
from typing import Any, TypedDict

from nvmelab.command import Command
from nvmelab.device import Controller
from nvmelab.device.kv import KeyValueNamespace
from nvmelab.device.management import (
    allocated_nsids,
    run_destructive,
    setting_of,
    submit_destructive,
)
from nvmelab.device.placement import EnduranceGroup, PlacedNamespace
from nvmelab.errors import Unsupported
from nvmelab.safety.journal import Entry
from nvmelab.wire import admin, kv, management
from nvmelab.wire.admin import ALL_NAMESPACES, AdminOpcode
from nvmelab.wire.fdp import Usage
from nvmelab.wire.features import Fid, WriteProtection
from nvmelab.wire.identify import Cns, Csi, IdentifyNamespace, Oacs, identifier_list
from nvmelab.wire.management import FormatSetting

_CREATED = "create"


class Shape(TypedDict):
    """An active namespace. A kind that no host formats has only its command set."""

    csi: int
    format: list[Any] | None
    """The fields of `FormatSetting`."""
    size: int
    creation: dict[str, Any]
    """What else `create_namespace` takes."""


class Namespace(TypedDict):
    controllers: list[int]
    shape: Shape | None
    """None unless it is attached to this controller."""


class Layout(TypedDict):
    namespaces: dict[str, Namespace]
    fdp: dict[str, int]
    """The feature's value for each endurance group."""


def read(controller: Controller) -> Layout:
    active = controller.active_nsids()
    return Layout(
        namespaces={
            str(nsid): Namespace(
                controllers=_controllers(controller, nsid),
                shape=_shape(controller, nsid) if nsid in active else None,
            )
            for nsid in _allocated(controller)
        },
        fdp=_fdp_modes(controller),
    )


def protected_nsids(layout: Layout) -> set[int]:
    """Those whose blocks have protection information."""
    shapes = {int(nsid): each["shape"] for nsid, each in layout["namespaces"].items()}
    formats = {nsid: shape["format"] for nsid, shape in shapes.items() if shape}
    return {nsid for nsid, each in formats.items() if each and FormatSetting(*each).protection}


def note_of(command: Command) -> str | None:
    """What lets a later run recognise the work of an admin command."""
    if command.opcode == AdminOpcode.FORMAT_NVM:
        return _formatted(command.nsid, command.cdw10 >> 8 & 0x30 | command.cdw10 & 0xF)
    if command.opcode == AdminOpcode.NAMESPACE_MANAGEMENT and not command.cdw10 & 0xF:
        return f"{_CREATED} {int.from_bytes(command.data[:8], 'little')}"
    return None


def _formatted(nsid: int, index: int) -> str:
    return f"format {nsid} {index}"


def _first_foreign(controller: Controller, entry: Entry, now: Layout) -> str | None:
    """The NSID of a namespace that neither was there so, nor was made so by the entry's run."""
    notes, before = entry["notes"], entry["before"]["namespaces"]
    for nsid, namespace in now["namespaces"].items():
        shape, was = namespace["shape"], before.get(nsid)
        if was and not (shape and was["shape"] and _contents(shape) != _contents(was["shape"])):
            continue
        if shape and shape["format"]:
            size, index = shape["size"], FormatSetting(*shape["format"]).index
        else:
            described = IdentifyNamespace(controller.identify(Cns.ALLOCATED_NAMESPACE, int(nsid)))
            size, index = described.nsze, described.format_index
        formats = [_formatted(each, index) for each in (int(nsid), ALL_NAMESPACES)]
        # That structure gives no size for a key-value namespace.
        creation = f"{_CREATED} {size}" if size else _CREATED
        made = any(f"{note} ".startswith(f"{creation} ") for note in notes)
        if not (
            any(note in notes for note in formats) or (made and (not was or int(nsid) in notes))
        ):
            return nsid
    return None


def _contents(shape: Shape) -> tuple[object, ...]:
    return shape["csi"], shape["format"], shape["size"]


def restore(controller: Controller, entry: Entry) -> Iterator[str]:
    before: Layout = entry["before"]
    if (now := read(controller)) == before:
        return
    with controller.extended_formats():
        if entry.get("inherited") and (foreign := _first_foreign(controller, entry, now)):
            yield (
                f"an earlier run was cut short while it changed the namespaces, and namespace "
                f"{foreign} is not as it could have left it, so none was touched: check them"
            )
            return
        # A namespace under a deleted NSID may be a test's own, and FDP changes only without any.
        suspects = [str(nsid) for nsid in entry["notes"] if isinstance(nsid, int)]
        if now["fdp"] == before["fdp"] and all(
            now["namespaces"].get(nsid) == before["namespaces"][nsid] for nsid in suspects
        ):
            suspects = []
        for nsid in now["namespaces"]:
            if nsid in suspects or nsid not in before["namespaces"]:
                _delete(controller, int(nsid))
        for group, mode in before["fdp"].items():
            if now["fdp"].get(group) != mode:
                EnduranceGroup(controller, int(group)).set_mode(mode)
        for nsid, wanted in before["namespaces"].items():
            yield from _restore_one(controller, int(nsid), wanted)


def _restore_one(controller: Controller, nsid: int, wanted: Namespace) -> Iterator[str]:
    shape = wanted["shape"]
    if nsid not in _allocated(controller):
        if not shape or not (command := _creation(shape)):
            yield f"namespace {nsid} was deleted, and the suite cannot make one of its kind"
            return
        if (made := run_destructive(controller, command).result & 0xFFFF_FFFF) != nsid:
            yield f"namespace {nsid} was deleted, and the drive made it again as namespace {made}"
            nsid = made
    attached = _controllers(controller, nsid)
    if missing := [each for each in wanted["controllers"] if each not in attached]:
        run_destructive(controller, management.attach(nsid, missing))
    if extra := [each for each in attached if each not in wanted["controllers"]]:
        run_destructive(controller, management.detach(nsid, extra))
    if shape and shape["format"] and _shape(controller, nsid)["format"] != shape["format"]:
        run_destructive(controller, management.format_nvm(nsid, FormatSetting(*shape["format"])))


def _delete(controller: Controller, nsid: int) -> None:
    if submit_destructive(controller, management.delete_namespace(nsid)).status:
        # A write-protected namespace cannot be deleted, and only an attached one can be released.
        submit_destructive(controller, management.attach(nsid, [controller.id.cntlid]))
        controller.submit(admin.set_write_protection(nsid, WriteProtection.NONE))
        run_destructive(controller, management.delete_namespace(nsid))


def _creation(shape: Shape) -> Command | None:
    if not shape["format"]:
        return None
    setting = FormatSetting(*shape["format"])
    if shape["csi"] == Csi.KEY_VALUE:
        return kv.create_namespace(shape["size"], setting.index)
    return management.create_namespace(
        shape["size"], setting, csi=shape["csi"], **shape["creation"]
    )


def _allocated(controller: Controller) -> list[int]:
    listed: list[int] = []
    if controller.id.oacs & Oacs.NAMESPACE_MANAGEMENT:
        with suppress(AssertionError):
            listed = allocated_nsids(controller)
    return sorted({*listed, *controller.active_nsids()})


def _controllers(controller: Controller, nsid: int) -> list[int]:
    if controller.id.oacs & Oacs.NAMESPACE_MANAGEMENT:
        with suppress(AssertionError):
            return identifier_list(controller.identify(Cns.ATTACHED_CONTROLLERS, nsid))
    return [controller.id.cntlid] if nsid in controller.active_nsids() else []


def _shape(controller: Controller, nsid: int) -> Shape:
    shape = Shape(csi=int(controller.csi(nsid)), format=None, size=0, creation={})
    if shape["csi"] == Csi.KEY_VALUE:
        pairs = KeyValueNamespace(controller, nsid).id
        shape["format"], shape["size"] = (
            list(astuple(FormatSetting(pairs.format_index))),
            pairs.nsze,
        )
    elif shape["csi"] in (Csi.NVM, Csi.ZONED):
        shape["format"] = list(astuple(setting_of(controller, nsid)))
        ns = PlacedNamespace(controller, nsid)
        shape["size"] = ns.blocks
        shape["creation"] = _block_creation(ns, ns.id)
    return shape


def _block_creation(ns: PlacedNamespace, id: IdentifyNamespace) -> dict[str, Any]:
    creation: dict[str, Any] = {
        "capacity": id.ncap,
        "shared": bool(id.shared),
        "endurance_group": id.endgid,
        "ana_group": id.anagrpid,
    }
    # A drive that answers these wrongly can still have its formats put back.
    with suppress(AssertionError, Unsupported, LookupError):
        creation["storage_tag_mask"] = ns.nvm_id.lbstm
        placing = ns.controller.id.fdp and ns.group.mode().enabled
        if placing and ns.group.usage()[ns.handles[0]] == Usage.HOST_SPECIFIED:
            creation["handles"] = ns.handles
    return creation


def _fdp_modes(controller: Controller) -> dict[str, int]:
    groups = range(1, controller.id.endgidmax + 1) if controller.id.fdp else ()
    answers = {group: controller.submit(admin.get_features(Fid.FDP, group)) for group in groups}
    return {str(group): a.result & 0xFFFF_FFFF for group, a in answers.items() if not a.status}
