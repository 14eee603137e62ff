"""Compiles policy.cil with Debian's secilc, and puts it in force in a guest."""

from pathlib import Path

from nvmelab.agent.process import Syscall
from nvmelab.bench import cache, debian
from nvmelab.bench.process import run_tool

SOURCE = Path(__file__).with_name("policy.cil")
SUITE = "trixie"
FORMAT = 31
"""Linux has read this version of the format since 4.13."""
MOUNT_POINT = "/sys/fs/selinux"


def _compile(output, scratch):
    with debian.archive(SUITE) as archive:
        archive.unpack_with_dependencies(["secilc"], scratch)
    files = ["--output", output / "policy", "--filecontext", scratch / "contexts", SOURCE]
    run_tool([*debian.program(scratch, "usr/bin/secilc"), f"--policyvers={FORMAT}", *files])


POLICY = cache.Entry("selinux", "an SELinux policy", (SUITE, FORMAT, SOURCE.read_text()), _compile)


def load(agent, root):
    """A policy cannot be unloaded, but it denies nothing until `enforce`."""
    if not agent.read_files(f"{MOUNT_POINT}/enforce"):
        policy = (POLICY.get() / "policy").read_bytes()
        root.call(Syscall.MOUNT, "selinuxfs", MOUNT_POINT, "selinuxfs")
        root.write_file(f"{MOUNT_POINT}/load", policy)


def enforce(root, on):
    root.write_file(f"{MOUNT_POINT}/enforce", b"1" if on else b"0")


def label(root, path, type_name):
    context = _context(type_name)
    root.call(Syscall.SETXATTR, path, "security.selinux", context, len(context))


def enter(process, type_name):
    process.write_file("/proc/self/attr/current", _context(type_name))


def _context(type_name):
    return f"system_u:object_r:{type_name}".encode()
