"""Exports entries of the cache as one ZIP file, and imports them on another machine.

A manifest lists every path and link, and each member is named by its SHA-256. So nothing in the
archive but the manifest, which is checked first, says where anything goes.
"""

import contextlib
import hashlib
import os
import re
import shutil
import stat
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from nvmelab.bench import cache
from nvmelab.bench.debian.pinned import SUBSTITUTE
from nvmelab.errors import LabError

MANIFEST = "manifest.json"
MOST_MANIFEST_BYTES = 32 << 20
"""A file takes about 200."""
_LOCK = "import"
_CHUNK = 1 << 20
_PATH = re.compile(r"(?!\.\.?(/|\Z))[^/\0]{1,255}(/(?!\.\.?(/|\Z))[^/\0]{1,255}){0,63}")
_COMPRESSED = (".squashfs", ".gz", "bzImage")


class File(msgspec.Struct, forbid_unknown_fields=True):
    size: Annotated[int, msgspec.Meta(ge=0)]
    sha256: str
    executable: bool


class Tree(msgspec.Struct, forbid_unknown_fields=True):
    """An entry. Its paths are relative to it."""

    directories: list[str]
    files: dict[str, File]
    links: dict[str, str]


class Manifest(msgspec.Struct, forbid_unknown_fields=True):
    schema: Literal[1]
    entries: dict[str, Tree]


def export(entries: Sequence[Path], file: Path) -> None:
    """Write the archive in one step."""
    draft = file.with_name(f".{file.name}.{os.getpid()}")
    try:
        with zipfile.ZipFile(draft, "w", compresslevel=1, strict_timestamps=False) as archive:
            trees = {entry.name: _add(entry, archive) for entry in entries if cache.hold(entry)}
            manifest = msgspec.json.encode(Manifest(1, trees))
            archive.writestr(MANIFEST, manifest, zipfile.ZIP_DEFLATED)
        draft.replace(file)
    except OSError as error:
        raise LabError(f"cannot export the cache to {file}: {error}") from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _add(entry: Path, archive: zipfile.ZipFile) -> Tree:
    cache.progress(f"packing {entry.name}")
    tree = Tree([], {}, {})
    for path in sorted(entry.rglob("*")):
        name, status = str(path.relative_to(entry)), path.lstat()
        if stat.S_ISDIR(status.st_mode):
            tree.directories.append(name)
        elif stat.S_ISLNK(status.st_mode):
            # A link to one of this host's files would mean something else on another.
            if _stays_inside(path, entry):
                tree.links[name] = str(path.readlink())
        elif stat.S_ISREG(status.st_mode):
            with path.open("rb") as stream:
                digest = hashlib.file_digest(stream, "sha256").hexdigest()
            tree.files[name] = File(status.st_size, digest, bool(status.st_mode & stat.S_IXUSR))
            if digest not in archive.NameToInfo:
                method = zipfile.ZIP_STORED if name.endswith(_COMPRESSED) else zipfile.ZIP_DEFLATED
                archive.write(path, digest, method)
    return tree


def import_(file: Path) -> tuple[list[str], list[str]]:
    """Returns the keys of the entries that were added, and of those that the cache had already.

    No entry is added until all have been unpacked and checked.
    """
    with _reading(file), zipfile.ZipFile(file) as archive:
        trees = _manifest(archive).entries
        with cache.locked(_LOCK, "an import"):
            new = {key: tree for key, tree in trees.items() if not cache.hold(cache.root() / key)}
            _require_room(list(new.values()))
            with tempfile.TemporaryDirectory(prefix=f".{_LOCK}.", dir=cache.root()) as staging:
                for key, tree in new.items():
                    cache.progress(f"unpacking {key}")
                    _unpack(tree, archive, Path(staging, key))
                for key, tree in trees.items():
                    _commit(tree, Path(staging, key))
    return list(new), [key for key in trees if key not in new]


@contextlib.contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise LabError(f"cannot import {file}: {error}") from error
    except (
        *(ValueError, EOFError, NotImplementedError, OverflowError, RecursionError),
        *(zipfile.BadZipFile, zlib.error, msgspec.DecodeError),
    ) as error:
        raise LabError(
            f"{file} is damaged, or is not from `nvmelab cache export` ({str(error)[:300]}), "
            "so nothing was imported: copy or export it again"
        ) from error


