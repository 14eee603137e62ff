"""The per-user cache. An entry is built under a lock and appears whole or not at all."""

import contextlib
import fcntl
import functools
import hashlib
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from nvmelab.errors import LabError

APT = "apt"
"""The folder that has apt's state for each suite of Debian."""


def root() -> Path:
    """$NVMELAB_CACHE, or nvmelab in the user's cache directory."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "nvmelab")
    path = Path(os.environ.get("NVMELAB_CACHE") or usual).expanduser().absolute()
    # Programs run from the cache, and the dynamic loader splits its search path at these.
    if {":", ";"} & set(str(path)):
        raise LabError(f"the cache {path} has ':' or ';' in its path: set NVMELAB_CACHE to another")
    _remove_stored_passwords(path)
    return path


@functools.cache
def _remove_stored_passwords(path: Path) -> None:
    """Earlier releases kept the addresses of the mirror and the proxies in apt's state."""
    for name in ("sources.list", "apt.conf"):
        for file in list(path.glob(f"{APT}/*/{name}")):
            # The cache may be read-only, or another run may be doing the same.
            with contextlib.suppress(OSError):
                if b"@" in file.read_bytes():
                    shutil.rmtree(file.parent)


def progress(message: str) -> None:
    print(f"nvmelab: {message}", file=sys.stderr, flush=True)


@contextlib.contextmanager
def locked(name: str, title: str) -> Iterator[None]:
    """Hold a lock of the cache. Linux releases it if this process dies."""
    locks = root() / "locks"
    try:
        locks.mkdir(parents=True, exist_ok=True)
        file = (locks / name).open("w")
    except OSError as error:
        raise LabError(
            f"cannot write to the cache {root()} ({error.strerror}): "
            "set NVMELAB_CACHE to a directory of your own"
        ) from error
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            progress(f"waiting for another run to finish with {title}")
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


@dataclass(frozen=True)
class Entry:
    """A directory in the cache, and the way to make it."""

    name: str
    title: str
    """What it is, for people."""
    recipe: object
    """Whatever decides its contents. A recipe with another `repr` is another entry."""
    build: Callable[[Path, Path], None]
    """Fills its first argument. The second is scratch space."""

    @property
    def key(self) -> str:
        return f"{self.name}-{hashlib.sha256(repr(self.recipe).encode()).hexdigest()[:12]}"

    @property
    def path(self) -> Path:
        return root() / self.key

    @property
    def ready(self) -> bool:
        return os.access(self.path, os.F_OK)

    def get(self) -> Path:
        """The directory, built first if it is not there."""
        if not self.ready:
            with locked(self.key, self.title):
                if not self.ready:
                    self._build()
        return self.path

    def _build(self) -> None:
        prefix = f".{self.key}."
        for interrupted in root().glob(f"{prefix}*"):
            shutil.rmtree(interrupted, ignore_errors=True)
        progress(f"setting up {self.title}")
        started = time.monotonic()
        # A fresh name each time, since the tools of a killed build may still be writing.
        with tempfile.TemporaryDirectory(
            prefix=prefix, dir=root(), ignore_cleanup_errors=True
        ) as staging:
            output, scratch = Path(staging, "output"), Path(staging, "scratch")
            output.mkdir()
            scratch.mkdir()
            self.build(output, scratch)
            output.rename(self.path)
        progress(f"{self.title}: ready after {time.monotonic() - started:.0f} s")
