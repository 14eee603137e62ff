"""The initramfs: init.sh, the modules that it loads, and the agent."""

import functools
import shutil
from pathlib import Path

from nvmelab.bench import agent_binary, cache, kernel_files, tools
from nvmelab.bench.process import run_tool

INIT = Path(__file__).with_name("init.sh")
MOUNT_POINTS = ("changes", "dev", "images/modules", "images/root", "proc", "root")
IMAGE = "initramfs.cpio"


def get(kernel: cache.Cached) -> Path:
    agent = agent_binary.agent_entry()
    modules, program = kernel.get() / kernel_files.BOOT_DIRECTORY, agent.get() / agent_binary.NAME
    recipe = (kernel.key, tools.TOOLS.get().name, agent.key, INIT.read_bytes(), MOUNT_POINTS)
    build = functools.partial(_build, modules, program)
    return cache.Entry("initramfs", f"the initramfs of {kernel.title}", recipe, build).get() / IMAGE


def _build(modules: Path, agent: Path, output: Path, tree: Path) -> None:
    for directory in MOUNT_POINTS:
        (tree / directory).mkdir(parents=True)
    shutil.copytree(modules, tree / "modules")
    for name, file in {"init": INIT, "busybox": tools.busybox(), agent.name: agent}.items():
        shutil.copyfile(file, tree / name)
        (tree / name).chmod(0o755)
    names = "".join(f"{file.relative_to(tree)}\n" for file in sorted(tree.rglob("*")))
    cpio = ["cpio", "-o", "-H", "newc", "-R", "0:0"]
    (output / IMAGE).write_bytes(run_tool([tools.busybox(), *cpio], names.encode(), cwd=tree))
