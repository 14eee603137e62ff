"""Entries of the cache that are made from pinned packages.

An entry's key always names the packages that are in it. If the pinned ones cannot be had, an entry
is made from those that the mirror has, and is marked as the substitute for the pinned one.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from nvmelab.bench import cache
from nvmelab.bench.debian import apt, deb, download, lock, mirrors
from nvmelab.bench.debian.lock import PinSet, Request
from nvmelab.errors import LabError

CONTENTS = "packages.lock"
"""In each such entry, a lock file of what it was made from."""
SUBSTITUTE = "substitute-for-"
"""With a key after it, the name of the empty file that marks a substitute."""
_UNREAD = ("usr/share/info", "usr/share/locale", "usr/share/man")


@dataclass(frozen=True)
class Packages:
    """Files that have been fetched and checked."""

    files: Sequence[Path]
    steps: Sequence[str]

    def unpack(self, tree: Path, without: Sequence[str] = _UNREAD) -> None:
        deb.unpack(self.files, tree, without)


def _unpack(packages: Packages, output: Path, scratch: Path) -> None:
    packages.unpack(output)


@dataclass(frozen=True)
class PinnedEntry:
    """It is used as a `cache.Entry` is."""

    name: str
    title: str
    request: Request
    build: Callable[[Packages, Path, Path], None] = _unpack
    """Fills its second argument. The third is scratch space."""
    recipe: object = ()
    """Whatever decides its contents, besides the packages."""
    set_name: str = ""
    """The name of its packages in a lock file, if that is not its own."""
    installed: Path | None = None
    """dpkg's status file of the system that the packages are added to."""

    @property
    def pinned(self) -> PinSet | None:
        return lock.find(self.set_name or self.name, self.request)

    @property
    def current(self) -> PinSet | None:
        """The packages that it has, or else those that it should have."""
        pinned = self.pinned
        exact = self._entry(pinned)
        if not exact.ready:
            for mark in sorted(cache.root().glob(f"{self.name}-*/{SUBSTITUTE}{exact.key}")):
                if os.access(file := mark.with_name(CONTENTS), os.F_OK):
                    return lock.read(file).get(self.set_name or self.name)
        return pinned

    @property
    def key(self) -> str:
        return self._entry(self.current).key

    @property
    def path(self) -> Path:
        return self._entry(self.current).path

    @property
    def ready(self) -> bool:
        return self._entry(self.current).ready

    def get(self, retry: bool = False) -> Path:
        """The directory, built first if it is not there.

        With `retry`, the pinned packages are asked for even if they have a substitute.
        """
        if (entry := self._entry(self.pinned if retry else self.current)).ready:
            return entry.get()
        # Those who wait here then find the substitute, and do not ask the mirrors again.
        with cache.locked(f"pins-{self._entry(self.pinned).key}", self.title):
            if not (wanted := self.pinned if retry and self.pinned else self.current):
                return self._substitute(self.resolve())
            try:
                return self._entry(wanted).get()
            except download.Unavailable as error:
                if self.ready:
                    cache.progress(f"{error.problem}, so {self.title} keeps its substitute")
                    return self.get()
                return self._substitute(self._replacement(error))

    def resolve(self) -> PinSet:
        """What the mirror has today. This needs apt."""
        with apt.archive(self.request.suite) as archive:
            return archive.resolve(self.request, self.installed)

    def _replacement(self, error: download.Unavailable) -> PinSet:
        if lacking := apt.lacking():
            raise LabError(
                f"{error.problem}. Check the network and the proxy settings. If the mirror has "
                f"dropped it, set {mirrors.FALLBACK_VARIABLE}={mirrors.DEFAULT_FALLBACKS[-1]} or "
                "use `nvmelab cache import`. Newer versions cannot be chosen here, since "
                f"{lacking}, but `nvmelab cache refresh` on a Debian host pins them",
                error.logs,
            )
        try:
            today = self.resolve()
        except LabError as second:
            error.logs |= second.logs
            raise error from None
        # If the mirror still lists them all, the fault is the network's, and is no cause for drift.
        if {pin.sha256 for pin in error.missing} <= {pin.sha256 for pin in today.pins}:
            raise error
        cache.progress(f"{error.problem}: taking the versions that the mirror has instead")
        if not mirrors.fallbacks(error.missing[0].suite):
            cache.progress(
                f"  {mirrors.FALLBACK_VARIABLE} can name a snapshot with the pinned ones"
            )
        return today

    def _substitute(self, packages: PinSet) -> Path:
        path = self._entry(packages).get()
        (path / f"{SUBSTITUTE}{self._entry(self.pinned).key}").touch()
        return path

    def _entry(self, packages: PinSet | None) -> cache.Entry:
        """Without packages it has only a key, for a substitute to name."""

        def build(output: Path, scratch: Path) -> None:
            assert packages
            files = download.fetch(packages, scratch / "packages")
            (scratch / "work").mkdir()
            self.build(Packages(files, packages.steps), output, scratch / "work")
            below = lock.read(file) if (file := output / CONTENTS).exists() else {}
            file.write_text(lock.dumps(below | {self.set_name or self.name: packages}))

        recipe = (self.recipe, packages.digest if packages else str(self.request))
        return cache.Entry(self.name, self.title, recipe, build)


def versions_in(entry: Path) -> tuple[dict[str, str], dict[str, str]]:
    """The version of each package that an entry was made from, and the version that is pinned."""
    pinned = lock.in_force()
    actual: dict[str, str] = {}
    expected: dict[str, str] = {}
    if os.access(entry / CONTENTS, os.F_OK):
        for name, packages in lock.read(entry / CONTENTS).items():
            actual |= packages.versions
            expected |= pinned.get(name, packages).versions
    return actual, expected
