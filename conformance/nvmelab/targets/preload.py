"""The emulator with no guest: the agent runs under `nvmelab preload`."""

import os
import socket
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from nvmelab import native
from nvmelab.agent.channel import Channel
from nvmelab.agent.client import Agent
from nvmelab.agent.nodes import Nodes
from nvmelab.bench import agent_binary
from nvmelab.bench.emulator import Emulator
from nvmelab.bench.process import Process
from nvmelab.errors import LabError, TargetLost
from nvmelab.targets.base import Target
from nvmelab.targets.emulator import firmware_image, profile_of
from nvmelab.targets.host import START_SECONDS


class PreloadedNodes(Nodes):
    """They follow the drive at once, so there is no scan to ask for and await."""

    def rescan(self) -> None:
        self._rescan_due, self._namespaces = False, None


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
