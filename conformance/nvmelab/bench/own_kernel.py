"""A user's own kernel: a build tree, an installed tree, an image in either, or a .deb."""

import functools
import hashlib
import io
import lzma
import re
import shutil
import zlib
from dataclasses import dataclass
from pathlib import Path

from nvmelab.bench import cache, kernel_files, tools
from nvmelab.bench.debian import deb
from nvmelab.errors import LabError

DRIVERS = {
    "BLK_DEV_NVME": "nvme",
    "VIRTIO_PCI": "virtio_pci",
    "VIRTIO_CONSOLE": "virtio_console",
    "VIRTIO_BLK": "virtio_blk",
    "SQUASHFS": "squashfs",
    "OVERLAY_FS": "overlay",
}
"""The options that may be y or m, with their modules."""
BUILT_IN = (
    *("BINFMT_ELF", "BINFMT_SCRIPT", "BLK_DEV_INITRD", "BLK_DEV_INTEGRITY", "DEVTMPFS", "IO_URING"),
    *("PCI_MSI", "PROC_FS", "SERIAL_8250_CONSOLE", "SQUASHFS_LZ4", "SYSFS", "TMPFS", "UNIX98_PTYS"),
)

_BUILT_IMAGE = "arch/x86/boot/bzImage"
_MODULE_ROOTS = ("lib/modules", "usr/lib/modules")
_INDEXES = ("modules.builtin", "modules.builtin.modinfo", "modules.order")
# Ubuntu's dpkg compresses with zstd.
_DECOMPRESSORS: deb.Decompressors = {
    **deb.DECOMPRESSORS,
    ".zst": lambda member: io.BytesIO(kernel_files.decompress(member.read())),
}


@dataclass(frozen=True)
class _Kernel:
    image: Path
    release: str
    config: Path | None
    files: dict[str, Path]
    """What belongs in its directory of modules, by the name there."""


# Once for a process, so that all the boots of a run are of one build.
@functools.cache
def entry(path: Path) -> cache.Entry:
    """Any change to the kernel's files makes another entry, which replaces the last."""
    try:
        sources = [path]
        if not _is_package(path):
            kernel = _examine(path, path)
            sources = [kernel.image, *filter(None, [kernel.config]), *kernel.files.values()]
        stamps = [(str(file), (s := file.stat()).st_size, s.st_mtime_ns) for file in sources]
    except OSError as error:
        raise LabError(f"cannot read the kernel {path}: {error}") from error
    name = f"linux-own-{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    recipe = (stamps, kernel_files.BOOT_MODULES, kernel_files.BZIMAGE, tools.SQUASHFS_OPTIONS)
    return cache.Entry(name, f"Linux from {path}", recipe, functools.partial(_build, name, path))


def _is_package(path: Path) -> bool:
    return path.suffix == ".deb" and path.is_file()


def _build(name: str, path: Path, output: Path, scratch: Path) -> None:
    tree = path
    if _is_package(path):
        deb.unpack([path], tree := scratch / "package", decompressors=_DECOMPRESSORS)
    try:
        kernel = _examine(tree, path)
        image = kernel.image.read_bytes()
        (output / kernel_files.BZIMAGE).write_bytes(image)
        # QEMU enters an ELF kernel by its PVH note.
        if kernel.config and _options(kernel.config).get("PVH"):
            image = kernel_files.elf_of(image)
        (output / kernel_files.VMLINUX).write_bytes(image)
        modules = scratch / "modules" / kernel.release
        modules.mkdir(parents=True)
        for there, file in kernel.files.items():
            (modules / there).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, modules / there)
        if kernel.config:
            shutil.copyfile(kernel.config, modules / kernel_files.CONFIG)
        kernel_files.pack_modules(modules, output, scratch)
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise LabError(f"cannot read the kernel {path}: {error}") from error
    for earlier in cache.root().glob(f"{name}-*"):
        cache.release(earlier)
        cache.remove(earlier, earlier.name)


