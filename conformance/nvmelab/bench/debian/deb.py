"""Reads and writes the format of deb(5): an ar archive of a version and two tar archives."""

import bz2
import contextlib
import gzip
import io
import lzma
import os
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any

from nvmelab.errors import LabError

Decompressors = Mapping[str, Callable[[io.BytesIO], Any]]
"""By the suffix of a member's name, what opens it as a stream."""
DECOMPRESSORS: Decompressors = {
    "": lambda member: member,
    ".xz": lzma.open,
    ".gz": gzip.open,
    ".bz2": bz2.open,
}
_MAGIC = b"!<arch>\n"
_HEADER_BYTES = 60
_CHUNK = 1 << 20


def unpack(
    debs: Sequence[Path],
    tree: Path,
    without: Sequence[str] = (),
    decompressors: Decompressors = DECOMPRESSORS,
) -> None:
    """Unpack their files, but for the folders in `without`. No maintainer script is run.

    The modes are the packages' own, whatever the umask. Nothing is written outside the tree.
    """

    def decompress(deb: Path) -> IO[bytes]:
        copy = tempfile.TemporaryFile(dir=tree)  # noqa: SIM115 - closed by the loop below
        _copy_member(deb, "data.tar", copy, decompressors)
        copy.seek(0)
        return copy

    tree.mkdir(parents=True, exist_ok=True)
    # base-files goes first: it makes /bin and /lib links into /usr.
    debs = sorted(debs, key=lambda deb: (not deb.name.startswith("base-files"), deb.name))
    skipped = tuple(f"{folder}/" for folder in without)
    with _pool() as pool:
        for deb, data in zip(debs, pool.map(decompress, debs), strict=True):
            with data, _reading(deb), tarfile.open(fileobj=data, mode="r:") as archive:
                _extract(archive, tree.resolve(), skipped)


def write_uncompressed(debs: Sequence[Path], directory: Path) -> None:
    """Copy them there, without the compression that an emulated guest is slow to undo."""

    def repack(deb: Path) -> None:
        with (directory / deb.name).open("wb") as file:
            file.write(_MAGIC)
            for name in ("debian-binary", "control.tar", "data.tar"):
                _copy_member(deb, name, member := io.BytesIO(), DECOMPRESSORS)
                size = member.tell()
                file.write(f"{name:16}{0:<12}{0:<6}{0:<6}{100644:<8}{size:<10}`\n".encode())
                file.write(member.getbuffer())
                file.write(b"\n" * (size % 2))

    with _pool() as pool:
        list(pool.map(repack, debs))


@contextlib.contextmanager
def _pool() -> Iterator[ThreadPoolExecutor]:
    """The decompressors release Python's lock, so threads use every core."""
    pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


@contextlib.contextmanager
def _reading(deb: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, tarfile.TarError, lzma.LZMAError, zlib.error) as error:
        raise LabError(f"{deb} is not a Debian package that can be unpacked ({error})") from error


def _copy_member(deb: Path, stem: str, copy: IO[bytes], decompressors: Decompressors) -> None:
    with _reading(deb), deb.open("rb") as file:
        if file.read(len(_MAGIC)) != _MAGIC:
            raise ValueError("it is no ar archive")
        while header := file.read(_HEADER_BYTES):
            name, size = header[:16].decode().rstrip(" /"), int(header[48:58])
            if not 0 <= size <= deb.stat().st_size - file.tell():
                raise ValueError("it is cut short")
            if name.startswith(stem):
                if not (opener := decompressors.get(name.removeprefix(stem))):
                    raise ValueError(f"the compression of {name} is unknown")
                shutil.copyfileobj(opener(io.BytesIO(file.read(size))), copy, _CHUNK)
                return
            file.seek(size + size % 2, os.SEEK_CUR)
        raise ValueError(f"it has no {stem}")


def _extract(archive: tarfile.TarFile, tree: Path, skipped: tuple[str, ...]) -> None:
    """tarfile's own filters would refuse Debian's absolute links, and Python 3.11.2 has none."""
    folders: dict[str, Path] = {}

    def place_of(name: str) -> Path:
        folder, _, last = os.path.normpath(name).rpartition("/")
        if folder not in folders:
            folders[folder] = Path(os.path.realpath(tree / folder))
        if last == ".." or not folders[folder].is_relative_to(tree):
            raise ValueError(f"{name} leads out of its tree")
        return folders[folder] / last

    for member in archive:
        if f"{os.path.normpath(member.name)}/".startswith(skipped):
            continue
        place = place_of(member.name)
        if not place.parent.exists():
            place.parent.mkdir(parents=True)
        if member.isdir():
            if not os.path.lexists(place):
                place.mkdir()
                place.chmod(member.mode | 0o700)
        elif place.is_symlink() or not place.is_dir():
            if place.is_symlink() or member.issym():
                folders.clear()
            place.unlink(missing_ok=True)
            if member.issym():
                place.symlink_to(member.linkname)
            elif member.islnk():
                os.link(place_of(member.linkname), place, follow_symlinks=False)
            elif contents := archive.extractfile(member):
                with place.open("xb") as file:
                    shutil.copyfileobj(contents, file, _CHUNK)
                place.chmod(member.mode | 0o400)
                os.utime(place, (member.mtime, member.mtime))
