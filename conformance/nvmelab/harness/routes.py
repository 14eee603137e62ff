"""Where a test runs, and what it is called."""

import os
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import nvmelab
from nvmelab.bench.request import Bench

DIRECT = "direct"
KERNEL = "kernel"
"""Stands for the path of a test that is given the whole guest, and no one path."""

PACKAGE = Path(nvmelab.__file__).parent
FOLDERS = {"": PACKAGE / "suite", "kernel": PACKAGE / "kernel_tests"}
"""The folders of tests, by what their tests' ids start with."""


@dataclass(frozen=True)
class Route:
    """A path, with the guest's kernel if it has a guest."""

    path: str
    kernel: str | None = None

    def __str__(self) -> str:
        """In characters that pytest leaves alone in a test's id."""
        return f"{self.path}-{quote(os.fsencode(self.kernel))}" if self.kernel else self.path


@dataclass(frozen=True)
class SessionKey:
    """What has to be started for a test. Tests with equal keys share a session."""

    kernel: str | None
    """None without a guest: on the direct path, or a real machine."""
    bench: Bench | None = None
    drive: str | None = None
    """One of the suite's drives. None for the user's device, or for the bench's own."""
    unit: str = ""
    """Sets apart the units of work that are dealt to workers."""

    @property
    def drive_name(self) -> str | None:
        """What the report calls the drive. A bench's own is not described there."""
        return None if self.bench and self.bench.profile else self.drive or "device"


@dataclass(frozen=True)
class Case:
    """A test on one route with one set of its own parameters."""

    id: str
    parameters: str
    route: Route

    @property
    def selector(self) -> str:
        return f"{self.id}[{self.parameters}]" if self.parameters else self.id


def name_in_suite(path: Path) -> str | None:
    """What the suite calls one of its files or folders, wherever it is installed."""
    path = path.resolve()
    for prefix, folder in FOLDERS.items():
        if path.is_relative_to(folder := folder.resolve()):
            return str(prefix / path.relative_to(folder))
    return None