def _examine(path: Path, shown: Path) -> _Kernel:
    image = _image_in(path, shown) if path.is_dir() else path
    release = kernel_files.release_of(image) if image.is_file() else None
    if not release or not re.fullmatch(r"\d[^/]*", release):
        raise LabError(
            f"{image if path == shown else shown} is not an x86 bzImage: "
            "give a build tree, an installed tree, a bzImage in one, or a .deb"
        )
    if image.resolve().match(_BUILT_IMAGE):
        kernel = _built(image, release, image.resolve().parents[3])
    else:
        kernel = _installed(image, release)
    _require_drivers(kernel, shown)
    return kernel


def _image_in(tree: Path, shown: Path) -> Path:
    patterns = (_BUILT_IMAGE, "boot/vmlinuz-*", *(f"{root}/*/vmlinuz" for root in _MODULE_ROOTS))
    for pattern in patterns:
        match sorted(image for image in tree.glob(pattern) if image.suffix != ".old"):
            case [image]:
                return image
            case [_, *_] as images:
                names = ", ".join(str(image.relative_to(tree)) for image in images)
                raise LabError(f"{shown} holds several kernels: give the path of one of {names}")
    raise LabError(
        f"{shown} has neither {_BUILT_IMAGE} nor boot/vmlinuz-*: build or install the kernel first"
    )


def _built(image: Path, release: str, tree: Path) -> _Kernel:
    files = {name: tree / name for name in _INDEXES if (tree / name).exists()}
    # Not every .ko in the tree: those of an earlier configuration stay behind.
    listed = files["modules.order"].read_text().split() if "modules.order" in files else []
    for name in (Path(line).with_suffix(".ko") for line in listed):
        if not name.is_absolute() and ".." not in name.parts and (tree / name).exists():
            files[f"kernel/{name}"] = tree / name
    return _Kernel(image, release, _first(tree / ".config"), files)


def _installed(image: Path, release: str) -> _Kernel:
    beside = [image.parent] if image.parent.name == release else []
    modules = _first(*beside, *(image.parent.parent / root / release for root in _MODULE_ROOTS))
    configs, files = [image.with_name(f"config-{release}")], {}
    if modules:
        configs.append(modules / "config")
        for file in sorted(modules.rglob("*")):
            if file.name.endswith(kernel_files.MODULE_SUFFIXES) or file.name in _INDEXES:
                files[str(file.relative_to(modules))] = file
    return _Kernel(image, release, _first(*configs), files)


def _first(*paths: Path) -> Path | None:
    return next((path for path in paths if path.exists()), None)


def _options(config: Path) -> dict[str, str]:
    return dict(re.findall(r"^CONFIG_(\w+)=([ym])$", config.read_text(errors="replace"), re.M))


def _require_drivers(kernel: _Kernel, shown: Path) -> None:
    modules = {kernel_files.module_name(name) for name in kernel.files}
    if kernel.config:
        options = _options(kernel.config)
    elif index := kernel.files.get("modules.builtin"):
        present = modules | set(map(kernel_files.module_name, index.read_text().split()))
        found = [option for option, module in DRIVERS.items() if module in present]
        options = dict.fromkeys([*BUILT_IN, *found], "y")
    else:
        return  # An image by itself says nothing until it is booted.
    lacking = [f"CONFIG_{option}" for option in DRIVERS if option not in options]
    lacking += [f"CONFIG_{option}=y" for option in BUILT_IN if options.get(option) != "y"]
    if lacking:
        raise LabError(f"the kernel {shown} cannot be a guest: build it with {', '.join(lacking)}")
    wanted = [module for option, module in DRIVERS.items() if options[option] == "m"]
    if absent := [f"{module}.ko" for module in wanted if module not in modules]:
        raise LabError(
            f"the kernel {shown} lacks {', '.join(absent)}: run `make modules`, or put "
            f"lib/modules/{kernel.release} in one tree with its boot directory"
        )
