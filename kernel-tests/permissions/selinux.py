"""Compiles policy.cil with Debian's secilc, and puts it in force in a guest."""

from pathlib import Path

from nvmelab.agent.process import Syscall
from nvmelab.bench import cache, debian
from nvmelab.bench.process import run_tool
from nvmelab.bench.tools import SECILC

SOURCE = Path(__file__).with_name("policy.cil")
FORMAT = 31
"""Linux has read this version of the format since 4.13."""
MOUNT_POINT = "/sys/fs/selinux"


def _compile(output, scratch):
    secilc = debian.program(SECILC.get(), "usr/bin/secilc")
    files = ["--output", output / "policy", "--filecontext", scratch / "contexts", SOURCE]
    run_tool([*secilc, f"--policyvers={FORMAT}", *files])


def _policy():
    recipe = (SECILC.get().name, FORMAT, SOURCE.read_text())
    return cache.Entry("selinux", "an SELinux policy", recipe, _compile).get() / "policy"


def load(agent, root):
    """A policy cannot be unloaded, but it denies nothing until `enforce`."""
    if not agent.read_files(f"{MOUNT_POINT}/enforce"):
        policy = _policy().read_bytes()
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
