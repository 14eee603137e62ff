"""What has to be undone, on disk, so that it outlives a run that is killed."""

import fcntl
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NotRequired, TypedDict

from nvmelab.errors import LabError

_FORMAT = 1


class Entry(TypedDict):
    """One part of a drive's state that a run may have changed."""

    before: Any
    notes: list[Any]
    """What only the commands showed, such as which blocks they marked."""
    acts: list[str]
    """The names of the acts that changed it. To undo it takes a permit for the same."""
    inherited: NotRequired[bool]
    """Whether an earlier run made it. Since then the drive may have been used, or replaced."""


def state_directory() -> Path:
    """$NVMELAB_STATE, or nvmelab in the user's state directory."""
    usual = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state", "nvmelab")
    return Path(os.environ.get("NVMELAB_STATE") or usual).expanduser().absolute()


class Journal:
    """`key` is a real drive's identity, or the socket of a server, whose drives may take turns."""

    def __init__(self, key: str) -> None:
        digest = hashlib.sha256(os.fsencode(key)).hexdigest()[:24]
        self.file = state_directory() / f"undo-{digest}.json"
        self.drives: dict[str, dict[str, Entry]] = {}
        """The entries by drive and part."""
        self._lock: IO[str] | None = None

    def lock(self, title: str) -> None:
        """Take it for this run, and load it. Linux lets go of it if the process dies."""
        with self._writing():
            self.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = self._take_lock(fcntl.LOCK_EX)
        if not lock:
            raise LabError(f"another run is changing {title}: wait for it to end")
        self._lock = lock
        self._load()

    def peek(self) -> None:
        """Load it, unless a run that is alive has it and so will undo its own changes."""
        if self.file.exists() and (lock := self._take_lock(fcntl.LOCK_SH)):
            with lock:
                self._load()

    def release(self) -> None:
        if self._lock:
            Path(self._lock.name).unlink(missing_ok=True)
            self._lock.close()
            self._lock = None

    def save(self) -> None:
        """Once this returns, the file survives a crash of this machine."""
        assert self._lock
        drives = {drive: entries for drive, entries in self.drives.items() if entries}
        with self._writing():
            if not drives:
                self.file.unlink(missing_ok=True)
                return
            with self.file.with_suffix(".new").open("w") as new:
                json.dump({"format": _FORMAT, "drives": drives}, new)
                new.flush()
                os.fsync(new.fileno())
            Path(new.name).replace(self.file)
            directory = os.open(self.file.parent, os.O_RDONLY)
            try:
                os.fsync(directory)
            finally:
                os.close(directory)

    def _take_lock(self, kind: int) -> IO[str] | None:
        while True:
            lock = self.file.with_suffix(".lock").open("a")
            try:
                fcntl.flock(lock, kind | fcntl.LOCK_NB)
            except BlockingIOError:
                lock.close()
                return None
            # Its last owner may have removed it between the two calls.
            if os.fstat(lock.fileno()).st_nlink:
                return lock
            lock.close()

    def _load(self) -> None:
        try:
            stored = json.loads(self.file.read_bytes())
            if stored["format"] != _FORMAT:
                raise ValueError("it is of another release")
            self.drives = {drive: dict(entries) for drive, entries in stored["drives"].items()}
        except FileNotFoundError:
            self.drives = {}
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise LabError(
                f"cannot read {self.file} ({error}), which lists what a run left changed: "
                "check the drive's settings, and delete the file"
            ) from error

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise LabError(
                f"cannot keep the undo journal in {self.file.parent} ({error.strerror}): "
                "set NVMELAB_STATE to a directory of your own"
            ) from error
