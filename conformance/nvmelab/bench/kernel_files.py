"""Turns a kernel's image and modules into the files that a guest boots from."""

import gzip
import lzma
import shutil
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from nvmelab.bench import cache, tools

BOOT_MODULES = ("virtio_pci", "virtio_console", "virtio_blk", "squashfs", "overlay", "nvme")
VMLINUX = "vmlinux"
BZIMAGE = "bzImage"
MODULES_IMAGE = "modules.squashfs"
BOOT_DIRECTORY = "boot-modules"
"""BOOT_MODULES and what they need, with names that sort in the order to load them."""
CONFIG = "config"
"""The kernel's configuration, in its directory of modules."""
MODULE_SUFFIXES = (".ko", ".ko.xz", ".ko.zst", ".ko.gz")

_XZ, _ZSTD, _GZIP = b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"\x1f\x8b"


def release_of(image: Path) -> str | None:
    """What `uname -r` will say. None if the file is not a bzImage."""
    with image.open("rb") as file:
        setup = file.read(0x10200)
    # The fields header and kernel_version of the x86 boot protocol.
    if setup[0x202:0x206] != b"HdrS":
        return None
    text = setup[0x200 + int.from_bytes(setup[0x20E:0x210], "little") :]
    return text.partition(b"\0")[0].partition(b" ")[0].decode(errors="replace")


def elf_of(image: bytes) -> bytes:
    """The ELF file in a bzImage. QEMU boots it directly, which spares the guest the unpacking.

    With an unusual compression it is the bzImage itself, which QEMU boots too.
    """
    # The fields setup_sects, payload_offset and payload_length.
    offset, length = struct.unpack_from("<II", image, 0x248)
    start = (image[0x1F1] + 1) * 512 + offset
    payload = image[start : start + length]
    if payload.startswith(_GZIP):
        return decompress(payload)
    # To the others, Linux's build appends the unpacked size.
    return decompress(payload[:-4]) if payload.startswith((_XZ, _ZSTD)) else image


def pack_modules(modules: Path, output: Path, scratch: Path) -> None:
    """`modules` is a directory of the scratch space that is named after the release."""
    cache.progress(f"  indexing the modules of {modules.name}")
    # kmod looks under lib/modules or usr/lib/modules, depending on how it was built.
    base = scratch / "base"
    (base / "lib/modules").mkdir(parents=True)
    (base / "usr").symlink_to(".")
    modules = modules.rename(base / "lib/modules" / modules.name)
    packed = [file for file in modules.rglob("*.ko.*") if file.name.endswith(MODULE_SUFFIXES)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(_decompress_module, packed))
    tools.run("usr/sbin/depmod", "--basedir", base, modules.name)
    _copy_boot_modules(modules, output / BOOT_DIRECTORY)
    tools.make_squashfs(modules.parent, output / MODULES_IMAGE)


def module_name(file: str | Path) -> str:
    return Path(file).name.partition(".")[0].replace("-", "_")


def decompress(data: bytes) -> bytes:
    if data.startswith(_XZ):
        return lzma.decompress(data)
    if data.startswith(_GZIP):
        return gzip.decompress(data)
    return tools.run("usr/bin/zstd", "--decompress", "--stdout", feed=data)


def _decompress_module(file: Path) -> None:
    file.with_suffix("").write_bytes(decompress(file.read_bytes()))
    file.unlink()


def _copy_boot_modules(modules: Path, destination: Path) -> None:
    # "MODULE: DEPENDENCY...", to be loaded from right to left. Built-in modules have no line.
    lines = (modules / "modules.dep").read_text().replace(":", "").splitlines()
    chains = {module_name(chain[0]): chain for chain in map(str.split, lines)}
    order = dict.fromkeys(file for name in BOOT_MODULES for file in chains.get(name, [])[::-1])
    destination.mkdir()
    for position, file in enumerate(order):
        shutil.copy(modules / file, destination / f"{position:02}-{Path(file).name}")
