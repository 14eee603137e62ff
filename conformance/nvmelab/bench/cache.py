"""The per-user cache. An entry is built under a lock and appears whole or not at all.

A process keeps a shared lock on each directory that it has used, so that none is removed under it.
"""

import contextlib
import fcntl
import functools
import hashlib
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from nvmelab.errors import LabError

APT = "apt"
"""The folder that has apt's state for each suite of Debian."""
BYTECODE = "bytecode"
"""The folder that has the suite's compiled tests."""
LOCKS = "locks"
KEY = re.compile(r"[a-z][a-z0-9.-]*-[0-9a-f]{12}")

_held: dict[Path, int] = {}
"""The descriptors that carry this process's shared locks."""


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
def locked(name: str, title: str | None) -> Iterator[None]:
    """Hold a lock of the cache. Linux releases it if this process dies.

    If another process has it, this one says that it waits for `title`. With no title, it raises
    `BlockingIOError` instead.
    """
    locks = root() / LOCKS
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
            if not title:
                raise
            progress(f"waiting for another run to finish with {title}")
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def hold(path: Path) -> bool:
    """Keep a directory from being removed until this process ends. False if it is not there."""
    try:
        if path in _held and os.path.samestat(path.stat(), os.fstat(_held[path])):
            return True
        release(path)
        _held[path] = descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        # This is the time of its last use. The cache may be read-only.
        with contextlib.suppress(OSError):
            os.utime(descriptor)
        # It may have been removed while this process waited for the lock.
        return hold(path)
    except FileNotFoundError:
        release(path)
        return False
    except OSError as error:
        raise LabError(
            f"cannot use {path} ({error.strerror}): set NVMELAB_CACHE to a directory of your own"
        ) from error


def release(path: Path) -> None:
    if path in _held:
        os.close(_held.pop(path))


@contextlib.contextmanager
def sole_use(path: Path) -> Iterator[None]:
    """Raises `BlockingIOError` if any process, even this one, holds the directory."""
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def remove(path: Path, lock: str) -> bool:
    """Remove a directory in one step. False if a process holds it, or has the lock of that name."""
    try:
        with locked(lock, None), sole_use(path):
            trash = Path(tempfile.mkdtemp(prefix=f".{lock}.", dir=root()))
            path.rename(trash / "removed")
            shutil.rmtree(trash)
    except BlockingIOError:
        return False
    except FileNotFoundError:
        pass  # Another process has removed it.
    return True


def bytecode() -> Path | None:
    """The folder for compiled tests, if there is a cache. A run makes none for this alone."""
    if not root().is_dir():
        return None
    folder = root() / BYTECODE
    # The lock's file shows that the folder is ours. An imported cache may be read-only.
    with contextlib.suppress(OSError):
        (root() / LOCKS).mkdir(exist_ok=True)
        (root() / LOCKS / BYTECODE).touch()
        folder.mkdir(exist_ok=True)
    return folder if hold(folder) else None


def bytes_under(directory: Path) -> int:
    """Links are not followed, and files may come and go meanwhile."""
    total = 0
    for folder, _, names in os.walk(directory):
        for name in names:
            with contextlib.suppress(OSError):
                total += os.lstat(f"{folder}/{name}").st_size
    return total


class Cached(Protocol):
    """An `Entry`, or a `debian.PinnedEntry`."""

    @property
    def title(self) -> str: ...

    @property
    def key(self) -> str: ...

    @property
    def path(self) -> Path: ...

    @property
    def ready(self) -> bool: ...

    def get(self) -> Path: ...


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
        while not hold(self.path):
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
