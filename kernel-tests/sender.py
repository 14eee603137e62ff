"""Passthrough that may fail, time out or stay in flight."""

from dataclasses import replace

from nvmelab.agent.outcome import outcome
from nvmelab.agent.passthrough import OpenNode
from nvmelab.agent.ring import Ring
from nvmelab.wire.admin import AdminOpcode


class Sender:
    """Sends to a namespace's character node, or its controller's. A result is an `outcome`."""

    def __init__(self, guest, process, ns):
        self.node = OpenNode.open(process, guest.nodes.namespace(ns.nsid).generic)
        self.controller = OpenNode.open(process, guest.nodes.controller)
        self.ring = Ring(process)

    def ioctl(self, command, timeout_ms=0):
        return outcome(self._request(command, timeout_ms).ioctl())

    def uring(self, command, timeout_ms=0):
        self.submit(command, timeout_ms)
        return self.result()

    def sqe(self, command, timeout_ms=0):
        return self._request(command, timeout_ms).sqe()

    def submit(self, command, timeout_ms=0):
        self.ring.submit(self.sqe(command, timeout_ms))

    def result(self):
        (cqe,) = self.ring.wait(1)
        return outcome(cqe.res)

    def _request(self, command, timeout_ms):
        node = self.controller if isinstance(command.opcode, AdminOpcode) else self.node
        return replace(node.request(command), timeout_ms=timeout_ms)
