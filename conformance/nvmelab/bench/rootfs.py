"""The guest's root file system: Debian packages, unpacked into a read-only image."""

import shutil
from pathlib import Path

from nvmelab.bench import debian, tools
from nvmelab.bench.process import run_tool

SUITE = "trixie"
PACKAGES = (
    *("base-files", "base-passwd", "bash", "coreutils", "dash", "diffutils", "findutils", "grep"),
    *("gzip", "kmod", "libc-bin", "mount", "ncurses-base", "ncurses-bin", "procps", "sed", "tar"),
    *("btrfs-progs", "e2fsprogs", "fdisk", "fio", "nvme-cli", "pciutils", "python3", "strace"),
    *("util-linux", "zonefs-tools"),
    # Users and devices. The first spares udev its dependency on the whole of systemd.
    *("systemd-standalone-sysusers", "libpam-runtime", "login", "passwd", "udev"),
    # The rest of what Debian calls essential, on which any package may rely without saying so.
    *("bsdutils", "debianutils", "dpkg", "hostname", "init-system-helpers", "mawk", "perl-base"),
    *("sysvinit-utils", "busybox-static"),
)
UNWANTED = ("usr/share/doc", "usr/share/info", "usr/share/locale", "usr/share/man")
# What the packages' maintainer scripts would have put in place.
COPIES = {
    "etc/passwd": "usr/share/base-passwd/passwd.master",
    "etc/group": "usr/share/base-passwd/group.master",
    "etc/profile": "usr/share/base-files/profile",
    "etc/nsswitch.conf": "usr/share/libc-bin/nsswitch.conf",
    "etc/shells": "usr/share/debianutils/shells",
}
PAM = {
    f"etc/pam.d/common-{name}": f"{name.partition('-')[0]} required pam_unix.so\n"
    for name in ("account", "auth", "password", "session", "session-noninteractive")
}
FILES = PAM | {"etc/hosts": "127.0.0.1 localhost nvmelab\n::1 localhost\n", "etc/fstab": ""}
LINKS = {"etc/mtab": "/proc/self/mounts"}
UDEV_GROUPS = ("input", "kvm", "render", "sgx")
DIRECTORIES = ("mnt", "usr/local/bin")
# No init system would hear the request, so these act at once.
SCRIPTS = dict.fromkeys(
    ("usr/sbin/halt", "usr/sbin/poweroff", "usr/sbin/reboot"),
    "#!/bin/sh\nexec busybox poweroff -f\n",
)
IMAGE = "root.squashfs"
REQUEST = debian.Request(SUITE, PACKAGES, for_dpkg=True)


def _build(packages: debian.Packages, output: Path, tree: Path) -> None:
    packages.unpack(tree, UNWANTED)
    for directory in DIRECTORIES:
        (tree / directory).mkdir(parents=True, exist_ok=True)
    for copy, original in COPIES.items():
        shutil.copy(tree / original, tree / copy)
    for file, text in FILES.items():
        (tree / file).write_text(text)
    for link, target in LINKS.items():
        (tree / link).symlink_to(target)
    for script, text in SCRIPTS.items():
        (tree / script).write_text(text)
        (tree / script).chmod(0o755)
    _add_udev_groups(tree)
    _fill_gaps_with_busybox(tree)
    _restore_modes(tree)
    tools.make_squashfs(tree, output / IMAGE)


def _add_udev_groups(tree: Path) -> None:
    """udev's rules name groups that Debian's list lacks."""
    with (tree / "etc/group").open("a") as groups:
        groups.writelines(f"{name}:x:{gid}:\n" for gid, name in enumerate(UDEV_GROUPS, 990))


def _fill_gaps_with_busybox(tree: Path) -> None:
    """awk, vi, less, hexdump and so on."""
    present = {file.name for file in tree.glob("usr/*bin/*")}
    for applet in set(run_tool([tools.busybox(), "--list"]).decode().split()) - present:
        (tree / "usr/bin" / applet).symlink_to("busybox")


def _restore_modes(tree: Path) -> None:
    """Undo the user's umask, so that the guest's other users can run programs."""
    run_tool(["chmod", "-R", "go+rX", tree])
    for directory in ("tmp", "var/tmp"):
        (tree / directory).chmod(0o1777)


ROOT = debian.PinnedEntry(
    "root",
    "the guest's root file system",
    REQUEST,
    _build,
    (UNWANTED, COPIES, FILES, LINKS, UDEV_GROUPS, DIRECTORIES, SCRIPTS, tools.SQUASHFS_OPTIONS),
)


def extract(tree: Path, *programs: str) -> list[list[str]]:
    """Unpack programs of the guest's, and return the arguments that run each on this machine."""
    libraries = "usr/lib/x86_64-linux-gnu"
    options = ("-quiet", "-no-progress", "-d", tree)
    tools.run("usr/bin/unsquashfs", *options, ROOT.get() / IMAGE, *programs, libraries)
    # Their users look for these by absolute paths.
    for library in (tree / libraries).glob("ceph/*.so.*"):
        (library.parents[1] / library.name).symlink_to(library)
    return [debian.program(tree, path) for path in programs]
