"""A drive of this machine."""

import shutil
import socket
from collections.abc import Sequence

from nvmelab.bench import agent_binary
from nvmelab.bench.process import Process
from nvmelab.errors import LabError
from nvmelab.safety.permit import Permit
from nvmelab.targets.host import HostTarget


class DeviceTarget(HostTarget):
    def __init__(self, node: str, permit: Permit, become: Sequence[str] = ()) -> None:
        if not node.startswith("/"):
            raise LabError("the target device needs a controller's node, as in device:/dev/nvme0")
        super().__init__(f"device:{node}", node, permit, become)

    def start_agent(self, channel: socket.socket) -> Process:
        if self.become and not shutil.which(self.become[0]):
            raise LabError(f"there is no program {self.become[0]!r}: correct --become")
        return Process("the agent", [*self.become, agent_binary.for_host()], channel=channel)
