"""Chooses the class that drives a namespace."""

from nvmelab.device.compute import ComputeNamespace
from nvmelab.device.controller import Controller
from nvmelab.device.kv import KeyValueNamespace
from nvmelab.device.memory import MemoryNamespace
from nvmelab.device.namespace import BlockNamespace, Namespace
from nvmelab.device.placement import PlacedNamespace
from nvmelab.device.protected import ProtectedNamespace
from nvmelab.device.zoned import ProtectedZonedNamespace, ZonedNamespace
from nvmelab.errors import DeviceLacks

_KINDS = (BlockNamespace, ZonedNamespace, KeyValueNamespace, MemoryNamespace, ComputeNamespace)


def open_namespace(controller: Controller, nsid: int, seed: str = "") -> Namespace:
    """Raises `DeviceLacks` if the namespace is not active."""
    if nsid not in (active := controller.active_nsids()):
        raise DeviceLacks(f"the controller has no namespace {nsid}: the active ones are {active}")
    csi = Namespace(controller, nsid).csi
    ns = next((kind for kind in _KINDS if csi == kind.CSI), Namespace)(controller, nsid, seed)
    if isinstance(ns, BlockNamespace) and ns.layout.protection:
        zoned = isinstance(ns, ZonedNamespace)
        return (ProtectedZonedNamespace if zoned else ProtectedNamespace)(controller, nsid, seed)
    if type(ns) is BlockNamespace and controller.id.fdp:
        return PlacedNamespace(controller, nsid, seed)
    return ns
