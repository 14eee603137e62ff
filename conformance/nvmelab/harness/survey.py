"""Asks a drive what it is and has, for the head of the report. It only reads."""

from contextlib import suppress

from nvmelab.device import BlockNamespace, Controller, Namespace
from nvmelab.device.kinds import open_namespace
from nvmelab.device.kv import KeyValueNamespace
from nvmelab.device.memory import MemoryNamespace
from nvmelab.errors import Unsupported
from nvmelab.harness.areas import AREAS
from nvmelab.report.results import DriveFacts, NamespaceFacts
from nvmelab.wire.identify import Csi

_MOST_NAMESPACES = 64
_WRONG_ANSWERS = (AssertionError, OSError, Unsupported, ValueError, LookupError)
"""A drive that answers wrongly is described in part. To judge it is the tests' job."""
_COMMAND_SETS: dict[int, str] = {
    Csi.NVM: "NVM",
    Csi.ZONED: "Zoned",
    Csi.KEY_VALUE: "Key Value",
    Csi.MEMORY: "Memory",
    Csi.COMPUTE: "Compute",
}


def survey(controller: Controller, identity: dict[str, str]) -> DriveFacts:
    facts = DriveFacts(identity=identity, capacity=0, namespaces=[], formats=[], lacks={})
    with suppress(*_WRONG_ANSWERS):
        for nsid in controller.active_nsids()[:_MOST_NAMESPACES]:
            with suppress(*_WRONG_ANSWERS):
                ns = open_namespace(controller, nsid)
                facts["namespaces"].append(_describe(ns))
                facts["formats"] = list(dict.fromkeys([*facts["formats"], *_formats(ns)]))
    in_namespaces = sum(ns["bytes"] or 0 for ns in facts["namespaces"])
    facts["capacity"] = controller.id.tnvmcap or in_namespaces
    for folder, area in AREAS.items():
        with suppress(*_WRONG_ANSWERS):
            if reason := area.subject.unmet(controller):
                facts["lacks"][folder] = reason
    return facts


def _describe(ns: Namespace) -> NamespaceFacts:
    size, text = None, ""
    if isinstance(ns, BlockNamespace):
        size, text = ns.blocks * ns.block_size, _format(ns.block_size, ns.layout.metadata_size)
        if protection := ns.layout.protection:
            text += f", type {protection.type} protection"
    elif isinstance(ns, KeyValueNamespace | MemoryNamespace):
        size = ns.id.nsze
    name = _COMMAND_SETS.get(ns.csi, f"command set {ns.csi:02X}h")
    return NamespaceFacts(nsid=ns.nsid, command_set=name, bytes=size, format=text)


def _formats(ns: Namespace) -> list[str]:
    entries = ns.id.formats if isinstance(ns, BlockNamespace) else []
    return [_format(1 << entry.lbads, entry.ms) for entry in entries if entry.lbads]


def _format(block_size: int, metadata: int) -> str:
    return f"{block_size}+{metadata} B" if metadata else f"{block_size} B"
