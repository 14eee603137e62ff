"""Runs a program through the agent."""

import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from nvmelab.agent.client import Agent
from nvmelab.agent.protocol import INPUT_CHUNK, Event, Operation, Reply, request
from nvmelab.errors import LabError
from nvmelab.limits import Deadline

KILL_SECONDS = 10


@dataclass(frozen=True)
class Program:
    argv: Sequence[str]
    directory: str = "/"
    variables: Mapping[str, str] = field(default_factory=dict)
    """Added to the agent's environment."""


@dataclass(frozen=True)
class Streams:
    """Where a program's output goes, as it comes, and where its input comes from."""

    stdout: Callable[[bytes], object]
    stderr: Callable[[bytes], object]
    stdin: int | None = None
    """A descriptor to forward. Without one, the input is empty."""
    window: Callable[[], os.terminal_size] | None = None
    """If given, the program runs on a terminal that follows this size."""


@dataclass(frozen=True)
class Result:
    """How a program ended. The status of one that a signal ended is 128 plus the signal."""

    status: int
    stdout: str
    stderr: str


class Overdue(LabError):
    """A program was killed for taking too long. The agent is still usable."""


def run(agent: Agent, program: Program, timeout: float) -> Result:
    """Run a program with no input, and collect its output."""
    stdout, stderr = bytearray(), bytearray()
    try:
        status = stream(agent, program, Streams(stdout.extend, stderr.extend), timeout)
    except LabError as error:
        if output := stdout + stderr:
            error.logs["output of the program"] = output.decode(errors="replace")
        raise
    return Result(status, stdout.decode(errors="replace"), stderr.decode(errors="replace"))


def stream(agent: Agent, program: Program, streams: Streams, timeout: float | None = None) -> int:
    """Run a program and return its status. However long it takes, the agent must stay alive."""
    agent.programs_run += 1
    session = _Session(agent, program, streams, timeout)
    with agent.channel.conversation():
        last = session.attend()
    if session.killed:
        raise Overdue(f"`{shlex.join(program.argv)}` did not finish in {timeout:g} s")
    return last.checked().data[0]


class _Session:
    def __init__(
        self, agent: Agent, program: Program, streams: Streams, timeout: float | None
    ) -> None:
        self.killed = False
        self._channel = agent.channel
        self._program = program
        self._streams = streams
        self._limit = None if timeout is None else Deadline(timeout)
        self._window = self._packed_window()
        self._awaited_input: int | None = None

    def attend(self) -> Reply:
        """Start the program and relay until the reply that ends it."""
        channel = self._channel
        self._start()
        silent = f"the agent was silent for {channel.patience:g} s"
        deadline = Deadline(channel.patience)
        while True:
            while (reply := channel.take()) is not None:
                if reply.result < 0 or reply.result == Event.EXIT:
                    return reply
                self._handle(reply)
                deadline = Deadline(channel.patience)
            self._follow_window()
            self._enforce_limit()
            if channel.pump(deadline, silent, self._awaited_input):
                self._forward_input()

    def _start(self) -> None:
        program = self._program
        variables = [f"{name}={value}" for name, value in program.variables.items()]
        strings = [program.directory, *variables, *program.argv]
        data = b"".join(os.fsencode(string) + b"\0" for string in strings)
        on_terminal = self._streams.window is not None
        self._channel.send(
            request(Operation.RUN, len(variables), on_terminal, self._window, data=data)
        )

    def _handle(self, reply: Reply) -> None:
        match reply.result:
            case Event.STDOUT:
                self._streams.stdout(reply.data)
            case Event.STDERR:
                self._streams.stderr(reply.data)
            case Event.WANTS_INPUT if self._streams.stdin is None:
                self._channel.send(request(Operation.INPUT))
            case Event.WANTS_INPUT:
                self._awaited_input = self._streams.stdin

    def _forward_input(self) -> None:
        assert self._awaited_input is not None
        self._channel.send(request(Operation.INPUT, data=os.read(self._awaited_input, INPUT_CHUNK)))
        self._awaited_input = None

    def _packed_window(self) -> int:
        if self._streams.window is None:
            return 0
        size = self._streams.window()
        return size.lines << 16 | size.columns

    def _follow_window(self) -> None:
        if (window := self._packed_window()) != self._window:
            self._window = window
            self._channel.send(request(Operation.RESIZE, window))

    def _enforce_limit(self) -> None:
        if not (self._limit and self._limit.passed()):
            return
        if self.killed:
            command = shlex.join(self._program.argv)
            raise self._channel.lost(f"`{command}` took too long and could not be killed")
        self.killed = True
        self._limit = Deadline(KILL_SECONDS)
        self._channel.send(request(Operation.KILL))
