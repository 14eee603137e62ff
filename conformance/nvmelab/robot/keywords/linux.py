"""What Linux does: who may send a command through a node, and how it completes."""

import os
from typing import Literal

from nvmelab.agent.outcome import outcome
from nvmelab.agent.passthrough import OpenNode, Request
from nvmelab.agent.process import Process, Syscall
from nvmelab.agent.ring import Ring, Setup
from nvmelab.bench import version
from nvmelab.bench.by_version import ByVersion, running_version
from nvmelab.bench.guest import RUN_SECONDS
from nvmelab.bench.trace import CommandTrace, assert_interrupted, assert_polled
from nvmelab.command import Command
from nvmelab.device import BlockNamespace
from nvmelab.errors import Unsupported
from nvmelab.robot.keywords.base import keyword
from nvmelab.robot.keywords.blocks import Blocks
from nvmelab.wire import admin, describe
from nvmelab.wire.identify import Cns
from nvmelab.wire.logs import Lid

Node = Literal["controller", "character", "block"]
Access = Literal["read only", "read write"]
Interface = Literal["ioctl", "io_uring", "polled io_uring"]
_SUCCESS = "success"
_ORDINARY_USER = 1000


def _require(found: str, expect: str) -> None:
    if found.upper() != "_".join(expect.upper().split()):
        raise AssertionError(f"expected {expect.upper()}, got {found.upper()}")


class Linux(Blocks):
    @keyword
    def run_in_guest(self, command: str, timeout: float = RUN_SECONDS) -> str:
        """Runs a line of bash as root, and returns its output. Fails unless its status is 0.

        This and the other keywords of Linux need the tag ``needs:guest``.
        """
        return self._case.guest.output(command, timeout).removesuffix("\n")

    @keyword
    def get_node(self, node: Node) -> str:
        """Returns the guest's /dev/nvmeX, /dev/ngXnY or /dev/nvmeXnY."""
        nodes = self._case.guest.nodes
        if node == "controller":
            return nodes.controller
        of_namespace = nodes.namespace(self._blocks.nsid)
        if not (path := of_namespace.generic if node == "character" else of_namespace.block):
            raise Unsupported(f"Linux made no {node} node for the namespace")
        return path

    @keyword
    def choose_by_linux_version(self, oldest: str, **changes: str) -> str:
        """Returns what to expect of this kernel, or of the version that ``--expect`` names.

        | ${fate} = | `Choose By Linux Version` | EACCES | 6.2=success |
        """
        guest, held_to = self._case.guest, self._case.options.expect
        kernel = version.last_of(held_to) if held_to else running_version(guest)
        chosen = str(ByVersion(oldest, changes).at(kernel))
        self._case.expected[f"before {', '.join(changes)}: {oldest}"] = chosen
        return chosen

    @keyword
    def set_node_mode(self, node: Node, mode: str) -> None:
        """Gives a node an octal file mode, such as ``644``, until the test ends."""
        path, root = self.get_node(node), self._process(user=False)
        root.call(Syscall.CHMOD, path, int(mode, 8))
        self._case.stack.callback(root.call, Syscall.CHMOD, path, 0o600)

    @keyword
    def open_node(
        self,
        node: Node,
        access: Access = "read write",
        *,
        by: Literal["root", "user"] = "root",
        expect: str = _SUCCESS,
    ) -> OpenNode:
        """Opens a node as root or as an ordinary user. ``expect`` may be an errno's name."""
        process = self._process(user=by == "user")
        flags = os.O_RDONLY if access == "read only" else os.O_RDWR
        result = process.attempt(Syscall.OPEN, self.get_node(node), flags)
        _require(_SUCCESS if result >= 0 else outcome(result).name, expect)
        return OpenNode(process, result)

    @keyword
    def read_through_node(
        self, node: OpenNode, lba: int, using: Interface = "ioctl", *, expect: str = _SUCCESS
    ) -> bytes:
        """Passes a Read of one block through, and returns it. ``expect`` is a status or errno."""
        return self._pass(node, self._plain_blocks.read_command(lba, 1), using, expect).data()

    @keyword
    def write_through_node(
        self, node: OpenNode, lba: int, using: Interface = "ioctl", *, expect: str = _SUCCESS
    ) -> bytes:
        """Passes a Write of one block through, and returns the pattern that it carried."""
        ns = self._plain_blocks
        return self._pass(node, ns.write_command(lba, ns.pattern(1)), using, expect).data()

    @keyword
    def identify_through_node(
        self, node: OpenNode, using: Interface = "ioctl", *, expect: str = _SUCCESS
    ) -> None:
        """Passes Identify Controller through."""
        self._pass(node, admin.identify(Cns.CONTROLLER), using, expect)

    @keyword
    def get_health_log_through_node(
        self, node: OpenNode, using: Interface = "ioctl", *, expect: str = _SUCCESS
    ) -> None:
        """Passes Get Log Page through."""
        self._pass(node, admin.get_log(Lid.SMART, 512), using, expect)

    @keyword
    def watch_the_drive(self) -> CommandTrace:
        """From now on, notes what reaches the emulator, and its interrupts. Other targets skip."""
        assert self._plain_blocks.max_blocks  # Its Identify commands are not to be counted.
        trace = CommandTrace(self._case.emulator.control)
        self._case.stack.callback(trace.close)
        return trace

    @keyword
    def commands_should_have_been_polled(self, watch: CommandTrace, count: int) -> None:
        """Fails unless so many I/O commands came, all on poll queues, and no vector fired."""
        assert_polled(watch, count)

    @keyword
    def commands_should_have_interrupted(self, watch: CommandTrace, count: int) -> None:
        """Fails unless so many I/O commands came, and the vector of each one's queue fired."""
        assert_interrupted(watch, count)

    @property
    def _plain_blocks(self) -> BlockNamespace:
        if self._blocks.layout.metadata_size:
            raise Unsupported("the test needs blocks without metadata")
        return self._blocks

    def _process(self, user: bool) -> Process:
        process = self._case.stack.enter_context(Process(self._case.guest.agent))
        if user:
            process.become(_ORDINARY_USER)
        return process

    def _pass(self, node: OpenNode, command: Command, using: Interface, expect: str) -> Request:
        request = node.request(command)
        if using == "ioctl":
            result = request.ioctl()
        else:
            setup = Setup.BIG if using == "io_uring" else Setup.BIG | Setup.IOPOLL
            result = Ring(node.process, setup).run(request.sqe())[0].res
        found = outcome(result).name
        self._case.session.history.append(f"{using} -> {describe(command, request.admin)}")
        self._case.session.history.append(f"{using} <- {found}")
        _require(found, expect)
        return request
