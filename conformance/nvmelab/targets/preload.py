"""The emulator with no guest: the agent runs under `nvmelab preload`."""

import os
import socket
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from nvmelab import native
from nvmelab.agent.channel import Channel
from nvmelab.agent.client import Agent
from nvmelab.agent.nodes import Namespace, Nodes
from nvmelab.bench import agent_binary
from nvmelab.bench.emulator import Emulator
from nvmelab.bench.process import Process
from nvmelab.device import Controller
from nvmelab.errors import LabError, TargetLost
from nvmelab.paths.ioctl import IoctlPath
from nvmelab.targets.base import Target
from nvmelab.targets.emulator import firmware_image, profile_of
from nvmelab.targets.host import START_SECONDS
from nvmelab.wire.identify import Cns, Csi, IdentifyNamespace

_PAGE = 4096


class PreloadedNodes(Nodes):
    """They are named by NSID, and follow the drive at once. With no sysfs, the drive is asked."""

    def rescan(self) -> None:
        self._rescan_due, self._namespaces = False, None

    def _survey(self) -> dict[int, Namespace]:
        controller = Controller(IoctlPath(self._agent))
        largest = _PAGE << controller.id.mdts
        found = {}
        for nsid in controller.active_nsids():
            separate_metadata = False
            if controller.csi(nsid) in (Csi.NVM, Csi.ZONED):
                facts = IdentifyNamespace(controller.identify(Cns.NAMESPACE, nsid))
                separate_metadata = (
                    bool(facts.formats[facts.format_index].ms) and not facts.extended
                )
            found[nsid] = Namespace(f"/dev/ng0n{nsid}", None, separate_metadata, largest)
        return found


@dataclass(frozen=True)
class PreloadedDevice:
    server: Emulator
    agent: Agent
    nodes: Nodes
    process: Process


@dataclass
class PreloadTarget(Target):
    profile: str = "nvm"
    settings: Sequence[str] = ()

    name = "preload"
    has_control = True
    in_guest = False
    variables = ()
    no_direct = "that path needs no preloading (use --target emulator)"
    no_block = "Linux's block layer has no part in it"
    no_kernel = "a preloaded program has no kernel driver to test"

    def options(self) -> dict[str, str | list[str]]:
        return {"profile": self.profile, "set": list(self.settings)}

    def for_drive(self, name: str) -> Target:
        return PreloadTarget(profile_of(name))

    def firmware_image(self, revision: bytes, size: int) -> bytes:
        return firmware_image(revision, size)

    def prepare(self) -> None:
        Emulator(self.profile, self.settings).close()
        agent_binary.for_preload()

    def for_agent(self, resources: ExitStack) -> PreloadedDevice:
        """Start an emulator, and the agent as its client."""
        emulator = resources.enter_context(Emulator(self.profile, self.settings))
        argv = [native.executable(), "preload", f"--socket={emulator.socket}", "--"]
        environment = os.environ | native.preload_environment()
        ours, theirs = socket.socketpair()
        with theirs, ExitStack() as unless_started:
            unless_started.enter_context(ours)
            process = Process(
                "the agent", [*argv, agent_binary.for_preload()], environment, channel=theirs
            )
            resources.enter_context(process)
            resources.push(unless_started.pop_all())
        try:
            agent = Agent(Channel(ours.fileno(), ours.fileno(), process), START_SECONDS)
        except TargetLost as error:
            process.wait(1)
            raise LabError("cannot start the agent under preload", process.logs()) from error
        return PreloadedDevice(emulator, agent, PreloadedNodes.of(agent), process)
