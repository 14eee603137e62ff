"""Namespaces whose writes can carry a directive, and those that use Streams."""

from collections.abc import Iterator
from contextlib import contextmanager

from nvmelab.command import Command
from nvmelab.device.namespace import BlockNamespace
from nvmelab.errors import DeviceLacks
from nvmelab.wire import Status, directives
from nvmelab.wire.directives import Directive, Directives, Receive, Send, StreamParameters
from nvmelab.wire.identify import identifier_list
from nvmelab.wire.text import require_success

PAGE = 4096


class DirectedNamespace(BlockNamespace):
    @property
    def page(self) -> int:
        """The blocks in 4 KiB, or one: a write that flash need not round up."""
        return max(PAGE // self.block_size, 1)

    def directives(self) -> Directives:
        return Directives(self.controller.run(directives.identify(self.nsid)).data)

    def switch(self, directive: Directive, enabled: bool) -> None:
        """Enable or disable a directive, unless that is its state."""
        if (directive in self.directives().enabled) == enabled:
            return
        command = directives.enable(self.nsid, directive, enabled)
        answer = self.controller.submit(command)
        if answer.status == Status.HOST_IDENTIFIER_NOT_INITIALIZED:
            raise DeviceLacks("the controller has streams only for a host with an identifier")
        require_success(command, answer, admin=True)

    @contextmanager
    def switched(self, directive: Directive, enabled: bool = True) -> Iterator[None]:
        """Afterwards the directive is as it was, if the namespace is still there."""
        before = directive in self.directives().enabled
        try:
            self.switch(directive, enabled)
            yield
        finally:
            if self.nsid in self.controller.active_nsids():
                self.switch(directive, before)

    def directed_write(self, directive: int, specific: int, blocks: int | None = None) -> Command:
        """A Write of a pattern, by default one page, to an address of its own."""
        blocks = blocks or self.page
        command = self.write_command(self.place(blocks, self.page), self.pattern(blocks))
        return directives.directed(command, directive, specific)


class StreamedNamespace(DirectedNamespace):
    """Where a method takes `nsid`, that replaces the namespace's own."""

    def parameters(self, nsid: int | None = None) -> StreamParameters:
        return StreamParameters(self._receive(Receive.PARAMETERS, StreamParameters.SIZE, nsid))

    def open_streams(self, nsid: int | None = None) -> list[int]:
        """Figure 609 has the form of a controller list."""
        size = 4 * (self.parameters().msl // 2 + 1)
        return identifier_list(self._receive(Receive.STATUS, size, nsid))

    def open(self, *streams: int) -> None:
        """Write to each in turn."""
        for stream in streams:
            self.run(self.directed_write(Directive.STREAMS, stream))

    def allocate(self, count: int) -> int:
        """How many resources were granted."""
        return self.controller.run(directives.allocate_streams(self.nsid, count)).result & 0xFFFF

    def release(self, stream: int) -> None:
        self._send(Send.RELEASE_IDENTIFIER, stream)

    def release_resources(self) -> None:
        self._send(Send.RELEASE_RESOURCES)

    def _send(self, operation: Send, stream: int = 0) -> None:
        self.controller.run(directives.send(self.nsid, Directive.STREAMS, operation, stream))

    def _receive(self, operation: Receive, size: int, nsid: int | None) -> bytes:
        command = directives.receive(nsid or self.nsid, Directive.STREAMS, operation, size)
        return self.controller.run(command).data
