"""A real machine with the agent running on it, and one of its drives."""

import contextlib
import errno
import os
import re
import shlex
import socket
import time
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import PurePosixPath

from nvmelab.agent.channel import Channel
from nvmelab.agent.client import Agent, KernelLog, KernelMessage
from nvmelab.agent.nodes import Nodes
from nvmelab.bench import agent_binary
from nvmelab.bench.process import Process
from nvmelab.device import Controller
from nvmelab.errors import LabError, TargetLost
from nvmelab.paths.base import Path
from nvmelab.paths.kernel import open_path, require_io_uring
from nvmelab.safety.claim import Claim
from nvmelab.safety.guard import Guard
from nvmelab.safety.guarded import Formats, Guarded
from nvmelab.safety.permit import Permit
from nvmelab.targets.base import GuardedTarget

START_SECONDS = 120
_PREDECESSOR_SECONDS = 3600
_POLL_SECONDS = 0.1
_CAP_SYS_ADMIN = 1 << 21


class HostTarget(GuardedTarget):
    """A controller that some machine's own Linux drives. `become` starts the agent as root."""

    in_guest = False
    variables = ("NVMELAB_SSH", "NVMELAB_AGENT")
    no_direct = "Linux's driver owns the controller"

    def __init__(self, name: str, node: str, permit: Permit, become: Sequence[str] = ()) -> None:
        self.name, self.node, self.become = name, node, become
        self.guard = Guard(permit, name)
        self._agent_process: str | None = None

    def rerun_options(self) -> dict[str, str | list[str]]:
        become = {"become": shlex.join(self.become)} if self.become else {}
        return super().rerun_options() | become

    def prepare(self) -> None:
        agent_binary.for_host()

    def for_host(self, resources: ExitStack) -> "Host":
        """Start the agent, find the drive, and claim it if it may be written."""
        host = self._connect(resources)
        self.guard.attach(Controller(host.path("ioctl")))
        return host

    def _undo_anew(self) -> None:
        with ExitStack() as resources:
            self.guard.finish(Controller(self._connect(resources).path("ioctl")))

    def _connect(self, resources: ExitStack) -> "Host":
        ours, theirs = socket.socketpair()
        resources.enter_context(ours)
        with theirs:
            process = resources.enter_context(self.start_agent(theirs))
        # The agent ends when its input does, even if it is beyond the reach of our signals.
        resources.callback(process.wait, 1)
        resources.callback(ours.close)
        try:
            self.deliver_agent(ours)
            agent = Agent(Channel(ours.fileno(), ours.fileno(), process), START_SECONDS)
        except (TargetLost, OSError) as error:
            process.wait(1)
            said = process.log().strip().splitlines() or [str(error)]
            message = f"cannot start the agent for {self.name}: {said[-1].strip()}"
            raise LabError(message + self.advice(process), process.logs()) from error
        if self.guard.permit.serial is not None:
            self._await_predecessor(agent)
        return Host(self, agent)

    def _await_predecessor(self, agent: Agent) -> None:
        """An agent that was given up in a long command holds the drive until that has ended."""
        own = "".join(agent.read_links("/proc/self").values())
        deadline = time.monotonic() + _PREDECESSOR_SECONDS
        while self._agent_process not in (None, own) and time.monotonic() < deadline:
            files = agent.read_links(f"/proc/{self._agent_process}/fd/*").values()
            if not any(file.startswith("/dev/n") and file != os.devnull for file in files):
                break
            time.sleep(_POLL_SECONDS)
        self._agent_process = own

    @abstractmethod
    def start_agent(self, channel: socket.socket) -> Process:
        """A process whose input and output are, or will be, the agent's."""

    def deliver_agent(self, channel: socket.socket) -> None:
        """Whatever has to be said before the agent speaks."""

    def advice(self, process: Process) -> str:
        """To end the message about an agent that did not start."""
        return ""


class Host:
    """Commands reach the drive by `path`. Whoever uses `agent` instead first asks the guard."""

    def __init__(self, target: HostTarget, agent: Agent) -> None:
        self.agent = agent
        self._target = target
        self._formats: Formats = {}
        self.nodes = Nodes.of(agent, self._find_controller(), target.node)
        if (state := self.nodes.state()) != "live":
            raise LabError(f"the controller {target.name} is not live: its state is {state!r}")
        self._kernel_log: KernelLog | None = None
        # A container may have no log.
        with contextlib.suppress(OSError):
            self._kernel_log = KernelLog(agent)
        self.kernel_messages()
        target.guard.identify(Controller(self.path("ioctl")))
        if target.guard.permit.serial is not None:
            self._claim = Claim(agent, self.nodes.name)
            self._claim.renew()
            target.guard.claim = self._renew_claim

    def path(self, name: str) -> Path:
        """The path "ioctl", "uring" or "block". Raises `Unsupported` if Linux lacks it."""
        require_io_uring(name, self.agent)
        return Guarded(open_path(name, self.agent), self._target.guard, self._formats)

    def _renew_claim(self) -> None:
        self.nodes.namespaces()  # Finishes any rescan that is due.
        self._claim.renew()

    def kernel_messages(self) -> list[KernelMessage]:
        """What the kernel has logged since the last call."""
        return self._kernel_log.read() if self._kernel_log else []

    def _find_controller(self) -> str:
        """Linux's name for it. A link or a container may give its node another."""
        node, title = self._target.node, self._target.name
        try:
            # O_PATH opens no device, and some act when they are opened.
            with self.agent.opened(node, os.O_PATH) as descriptor:
                device = self.agent.device_of(descriptor)
        except OSError as error:
            found = self.agent.read_links("/sys/class/nvme/nvme*")
            others = ", ".join(f"/dev/{PurePosixPath(path).name}" for path in found) or "none"
            if error.errno == errno.EACCES:
                self._require_root()
            raise LabError(
                f"cannot open {title} ({error.strerror}); that machine's controllers: {others}"
            ) from error
        place = "".join(self.agent.read_links(f"/sys/dev/{device}").values())
        if not (name := re.search(r"/(nvme\d+)$", place)):
            raise LabError(
                f"{title} is not an NVMe controller: name one such as /dev/nvme0, "
                "without a namespace's n1"
            )
        self._require_root()
        return name[1]

    def _require_root(self) -> None:
        status = "".join(self.agent.read_files("/proc/self/status").values())
        found = re.search(r"^CapEff:\s*(\w+)", status, re.MULTILINE)
        if not (found and int(found[1], 16) & _CAP_SYS_ADMIN):
            raise LabError(
                f"no permission to send commands to {self._target.name}: "
                "be root there, or add --become 'sudo -n'"
            )
