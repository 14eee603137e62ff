"""What the cache should hold for this version of nvmelab and its lock, and what it does hold."""

import contextlib
import os
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from nvmelab import native
from nvmelab.bench import agent_binary, cache, clang, initramfs, kernels, packages, rootfs, tools
from nvmelab.bench.debian import PinnedEntry, lock
from nvmelab.bench.qemu import DEBIAN_QEMU

_UNFINISHED = re.compile(r"\.(.+)\.\w+")
"""The name of scratch space, which has the name of its lock in it."""
_FOR_BUILDS = "libvfio-user-"
"""A build of the emulator uses this entry without holding it."""
_DAY = 24 * 3600


def stock_sets() -> list[PinnedEntry]:
    """An entry for each set of packages that nvmelab's own lock pins."""
    return [
        *(DEBIAN_QEMU, tools.TOOLS, rootfs.ROOT),
        *map(kernels.debian_kernel, kernels.KERNELS),
        *(tools.SECILC, clang.CLANG, agent_binary.LIBURING, agent_binary.SHARED_LIBURING),
    ]


def essential() -> list[cache.Cached]:
    """What every guest needs, whatever its kernel."""
    return [DEBIAN_QEMU, tools.TOOLS, rootfs.ROOT]


def locked_package_lists() -> list[list[str]]:
    """The lists of further packages that the project's lock pins."""
    names = (name for name in lock.project() if name.startswith(packages.SET_PREFIX))
    return [name.removeprefix(packages.SET_PREFIX).split() for name in names]


def fetch(chosen: Sequence[str], package_lists: Sequence[Sequence[str]]) -> list[Path]:
    """Fill the cache for the suite and for `shell`, and return the entries that they need."""
    linux = [kernels.kernel_entry(name) for name in chosen]
    needed = [*essential(), tools.SECILC, *linux]
    if not native.prebuilt("agent"):
        needed += [agent_binary.LIBURING, agent_binary.SHARED_LIBURING]
    paths = [e.get(retry=True) if isinstance(e, PinnedEntry) else e.get() for e in needed]
    paths += [agent_binary.agent_entry(shared).get() for shared in (False, True)]
    paths += [initramfs.get(kernel).parent for kernel in linux]
    for names in package_lists:
        paths.append(packages.root_with(names, chosen[0]).parent)
        paths.append(packages.base_entry(chosen[0]).get())
    return list(dict.fromkeys(paths))


@dataclass(frozen=True)
class Item:
    """A directory that nvmelab has made in the cache."""

    path: Path
    lock: str
    """The name of the lock under which it is built."""
    used: float
    """When it was last used, in seconds since 1970."""
    wanted: bool
    """Whether this nvmelab and its lock would use it, and could not make it with no network."""

    @property
    def name(self) -> str:
        return str(self.path.relative_to(cache.root()))

    @property
    def is_entry(self) -> bool:
        return bool(cache.KEY.fullmatch(self.name))

    @property
    def is_unfinished(self) -> bool:
        return self.name.startswith(".")

    def in_use(self) -> bool:
        try:
            with contextlib.ExitStack() as stack:
                # Nothing is being built in a cache that cannot be written.
                if os.access(cache.root() / cache.LOCKS / self.lock, os.W_OK):
                    stack.enter_context(cache.locked(self.lock, None))
                stack.enter_context(cache.sole_use(self.path))
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def remove(self) -> bool:
        """False if it is in use."""
        if not self.is_unfinished:
            return cache.remove(self.path, self.lock)
        with contextlib.suppress(BlockingIOError), cache.locked(self.lock, None):
            shutil.rmtree(self.path, ignore_errors=True)
            return True
        return False


def items() -> list[Item]:
    """All that is ours. Each such directory has a file in `locks`, which no stranger's has."""
    wanted, found = {entry.path for entry in _wanted()}, []
    for path, name in _candidates():
        with contextlib.suppress(FileNotFoundError):
            if (cache.root() / cache.LOCKS / name).exists() and not path.is_symlink():
                is_wanted = path in wanted or path.name.startswith(_FOR_BUILDS)
                found.append(Item(path, name, path.stat().st_mtime, is_wanted))
    return sorted(found, key=lambda item: item.name)


def prunable(days: float | None) -> list[Item]:
    """What is not wanted and has not been used for so long. With no `days`, all that may go."""
    if days is None:
        return [item for item in items() if not item.name.startswith(_FOR_BUILDS)]
    before = time.time() - days * _DAY
    return [i for i in items() if i.is_unfinished or (not i.wanted and i.used <= before)]


def _wanted() -> list[cache.Cached]:
    kernel = kernels.DEFAULT_KERNEL
    return [
        *stock_sets(),
        *(agent_binary.agent_entry(shared) for shared in (False, True)),
        packages.base_entry(kernel),
        *(packages.entry(names, kernel) for names in locked_package_lists()),
    ]


def _candidates() -> Iterator[tuple[Path, str]]:
    """The directories that are named as ours are, each with the name of its lock."""
    for path in filter(Path.is_dir, cache.root().glob("*")):
        if cache.KEY.fullmatch(path.name) or path.name == cache.BYTECODE:
            yield path, path.name
        elif found := _UNFINISHED.fullmatch(path.name):
            yield path, found[1]
        elif path.name == cache.APT and not path.is_symlink():
            yield from ((each, f"{cache.APT}-{each.name}") for each in path.glob("*/"))
