"""A controller's device nodes. Their names do not follow NSIDs, so sysfs is asked."""

import os
import re
import struct
import weakref
from dataclasses import dataclass
from pathlib import PurePosixPath

from nvmelab import limits
from nvmelab.agent import uapi
from nvmelab.agent.batch import PAGE, Batch, Buffer
from nvmelab.agent.client import Agent
from nvmelab.command import Command
from nvmelab.errors import LabError, Unsupported

CONTROLLER = "nvme0"
RESCAN_SECONDS = 15
_ATTRIBUTES = "nsid,hidden,integrity/format,queue/max_hw_sectors_kb,queue/max_segments"
_SMALLEST_LIMIT = 128 * 1024
"""The PCI driver's limit behind an IOMMU."""
_IDENTIFY, _ACTIVE_NAMESPACES = 0x06, 0x02


@dataclass(frozen=True)
class Namespace:
    generic: str
    """The path of its character node."""
    block: str | None
    """The path of its block node, unless Linux hides it."""
    separate_metadata: bool
    max_transfer: int | None
    """For a buffer that starts on a page boundary. Unknown without a block node."""


class Nodes:
    """Finds and opens the nodes. It remembers them until a rescan or the next program."""

    def __init__(self, agent: Agent, name: str = CONTROLLER, node: str | None = None) -> None:
        self.name = name
        """Linux's name for the controller."""
        self.controller = node or f"/dev/{name}"
        self._agent = agent
        self._namespaces: dict[int, Namespace] | None = None
        self._programs_run = agent.programs_run
        self._rescan_due = False

    @classmethod
    def of(cls, agent: Agent, name: str = CONTROLLER, node: str | None = None) -> "Nodes":
        """The one instance that all users of this agent share. The first says which controller."""
        if (nodes := _instances.get(id(agent))) is None:
            nodes = _instances[id(agent)] = cls(agent, name, node)
        return nodes

    def state(self) -> str | None:
        """The driver's state for the controller, such as "live". None if it has no controller."""
        path = f"/sys/class/nvme/{self.name}/state"
        return self._agent.read_files(path).get(path)

    def namespaces(self) -> dict[int, Namespace]:
        """By NSID."""
        if self._rescan_due:
            self.rescan()
        if self._namespaces is None or self._programs_run != self._agent.programs_run:
            self._programs_run = self._agent.programs_run
            self._namespaces = self._survey()
        return self._namespaces

    def namespace(self, nsid: int) -> Namespace:
        if nsid not in (namespaces := self.namespaces()):
            raise Unsupported(f"Linux has no device node for namespace {nsid:#x}")
        return namespaces[nsid]

    def max_transfer(self) -> int:
        sizes = (namespace.max_transfer for namespace in self.namespaces().values())
        return min(filter(None, sizes), default=_SMALLEST_LIMIT)

    def expect_change(self) -> None:
        """Note that namespaces or their formats have changed. The next look-up rescans."""
        self._rescan_due = True

    def rescan(self) -> None:
        """Have Linux scan the controller again, and wait until it has."""
        self._rescan_due = False
        self._namespaces = None
        with self._agent.opened(self.controller, os.O_RDONLY) as controller:
            self._agent.ioctl(controller, uapi.NVME_IOCTL_RESCAN)
            active = self._active_namespaces(controller)
        # The ioctl only queues the scan, and nothing announces its end.
        deadline = limits.Deadline(max(RESCAN_SECONDS, limits.current.answer))
        while self._driver_is_working() or not self._has_just(active):
            if deadline.passed():
                raise LabError(
                    f"Linux has nodes for namespaces {sorted(self._survey())} after a rescan, "
                    f"but the controller lists {sorted(active)}"
                )

    def _has_just(self, active: set[int]) -> bool:
        """A multipath head may also be that of a namespace which only other controllers have."""
        present = self._survey().keys()
        if not (extra := present - active):
            return present == active
        paths = self._agent.read_files(f"/sys/class/nvme-subsystem/*/{self.name}/state")
        subsystem = "".join(str(PurePosixPath(path).parents[1]) for path in paths)
        nsids = self._agent.read_files(f"{subsystem}/nvme*/nvme*c*n*/nsid")
        own = {int(nsid) for path, nsid in nsids.items() if f"/{self.name}/" in path}
        return active <= present and extra <= set(map(int, nsids.values())) - own

    def _driver_is_working(self) -> bool:
        """A kernel worker's name ends with "+QUEUE" while it runs an item of that queue."""
        names = self._agent.read_files("/proc/[0-9]*/comm").values()
        return any(name.endswith("+nvme-wq") for name in names)

    def _active_namespaces(self, controller: int) -> set[int]:
        batch = Batch(self._agent)
        listing = batch.buffer_filled(PAGE, 0)
        command = Command(_IDENTIFY, cdw10=_ACTIVE_NAMESPACES)
        argument = batch.buffer_of(uapi.passthru_command(command, listing, Buffer()))
        call = batch.ioctl(controller, uapi.NVME_IOCTL_ADMIN64_CMD, argument)
        loaded = batch.load(listing)
        replies = batch.run()
        if status := replies[call].checked().result:
            raise LabError(f"the controller will not list its namespaces: status {status:#x}")
        return {nsid for (nsid,) in struct.iter_unpack("<I", replies[loaded].data) if nsid}

    def _survey(self) -> dict[int, Namespace]:
        # With multipath, disks belong to the subsystem. Otherwise they belong to the controller.
        parents = [f"/sys/class/nvme/{self.name}"]
        for path in self._agent.read_files(f"/sys/class/nvme-subsystem/*/{self.name}/state"):
            parents.append(str(PurePosixPath(path).parents[1]))
        disks: dict[str, dict[str, str]] = {}
        pattern = "{" + ",".join(f"{parent}/nvme*n*/{{{_ATTRIBUTES}}}" for parent in parents) + "}"
        for path, text in self._agent.read_files(pattern).items():
            if match := re.search(r"/nvme(\d+n\d+)/(.+)", path):
                disks.setdefault(match[1], {})[match[2]] = text
        complete = len(_ATTRIBUTES.split(","))
        return {
            int(attributes["nsid"]): _namespace(suffix, attributes)
            for suffix, attributes in disks.items()
            if len(attributes) == complete
        }


def _namespace(suffix: str, attributes: dict[str, str]) -> Namespace:
    if attributes["hidden"] == "1":
        return Namespace(f"/dev/ng{suffix}", None, False, None)
    limit = min(
        int(attributes["queue/max_hw_sectors_kb"]) * 1024,
        int(attributes["queue/max_segments"]) * PAGE,
    )
    separate_metadata = attributes["integrity/format"] != "none"
    return Namespace(f"/dev/ng{suffix}", f"/dev/nvme{suffix}", separate_metadata, limit)


_instances: weakref.WeakValueDictionary[int, Nodes] = weakref.WeakValueDictionary()