def _member(archive: zipfile.ZipFile, name: str, title: str) -> zipfile.ZipInfo:
    if not (member := archive.NameToInfo.get(name)):
        raise ValueError(f"it lacks {title}")
    # The other methods can expand without limit in one read. The flag is that of encryption.
    methods = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    if member.compress_type not in methods or member.flag_bits & 1:
        raise ValueError(f"{title} is encrypted, or compressed in an unknown way")
    return member


def _manifest(archive: zipfile.ZipFile) -> Manifest:
    member = _member(archive, MANIFEST, "a manifest")
    if member.file_size > MOST_MANIFEST_BYTES:
        raise ValueError(f"its manifest is larger than {MOST_MANIFEST_BYTES >> 20} MiB")
    with archive.open(member) as stream:
        manifest = msgspec.json.decode(stream.read(member.file_size), type=Manifest)
    for key, tree in manifest.entries.items():
        if not cache.KEY.fullmatch(key):
            raise ValueError(f"{key!r} is not the name of an entry")
        paths, folders = [*tree.directories, *tree.files, *tree.links], {"", *tree.directories}
        if len(set(paths)) < len(paths):
            raise ValueError(f"{key} has a path twice")
        # Since each parent is a directory of the entry, nothing is written through a link.
        for path in paths:
            if not _PATH.fullmatch(path) or path.rpartition("/")[0] not in folders:
                raise ValueError(f"the path {path!r} is not within {key}")
        for path, each in tree.files.items():
            if _member(archive, each.sha256, path).file_size != each.size:
                raise ValueError(f"{path} of {key} does not have its listed size")
    return manifest


def _require_room(trees: list[Tree]) -> None:
    block = os.statvfs(cache.root()).f_bsize
    needed = sum(each.size for tree in trees for each in tree.files.values())
    needed += block * sum(len(t.files) + len(t.directories) + len(t.links) for t in trees)
    if needed > (free := shutil.disk_usage(cache.root()).free):
        raise LabError(
            f"the import takes {needed // 10**6:,} MB, and {cache.root()} has {free // 10**6:,} MB "
            "free: run `nvmelab cache prune`, or set NVMELAB_CACHE to a directory with room"
        )


def _unpack(tree: Tree, archive: zipfile.ZipFile, entry: Path) -> None:
    """Owners, times and special mode bits are not kept, so it is the same for every user."""
    for folder in (entry, *(entry / name for name in sorted(tree.directories))):
        folder.mkdir()
        folder.chmod(0o755)
    for name, each in tree.files.items():
        digest = hashlib.sha256()
        with archive.open(each.sha256) as member, (entry / name).open("xb") as copy:
            while chunk := member.read(_CHUNK):
                digest.update(chunk)
                copy.write(chunk)
        if digest.hexdigest() != each.sha256:
            raise ValueError(f"{name} of {entry.name} does not have its listed SHA-256")
        (entry / name).chmod(0o755 if each.executable else 0o644)
    for name, target in tree.links.items():
        (entry / name).symlink_to(target)
    # One link can lead through another, so they are judged together.
    for name in tree.links:
        if not _stays_inside(entry / name, entry):
            raise ValueError(f"the link {name} leads out of {entry.name}")


def _stays_inside(link: Path, entry: Path) -> bool:
    """Whether it does so wherever the entry is put."""
    text = os.path.normpath(link.parent.relative_to(entry) / link.readlink())
    if text.partition("/")[0] in ("", ".."):
        return False
    return Path(os.path.realpath(link)).is_relative_to(entry.resolve())


def _commit(tree: Tree, staged: Path) -> None:
    place = cache.root() / staged.name
    with cache.locked(staged.name, staged.name):
        if not os.path.lexists(place):
            staged.rename(place)
    # An entry that was here already may be a substitute only on the other machine.
    for name in tree.files:
        if name.startswith(SUBSTITUTE) and "/" not in name:
            (place / name).touch()
