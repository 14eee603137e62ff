"""A whole drive, of which programs use the nodes: on this machine, or in a guest."""

import contextlib
import dataclasses
import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from nvmelab import native
from nvmelab.agent import program
from nvmelab.agent.program import Overdue, Program, Streams
from nvmelab.bench.emulator import Emulator, RunningEmulator
from nvmelab.bench.guest import SHARE, Guest
from nvmelab.bench.process import LOG_TAIL, RunDirectory
from nvmelab.crash.job import Job, arguments
from nvmelab.crash.recording import EVENTS, OUTPUT, Recording
from nvmelab.crash.sites import OUTPUT_VARIABLE, Outcome, Runner, Site
from nvmelab.crash.steps import State
from nvmelab.errors import TargetLost, logs_as_text
from nvmelab.machine import terminal
from nvmelab.machine.drives import USUAL_PROFILE
from nvmelab.machine.running import RunningMachine

TIDY = Path(__file__).with_name("tidy.sh")
TIDY_SECONDS = 120
_GROUP = "/sys/fs/cgroup/crash"
"""The guest's control group for the workload and the checks."""


def replay(emulator: RunningEmulator, recording: Recording, state: State, **keys: bool) -> None:
    """Gives the emulator's drive the contents of this state."""
    path, (point, lost) = str(recording.directory / EVENTS), recording.address(state)
    with tempfile.NamedTemporaryFile("w", dir=emulator.socket.parent) as file:
        file.write(json.dumps(lost))
        file.flush()
        emulator.control("replay", path=path, point=point, lost=file.name, **keys)


class NodeSite(Site):
    def __init__(self, job: Job, resources: contextlib.ExitStack) -> None:
        super().__init__(job, resources)
        scratch = resources.enter_context(RunDirectory()).path
        self._emulator = Emulator(job.drive.profile or USUAL_PROFILE, job.drive.settings)
        resources.enter_context(self._emulator)
        prefix = [native.executable(), "preload", f"--socket={self._emulator.socket}", "--"]
        self._runner = resources.enter_context(Runner(job.cwd, scratch, prefix))

    def record(self, directory: Path) -> None:
        (output := directory / OUTPUT).touch()
        self._emulator.control("record", path=str(directory / EVENTS), output=str(output))
        if self.job.setup:
            outcome = self._runner.run(arguments(self.job.setup), source=Path(os.devnull))
            outcome.require_success("set-up")
        self._emulator.control("end-set-up")
        self._runner.run(arguments(self.job.workload), out=output).require_success("workload")
        self._emulator.control("end-recording")

    def load(self, recording: Recording, state: State) -> None:
        # The cycle ends whatever the last check has left in flight, and restores the features.
        replay(self._emulator, recording, state, power_cycle=True)
        self._runner.give(recording.output_in(state))

    def check(self, timeout: float) -> Outcome:
        return self._runner.run(arguments(self.job.check), timeout, self._runner.printed)

    def interact(self, argv: Sequence[str]) -> int:
        return self._runner.interact(argv)


class GuestSite(Site):
    """One boot serves every state, unless a check leaves Linux unusable."""

    def __init__(self, job: Job, resources: contextlib.ExitStack) -> None:
        super().__init__(job, resources)
        share = job.machine.share or resources.enter_context(RunDirectory()).path
        # Writes to the share reach this machine at once, so output is in step with the drive.
        scratch = tempfile.TemporaryDirectory(prefix=".nvmelab-crash-", dir=share)
        self._printed = Path(resources.enter_context(scratch), "printed")
        self._printed_inside = str(SHARE / self._printed.relative_to(share))
        self._machine = RunningMachine(dataclasses.replace(job.machine, share=share))
        resources.enter_context(self._machine)
        assert self._machine.drives[0].emulator
        self._emulator = self._machine.drives[0].emulator
        self._boot = resources.enter_context(contextlib.ExitStack())
        self._booted: Guest | None = None

    @property
    def _guest(self) -> Guest:
        if not self._booted:
            self._booted = self._boot.enter_context(self._machine.boot())
            self._booted.run(["busybox", "mkdir", _GROUP])
        return self._booted

    def record(self, directory: Path) -> None:
        self._printed.touch()
        self._emulator.control("record", path=str(directory / EVENTS), output=str(self._printed))
        if self.job.setup:
            self._run(arguments(self.job.setup)).require_success("set-up")
            self._run(["busybox", "sync"]).require_success("set-up's sync")
        self._emulator.control("end-set-up")
        workload = self._grouped(arguments(self.job.workload), f'>>"${OUTPUT_VARIABLE}"')
        self._run(workload, source=None if os.isatty(0) else 0).require_success("workload")
        # What Linux writes back as it unmounts is part of the run.
        self._tidy().require_success("unmount after the workload")
        self._emulator.control("end-recording")
        (directory / OUTPUT).write_bytes(self._printed.read_bytes())

    def load(self, recording: Recording, state: State) -> None:
        replay(self._emulator, recording, state)
        self._printed.write_bytes(recording.output_in(state))
        if self._booted and recording.has_zones:
            # Linux remembers write pointers for as long as it has the drive.
            self._emulator.faults.remove()
            self._emulator.faults.insert()
        self._machine.settle(self._guest)

    def check(self, timeout: float) -> Outcome:
        argv, outcome = self._grouped(arguments(self.job.check), f'<"${OUTPUT_VARIABLE}"'), None
        try:
            outcome = self._run(argv, timeout)
            is_usable = self._tidy().status == 0
        except TargetLost as loss:
            self._machine.check()
            outcome = outcome or Outcome(None, f"{logs_as_text(loss.logs)}{loss}")
            is_usable = False
        if not is_usable:
            self._booted = None
            self._boot.close()
        return outcome

    def interact(self, argv: Sequence[str]) -> int:
        return terminal.attend(self._guest, argv, {OUTPUT_VARIABLE: self._printed_inside})

    @staticmethod
    def _grouped(argv: Sequence[str], redirection: str) -> list[str]:
        script = f'echo 0 >{_GROUP}/cgroup.procs; exec /usr/bin/env -- "$@" {redirection}'
        return ["busybox", "sh", "-c", script, "sh", *argv]

    def _tidy(self) -> Outcome:
        return self._run(["busybox", "sh", "-c", TIDY.read_text(), "sh", _GROUP], TIDY_SECONDS)

    def _run(
        self, argv: Sequence[str], timeout: float | None = None, source: int | None = None
    ) -> Outcome:
        guest, text = self._guest, bytearray()

        def keep(data: bytes) -> None:
            text.extend(data)
            del text[:-LOG_TAIL]

        variables = {OUTPUT_VARIABLE: self._printed_inside, "PYTHONUNBUFFERED": "1"}
        command = Program(argv, guest.directory, variables)
        status: int | None = None
        with contextlib.suppress(Overdue):
            status = program.stream(guest.agent, command, Streams(keep, keep, source), timeout)
        return Outcome(status, text.decode(errors="replace"))
