"""Sole use of a drive's namespaces, for as long as it may be written."""

import errno
import os
import re
import time
from pathlib import PurePosixPath

from nvmelab.agent.client import Agent
from nvmelab.errors import LabError
from nvmelab.limits import Deadline
from nvmelab.safety import users

SETTLE_SECONDS = 2
"""udev opens a node for a moment when it appears, and after it was written."""
_POLL_SECONDS = 0.1


class Claim:
    """Holds every node of a controller's subsystem open, the block nodes with O_EXCL.

    Linux grants O_EXCL only if neither the disk nor a partition is mounted, swapped to or part of
    another device, in any container, and then refuses all of those. The whole subsystem is held
    since Format and Sanitize reach the namespaces of its other controllers too.
    """

    def __init__(self, agent: Agent, controller: str) -> None:
        self._agent = agent
        self._patience = SETTLE_SECONDS
        self._held: dict[tuple[str, str], int] = {}
        """Descriptors by node and device."""
        own = f"/sys/class/nvme/{controller}"
        self._parents = [own]
        for link in agent.read_links(f"/sys/class/nvme-subsystem/*/{controller}"):
            subsystem = PurePosixPath(link).parent
            siblings = agent.read_links(f"{subsystem}/nvme*")
            self._parents += [str(subsystem), *siblings]

    def renew(self) -> None:
        """Take the nodes that are new, and drop those that have gone. Raises `LabError`."""
        nodes = self._nodes()
        for gone in self._held.keys() - nodes:
            self._agent.close(self._held.pop(gone))
        if not (new := sorted(nodes - self._held.keys())):
            return
        deadline = Deadline(self._patience)
        while use := self._take(new):
            if deadline.passed():
                raise LabError(f"the drive may not be written while it is in use: {use}")
            time.sleep(_POLL_SECONDS)
        # Later nodes come of a test's own change, and udev may be slow to let go of them.
        self._patience = 15 * SETTLE_SECONDS

    def _nodes(self) -> set[tuple[str, str]]:
        """Block nodes that Linux hides, such as each path's of a multipath head, have no `dev`."""
        pattern = "{" + ",".join(f"{parent}/{{nvme,ng}}*n*/dev" for parent in self._parents) + "}"
        nodes = set()
        for path, number in self._agent.read_files(pattern).items():
            name = PurePosixPath(path).parent.name
            if found := re.fullmatch(r"(nvme|ng)\d+n\d+", name):
                nodes.add((f"/dev/{name}", f"{'char' if found[1] == 'ng' else 'block'}/{number}"))
        return nodes

    def _take(self, nodes: list[tuple[str, str]]) -> str | None:
        """What is in the way, if anything is."""
        wanted = [each for each in nodes if each not in self._held]
        devices = self._with_partitions(wanted)
        if use := users.sharing(self._agent, devices | self._controllers()):
            return use
        for node, device in wanted:
            try:
                descriptor = self._agent.open(node, os.O_RDONLY | os.O_EXCL)
            except OSError as error:
                if error.errno == errno.EBUSY:
                    return users.excluding(self._agent, self._with_partitions([(node, device)]))
                return f"{node} cannot be checked ({error.strerror})"
            if self._agent.device_of(descriptor) != device:
                self._agent.close(descriptor)
                raise LabError(f"{node} is not the device that Linux calls so: make the node anew")
            self._held[node, device] = descriptor
        return None

    def _with_partitions(self, nodes: list[tuple[str, str]]) -> users.Devices:
        devices = {device: node for node, device in nodes}
        for device in list(devices):
            for path, number in self._agent.read_files(f"/sys/dev/{device}/nvme*p*/dev").items():
                devices[f"block/{number}"] = f"/dev/{PurePosixPath(path).parent.name}"
        return devices

    def _controllers(self) -> users.Devices:
        numbers = self._agent.read_files("{" + ",".join(f"{p}/dev" for p in self._parents) + "}")
        return {f"char/{n}": f"/dev/{PurePosixPath(p).parent.name}" for p, n in numbers.items()}
