"""The kernels that `--kernel` names: Debian's, or by its path a user's own."""

import os
from pathlib import Path

from nvmelab.bench import cache, debian, own_kernel, tools
from nvmelab.bench.kernel_files import BOOT_MODULES, BZIMAGE, CONFIG, VMLINUX, elf_of, pack_modules
from nvmelab.errors import LabError

KERNELS = {"6.1": "bookworm", "6.12": "trixie", "latest": "trixie-backports"}
"""The suite whose kernel each name stands for."""
DEFAULT_KERNEL = "latest"
CHOICES = f"{', '.join(KERNELS)}, or the path of your own build"


def canonical(name: str) -> str:
    """One of KERNELS, or an absolute path that exists."""
    if (word := name.strip().lower()) in KERNELS:
        return word
    path = os.path.expanduser(name)  # noqa: PTH111 - pathlib raises for an unknown user
    if not os.path.exists(path):  # noqa: PTH110 - and takes "" for "."
        raise LabError(f"there is no kernel {name!r}: choose from {CHOICES}")
    return os.path.abspath(path)  # noqa: PTH100


def kernel_entry(name: str) -> cache.Cached:
    name = canonical(name)
    return debian_kernel(name) if name in KERNELS else own_kernel.entry(Path(name))


def debian_kernel(name: str) -> debian.PinnedEntry:
    # Newer image packages keep the kernel and its modules in others.
    parts = "linux-(image|base|binary|modules)-[0-9]"
    request = debian.Request(KERNELS[name], alone=("linux-image-amd64",), follow=parts)
    recipe = (BOOT_MODULES, BZIMAGE, CONFIG, tools.SQUASHFS_OPTIONS)
    return debian.PinnedEntry(f"linux-{name}", f"Linux {name}", request, _build, recipe)


def _build(packages: debian.Packages, output: Path, tree: Path) -> None:
    packages.unpack(tree)
    (modules,) = [*tree.glob("lib/modules/*"), *tree.glob("usr/lib/modules/*")]
    image = next(tree.glob("boot/vmlinuz-*"), modules / "vmlinuz")
    (output / VMLINUX).write_bytes(elf_of(image.read_bytes()))
    image.rename(output / BZIMAGE)
    if not (modules / CONFIG).exists():
        (tree / f"boot/config-{modules.name}").rename(modules / CONFIG)
    pack_modules(modules, output, tree)
