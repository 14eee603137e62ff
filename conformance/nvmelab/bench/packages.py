"""Root file systems with further Debian packages.

Maintainer scripts need to be root in the system that they configure, so dpkg runs in a guest. The
first such root configures the stock packages, and every other starts from that one.
"""

import functools
import shutil
from collections.abc import Sequence
from pathlib import Path

from nvmelab.agent.program import Program, Streams, stream
from nvmelab.bench import cache, debian, rootfs, tools
from nvmelab.bench.debian import deb, pinned
from nvmelab.bench.guest import Guest
from nvmelab.bench.hardware import MIB, Hardware
from nvmelab.bench.qemu import virtio_disk
from nvmelab.errors import LabError

SCRIPT = Path(__file__).with_name("install.sh")
SET_PREFIX = "root with "
"""In a lock file, the names of the further packages follow this."""
_STATUS = "status"
"""A copy of the root's list of installed packages, for the host's apt."""
_PROGRESS_STEP = 25


def root_with(packages: Sequence[str], kernel: str) -> Path:
    """The image of a root that has these packages. `kernel` runs dpkg, and leaves no trace."""
    rootfs.ROOT.get()
    if not (base_entry(kernel).ready or entry(packages, kernel).pinned):
        # A wrong name is refused before the minutes that the base takes.
        with debian.archive(rootfs.SUITE) as archive:
            archive.resolve(debian.Request(rootfs.SUITE, tuple(sorted(set(packages)))))
    base_entry(kernel).get()
    return entry(packages, kernel).get() / rootfs.IMAGE


def base_entry(kernel: str) -> debian.PinnedEntry:
    """The stock root, with its packages configured."""
    return debian.PinnedEntry(
        "root-configured",
        "a root with the guest's own packages configured",
        rootfs.REQUEST,
        functools.partial(_build, rootfs.ROOT.path, kernel),
        (rootfs.ROOT.key, SCRIPT.read_bytes()),
        set_name=rootfs.ROOT.name,
    )


def entry(packages: Sequence[str], kernel: str) -> debian.PinnedEntry:
    """It can be built or resolved once `base_entry` is in the cache."""
    base, names = base_entry(kernel), tuple(sorted(set(packages)))
    below = base.current
    return debian.PinnedEntry(
        "root-packages",
        f"a root with {', '.join(names)} configured",
        debian.Request(rootfs.SUITE, names, for_dpkg=True, over=below.digest if below else ""),
        functools.partial(_build, base.path, kernel),
        (base.key, names, SCRIPT.read_bytes()),
        set_name=SET_PREFIX + " ".join(names),
        installed=base.path / _STATUS,
    )


def _build(base: Path, kernel: str, packages: debian.Packages, output: Path, scratch: Path) -> None:
    below, stock = base / rootfs.IMAGE, not (base / _STATUS).exists()
    shutil.copyfile(base / pinned.CONTENTS, output / pinned.CONTENTS)
    (debs := scratch / "debs").mkdir()
    deb.write_uncompressed(packages.files, debs)
    (debs / "steps").write_text("".join(f"{step}\n" for step in packages.steps))
    size = cache.bytes_under(debs)
    tools.make_squashfs(debs, packed := scratch / "debs.squashfs")
    shutil.rmtree(debs)
    # What dpkg changes is held in memory, of which it may take half.
    memory = 2048 * MIB + 4 * size
    with (archived := scratch / "root.tar").open("wb") as file:
        file.truncate(memory + 8 * below.stat().st_size)
    disks = virtio_disk(packed, "debs", "cache=unsafe")
    disks += virtio_disk(archived, "archive", "cache=unsafe")
    hardware = Hardware(memory=memory, root=below)
    with Guest(kernel, disks, hardware=hardware, on_boot=lambda guest: None) as guest:
        _install(guest, sum(step.count(" ") for step in packages.steps), stock)
        (output / _STATUS).write_text(guest.run(["cat", "/var/lib/dpkg/status"]).stdout)
    tools.tar_to_squashfs(archived, output / rootfs.IMAGE)


def _install(guest: Guest, total: int, stock: bool) -> None:
    log, shown = bytearray(), 0

    def note(output: bytes) -> None:
        nonlocal shown
        log.extend(output)
        done = log.count(b"\nUnpacking ") + log.count(b"\nSetting up ")
        if done >= shown + _PROGRESS_STEP:
            shown = done
            cache.progress(f"  dpkg in a guest: {done} of {total} steps")

    handmade = [f"/{path}" for path in rootfs.PAM] if stock else []
    script = Program(["bash", "-c", SCRIPT.read_text(), "install", *handmade])
    if stream(guest.agent, script, Streams(note, note)):
        raise LabError(
            "dpkg could not configure the packages in a guest: leave out the one that it names",
            {"dpkg": "\n".join(log.decode(errors="replace").splitlines()[-40:])},
        )
