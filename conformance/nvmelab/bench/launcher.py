"""Starts emulators for a run in another container, which shares only a directory with this one.

`python -m nvmelab.bench.launcher SOCKET` listens, and $NVMELAB_LAUNCHER tells a run where. The
requests have the control socket's form. An emulator lives as long as the connection that asked for
it, and its sockets are under the launcher's $TMPDIR.
"""

import contextlib
import json
import signal
import socket
import socketserver
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from nvmelab.bench.control import ANSWER_SECONDS, request
from nvmelab.bench.emulator import START_SECONDS, Emulator, RunningEmulator
from nvmelab.bench.process import Closing
from nvmelab.errors import LabError, TargetLost

VARIABLE = "NVMELAB_LAUNCHER"


class LaunchedEmulator(RunningEmulator, Closing):
    """A fresh `Emulator` whose process is the launcher's child."""

    def __init__(
        self, launcher: Path, profile: str, settings: Sequence[str], doorbells: str
    ) -> None:
        self._launcher = launcher
        self._final_logs: dict[str, str] | None = None
        wanted = {"profile": profile, "settings": list(settings), "doorbells": doorbells}
        with contextlib.ExitStack() as stack:
            connection = stack.enter_context(socket.socket(socket.AF_UNIX))
            try:
                connection.settimeout(START_SECONDS + ANSWER_SECONDS)
                connection.connect(str(launcher))
                connection.sendall(_line(command="start", **wanted))
                with connection.makefile("rb") as lines:
                    answer = json.loads(lines.readline())
            except (OSError, ValueError) as error:
                raise TargetLost(f"the launcher at {launcher} gave no answer: {error}") from error
            if "error" in answer:
                raise LabError(answer["error"], answer["logs"])
            self._directory: str = answer["result"]
            super().__init__(Path(self._directory))
            self._resources = stack.pop_all()

    def check(self) -> None:
        """Raise `TargetLost` if it has exited."""
        if ending := request(self._launcher, "ending", directory=self._directory):
            raise TargetLost(ending, self.logs())

    def logs(self) -> dict[str, str]:
        if self._final_logs is not None:
            return self._final_logs
        try:
            return dict(request(self._launcher, "logs", directory=self._directory))
        except LabError as error:
            return {"emulator log": str(error)}

    def close(self) -> None:
        with self._resources:
            self._final_logs = self.logs()


class _Handler(socketserver.StreamRequestHandler):
    running: ClassVar[dict[str, Emulator]] = {}
    """The emulators, by the directory of their sockets."""

    def handle(self) -> None:
        match json.loads(self.rfile.readline() or "null"):
            case {"command": "start", "profile": profile, "settings": sets, "doorbells": doorbells}:
                self._hold(profile, sets, doorbells)
            case {"command": "ending", "directory": name} if emulator := self.running.get(name):
                self.wfile.write(_line(result=_ending(emulator)))
            case {"command": "logs", "directory": name} if emulator := self.running.get(name):
                self.wfile.write(_line(result=emulator.logs()))
            case {"command": "ending"}:
                self.wfile.write(_line(result="the launcher no longer has the emulator"))
            case {}:
                self.wfile.write(_line(error="the launcher has no such command or emulator"))

    def _hold(self, profile: str, settings: Sequence[str], doorbells: str) -> None:
        try:
            emulator = Emulator(profile, settings, doorbells)
        except LabError as error:
            self.wfile.write(_line(error=str(error), logs=error.logs))
            return
        directory = str(emulator.socket.parent)
        self.running[directory] = emulator
        with emulator, contextlib.suppress(OSError):
            try:
                self.wfile.write(_line(result=directory))
                self.rfile.read()
            finally:
                del self.running[directory]
        print(*emulator.logs().values(), sep="", end="", flush=True)


def _line(**fields: object) -> bytes:
    return json.dumps(fields).encode() + b"\n"


def _ending(emulator: Emulator) -> str | None:
    try:
        emulator.check()
    except TargetLost as loss:
        return str(loss)
    return None


class _Server(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    # A client with a timeout is refused at once when this queue is full.
    request_queue_size = socket.SOMAXCONN


if __name__ == "__main__":
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit(0))
    with _Server(sys.argv[1], _Handler) as server:
        server.serve_forever()
