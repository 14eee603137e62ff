"""What hosts hold of each block namespace: reservations, directives and stream resources."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TypeVar

from nvmelab.device import BlockNamespace, Controller
from nvmelab.device.directives import StreamedNamespace
from nvmelab.device.reservations import ReservableNamespace
from nvmelab.safety.journal import Entry
from nvmelab.wire.directives import Directive
from nvmelab.wire.identify import Csi, Oacs, Oncs
from nvmelab.wire.reservations import Persistence

_Kind = TypeVar("_Kind", bound=BlockNamespace)


def read_reservations(controller: Controller) -> dict[str, Any]:
    found = {}
    if controller.id.oncs & Oncs.RESERVATIONS:
        for ns in _block_namespaces(controller, ReservableNamespace):
            with suppress(AssertionError):
                if ns.id.rescap:
                    found[str(ns.nsid)] = _reservation(ns)
    return found


def restore_reservations(controller: Controller, entry: Entry) -> Iterator[str]:
    for nsid, before in entry["before"].items():
        ns = ReservableNamespace(controller, int(nsid))
        if _reservation(ns) == before:
            continue
        ns.vacate(Persistence.ON if before["persists"] else Persistence.OFF)
        if before["keys"]:
            yield f"namespace {nsid} has lost its registrations, which only their hosts can renew"


def read_directives(controller: Controller) -> dict[str, Any]:
    found = {}
    if controller.id.oacs & Oacs.DIRECTIVES:
        for ns in _block_namespaces(controller, StreamedNamespace):
            with suppress(AssertionError):
                found[str(ns.nsid)] = _directives(ns)
    return found


def restore_directives(controller: Controller, entry: Entry) -> None:
    for nsid, before in entry["before"].items():
        ns = StreamedNamespace(controller, int(nsid))
        if _directives(ns) == before:
            continue
        for directive in (Directive.STREAMS, Directive.PLACEMENT):
            ns.switch(directive, directive in before["enabled"])
        if _directives(ns)["streams"] != before["streams"]:
            ns.release_resources()
            if before["streams"]:
                ns.allocate(before["streams"])


def _block_namespaces(controller: Controller, kind: type[_Kind]) -> list[_Kind]:
    active = (kind(controller, nsid) for nsid in controller.active_nsids())
    return [ns for ns in active if ns.csi in (Csi.NVM, Csi.ZONED)]


def _reservation(ns: ReservableNamespace) -> dict[str, Any]:
    standing = ns.standing()
    return {"kind": standing.kind, "keys": sorted(standing.keys), "persists": ns.persists()}


def _directives(ns: StreamedNamespace) -> dict[str, Any]:
    enabled = sorted(ns.directives().enabled)
    streams = ns.parameters().nsa if Directive.STREAMS in enabled else 0
    return {"enabled": enabled, "streams": streams}
