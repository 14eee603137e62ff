"""Debian's programs for making guest images, run from the cache."""

from pathlib import Path

from nvmelab.bench import debian
from nvmelab.bench.process import run_tool

SUITE = "trixie"
PACKAGES = ("busybox-static", "kmod", "squashfs-tools", "zstd")
# LZ4 is the cheapest to read back in an emulated guest.
_LAYOUT = ("-comp", "lz4", "-b", "32K")
SQUASHFS_OPTIONS = (*_LAYOUT, "-all-root", "-no-xattrs", "-no-duplicates")

TOOLS = debian.PinnedEntry("tools", "the image tools", debian.Request(SUITE, PACKAGES))
SECILC = debian.PinnedEntry("secilc", "SELinux's compiler", debian.Request(SUITE, ("secilc",)))
"""The kernel tests compile their policy with it."""


def busybox() -> Path:
    """A static binary, which runs on the host and in a guest."""
    return TOOLS.get() / "usr/bin/busybox"


def run(path: str, *arguments: str | Path, feed: bytes = b"") -> bytes:
    """Run the tool at a path such as "usr/sbin/depmod", and return its output."""
    return run_tool([*debian.program(TOOLS.get(), path), *arguments], feed)


def make_squashfs(tree: Path, image: Path) -> None:
    run("usr/bin/mksquashfs", tree, image, "-quiet", "-no-progress", *SQUASHFS_OPTIONS)


def tar_to_squashfs(archive: Path, image: Path) -> None:
    """Owners and capabilities are kept, whoever runs this."""
    program = debian.program(TOOLS.get(), "usr/bin/mksquashfs")
    options = ("-tar", "-quiet", "-no-progress", "-no-duplicates", *_LAYOUT)
    root = ("-root-mode", "755", "-root-uid", "0", "-root-gid", "0")
    run_tool(["sh", "-c", 'exec "$@" <"$0"', archive, *program, "-", image, *options, *root])
