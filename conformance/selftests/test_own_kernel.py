"""`--kernel` with a user's own build. Debian's files, laid out as one, stand in for it."""

import gzip
import os
import shutil
import struct
import subprocess

import pytest
from running import run_tests

from nvmelab.bench import cache, debian, kernel_files, kernels, own_kernel
from nvmelab.errors import LabError

RELEASE = "6.6.0-mine"
MODULES = [f"{module}.ko" for module in own_kernel.DRIVERS.values()]


def bzimage(release=RELEASE, elf=b"\x7fELF"):
    """As much of the boot protocol's header as nvmelab reads, and a payload."""
    setup, payload = bytearray(1024), gzip.compress(elf, compresslevel=0)
    setup[0x1F1], setup[0x202:0x206] = 1, b"HdrS"
    struct.pack_into("<H", setup, 0x20E, 0x100)
    struct.pack_into("<II", setup, 0x248, 0, len(payload))
    struct.pack_into("64s", setup, 0x300, f"{release} (me@here) #1".encode())
    return bytes(setup) + payload


def config(drivers="m", **changes):
    options = dict.fromkeys(["PVH", *own_kernel.BUILT_IN], "y")
    options |= dict.fromkeys(own_kernel.DRIVERS, drivers) | changes
    return "".join(f"CONFIG_{name}={value}\n" for name, value in options.items()).encode()


def lay_out(root, files):
    for name, contents in files.items():
        if contents is not None:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(contents)
    return root


BUILD = {
    "arch/x86/boot/bzImage": bzimage(),
    ".config": config(),
    "modules.order": "\n".join(MODULES).replace(".ko", ".o").encode(),
    **dict.fromkeys(MODULES, b""),
}
INSTALLED = {f"boot/vmlinuz-{RELEASE}": bzimage(), f"boot/config-{RELEASE}": config("y")}


def entry(path):
    own_kernel.entry.cache_clear()
    return kernels.kernel_entry(str(path))


@pytest.fixture
def tidy():
    """Removes what a test has added to the cache."""
    before = set(cache.root().glob("linux-own-*"))
    yield
    for added in set(cache.root().glob("linux-own-*")) - before:
        shutil.rmtree(added)


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        ({"Makefile": b""}, "build or install the kernel first"),
        (BUILD | {"arch/x86/boot/bzImage": b"text"}, "not an x86 bzImage"),
        (BUILD | {"arch/x86/boot/bzImage": bzimage("6/../../x")}, "not an x86 bzImage"),
        (BUILD | {"nvme.ko": None}, "lacks nvme.ko: run `make modules`"),
        (BUILD | {".config": config(VIRTIO_BLK="n")}, "build it with CONFIG_VIRTIO_BLK$"),
        (BUILD | {".config": config(BINFMT_SCRIPT="m")}, "build it with CONFIG_BINFMT_SCRIPT=y"),
        (INSTALLED | {"boot/vmlinuz-7.0": bzimage("7.0")}, "several kernels.*boot/vmlinuz-7.0"),
        (INSTALLED | {f"boot/config-{RELEASE}": config()}, f"put lib/modules/{RELEASE}"),
    ],
)
def test_a_kernel_that_cannot_be_a_guest_is_refused(tmp_path, files, complaint):
    with pytest.raises(LabError, match=complaint):
        entry(lay_out(tmp_path, files))


@pytest.mark.parametrize("changed", ["arch/x86/boot/bzImage", "nvme.ko"])
def test_a_rebuild_is_noticed(tmp_path, changed):
    first = entry(lay_out(tmp_path, BUILD)).key
    assert entry(tmp_path).key == first

    os.utime(tmp_path / changed, (0, 0))

    assert entry(tmp_path).key != first


@pytest.mark.usefixtures("tidy")
def test_a_package_with_built_in_drivers_replaces_its_last_build(tmp_path):
    control = b"Package: linux\nVersion: 1\nArchitecture: all\nMaintainer: me\nDescription: x\n"
    tree = lay_out(tmp_path / "tree", INSTALLED | {"DEBIAN/control": control})
    package = tmp_path / "linux.deb"
    subprocess.run(["dpkg-deb", "--build", tree, package], check=True, capture_output=True)
    first = entry(package).get()
    os.utime(package, (0, 0))

    second = entry(package).get()

    assert (second / kernel_files.VMLINUX).read_bytes() == b"\x7fELF"
    assert not first.exists()


@pytest.mark.usefixtures("tidy")
def test_a_build_tree_boots(tmp_path):
    cached = kernels.kernel_entry("6.1").get()
    modules = {
        file.name.partition("-")[2]: file.read_bytes()
        for file in (cached / kernel_files.BOOT_DIRECTORY).iterdir()
    }
    image = bzimage(elf=(cached / kernel_files.VMLINUX).read_bytes())
    files = {"arch/x86/boot/bzImage": image, "modules.order": "\n".join(modules).encode()}
    tree = lay_out(tmp_path / "my büild,1", {**files, **modules, ".config": config()})
    source = """
        @pytest.mark.parametrize("n", [1])
        def test_boots(guest, n):
            assert guest.release.startswith("6.1.")
    """

    run = run_tests(tmp_path, source, f"--kernel={tree.name}")

    assert run.status == 0, run.output
    assert [(t["kernel"], t["parameters"]) for t in run.results["tests"]] == [(str(tree), "1")]
    shutil.rmtree(tree)


@pytest.mark.slow
@pytest.mark.usefixtures("tidy")
def test_a_real_image_boots_with_and_without_pvh_in_one_run(tmp_path):
    package = tmp_path / "package"
    with debian.archive(kernels.KERNELS["6.1"]) as archive:
        archive.unpack(archive.dependencies("linux-image-amd64"), package)
    (image,) = package.glob("boot/vmlinuz-*")
    boot = kernels.kernel_entry("6.1").get() / kernel_files.BOOT_DIRECTORY
    needed = {file.name.partition("-")[2] for file in boot.iterdir()}
    modules = {f.name: f.read_bytes() for f in package.rglob("*.ko") if f.name in needed}
    order = "\n".join(modules).encode()
    files = {"arch/x86/boot/bzImage": image.read_bytes(), "modules.order": order, **modules}
    shutil.rmtree(package)
    for name, pvh in (("plain", "n"), ("pvh", "y")):
        lay_out(tmp_path / name, files | {".config": config(PVH=pvh)})
    source = """
        def test_entry(guest, nvmelab_route):
            # The PVH entry makes up a setup header, of this version of the boot protocol.
            (version,) = guest.agent.read_files("/sys/kernel/boot_params/version").values()
            assert (version == "0x020c") == nvmelab_route.kernel.endswith("/pvh")
    """

    run = run_tests(tmp_path, source, "--kernel=plain", "--kernel=pvh")

    found = [(test["kernel"], test["outcome"]) for test in run.results["tests"]]
    assert found == [(str(tmp_path / name), "passed") for name in ("plain", "pvh")], run.output
