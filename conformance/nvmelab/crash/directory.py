"""A served directory. Programs see a copy in its place, so the user's own is only ever read."""

import contextlib
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from nvmelab import native
from nvmelab.bench.process import RunDirectory, run_tool
from nvmelab.crash.files import inode_numbers
from nvmelab.crash.job import Job, arguments
from nvmelab.crash.recording import BASE, EVENTS, INODES, OUTPUT, Recording
from nvmelab.crash.sites import Outcome, Runner, Site
from nvmelab.crash.steps import State
from nvmelab.crash.tree import Tree
from nvmelab.errors import LabError
from nvmelab.report.text import one_line


def copy(source: Path, destination: Path) -> None:
    run_tool(["cp", "--archive", "--reflink=auto", "--no-target-directory", source, destination])


class DirectorySite(Site):
    def __init__(self, job: Job, resources: contextlib.ExitStack) -> None:
        super().__init__(job, resources)
        assert job.directory
        self._directory = (job.cwd / job.directory).resolve()
        if self._directory.exists() and not self._directory.is_dir():
            raise LabError(f"--dir needs a directory, and {job.directory} is not one")
        scratch = resources.enter_context(RunDirectory()).path
        if scratch.resolve().is_relative_to(self._directory):
            raise LabError(f"{job.directory} holds the temporary files: name one of its own")
        self._directory.mkdir(parents=True, exist_ok=True)
        self._copy = scratch / "copy"
        self._copy.mkdir()
        self._scratch = scratch
        self._tree: Tree | None = None
        self._started: Runner | None = None

    @property
    def _runner(self) -> Runner:
        """It starts once the copy has the working directory, which may be inside."""
        if not self._started:
            cover = str(self._directory), str(self._copy)
            self._started = Runner(self.job.cwd, self._scratch, cover=cover)
            self._resources.enter_context(self._started)
        return self._started

    def record(self, directory: Path) -> None:
        copy(self._directory, self._copy)
        if self.job.setup:
            outcome = self._runner.run(arguments(self.job.setup), source=Path(os.devnull))
            outcome.require_success("set-up")
        copy(self._copy, directory / BASE)
        (directory / INODES).write_text(json.dumps(inode_numbers(self._copy)))
        drive, output = self.job.drive, directory / OUTPUT
        options = [f"--dir={self._directory}", "--grant=none"]
        options += [f"--profile={drive.profile}"] if drive.profile else []
        options += [f"--set={setting}" for setting in drive.settings]
        options += ["--crash-log", str(directory / EVENTS), str(output)]
        argv = [native.executable(), "preload", *options, "--", *arguments(self.job.workload)]
        outcome = self._runner.run(argv, out=output)
        outcome.require_success("workload")
        # Such as that a link leads to files which are not served.
        for warning in outcome.text.splitlines():
            if warning.startswith("nvmelab: "):
                print(one_line(warning), file=sys.stderr)

    def load(self, recording: Recording, state: State) -> None:
        assert recording.root
        self._tree = self._tree or Tree(recording.root, self._copy)
        self._tree.build(state)
        self._runner.give(recording.output_in(state))

    def check(self, timeout: float) -> Outcome:
        return self._runner.run(arguments(self.job.check), timeout, self._runner.printed)

    def interact(self, argv: Sequence[str]) -> int:
        return self._runner.interact(argv)
