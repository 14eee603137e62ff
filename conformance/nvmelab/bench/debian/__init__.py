"""Debian's packages, pinned by a lock file and unpacked as any user. See docs/reference/cache.md.

`lock` reads the pins, `download` fetches them from the `mirrors`, and `deb` unpacks them. `pinned`
makes an entry of the cache from those steps. Only `apt`, which chooses versions, needs a host
that is like Debian.
"""

from pathlib import Path

from nvmelab.bench.debian.apt import Archive, archive
from nvmelab.bench.debian.lock import Request
from nvmelab.bench.debian.mirrors import mirror
from nvmelab.bench.debian.pinned import Packages, PinnedEntry

__all__ = ["Archive", "Packages", "PinnedEntry", "Request", "archive", "mirror", "program"]


def program(tree: Path, path: str) -> list[str]:
    """The arguments that run a program of an unpacked tree with that tree's own libraries."""
    libraries = tree / "usr/lib/x86_64-linux-gnu"
    loader = libraries / "ld-linux-x86-64.so.2"
    return [str(loader), "--inhibit-cache", "--library-path", str(libraries), str(tree / path)]
