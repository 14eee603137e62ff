"""A namespace on a running Linux, as fio reads it."""

import re
import shlex
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from nvmelab import native
from nvmelab.agent import program
from nvmelab.agent.client import Agent
from nvmelab.agent.nodes import Namespace, Nodes
from nvmelab.bench.agent_binary import COMPILER
from nvmelab.bench.process import run_tool
from nvmelab.errors import LabError
from nvmelab.experiments.fio.job import Engine, Job, Reading

MIB = 1 << 20
PATIENCE = 60
"""The seconds that a program may take beyond its work."""
SLOWEST_FILL = 10 * MIB
"""In bytes a second."""
RAMP_MS = 100
IOCTL_SOURCE = Path(__file__).with_name("pread_by_ioctl.c")
IOCTL_LIBRARY = "pread_by_ioctl.so"
_NOT_FOUND = 127
_QUEUE = "queue/logical_block_size,queue/zoned,queue/io_poll"


class Run(NamedTuple):
    command: str
    reading: Reading
    interrupts: int | None
    """Of the controller's I/O queues, if they have vectors of their own."""

    @property
    def all_reads(self) -> float:
        """With an estimate of those in the ramp, whose interrupts are counted too."""
        return self.reading.reads + self.reading.iops * RAMP_MS / 1000


class Drive:
    """The start of one namespace: that with this NSID, or else the first that fio can read."""

    def __init__(
        self, agent: Agent, nodes: Nodes, nsid: int | None, region: int, resources: ExitStack
    ) -> None:
        self._agent, self._resources = agent, resources
        self._controller = nodes.name
        self._library: str | None = None
        self.fio_version = self._fio(["fio", "--version"], PATIENCE).strip()
        self.nsid, self.nodes = self._choose(nodes.namespaces(), nsid)
        disk = self._disk(self.nodes)
        self.block_size = int(disk["logical_block_size"])
        self.polls = disk["io_poll"] == "1"
        self.region = min(region, int(disk["size"]) * 512 // MIB * MIB)
        model = f"/sys/class/nvme/{self._controller}/model"
        self.model = agent.read_files(model).get(model, "")

    def obstacle(self, job: Job) -> str | None:
        """Why the job would not measure what it says."""
        if job.polled and not self.polls:
            return (
                "Linux has no poll queue for this controller, and would use interrupts "
                "(on PCIe, boot with nvme.poll_queues=1)"
            )
        if (limit := self.nodes.max_transfer) and job.size > limit:
            return f"one command carries at most {limit} bytes here"
        return None

    def fill(self) -> None:
        options = ["--rw=write", "--bs=1M", "--direct=1", "--end_fsync=1"]
        argv = self._command(str(self.nodes.block), options)
        self._fio(argv, PATIENCE + self.region / SLOWEST_FILL)

    def read(self, job: Job, seconds: float, seed: int, *, timed: bool) -> Run:
        """`timed` has fio time each read, which slows it."""
        options = [
            *("--readonly", "--rw=randread", "--norandommap", f"--randseed={seed}"),
            *("--time_based", f"--runtime={seconds * 1000:.0f}ms", f"--ramp_time={RAMP_MS}ms"),
            *([] if timed else ["--gtod_reduce=1"]),
            *job.options(self.block_size),
        ]
        node = self.nodes.block if job.engine.on_block_node else self.nodes.generic
        argv = self._command(str(node), options)
        if job.engine is Engine.IOCTL:
            namespace = [f"NVMELAB_NSID={self.nsid}", f"NVMELAB_BLOCK_SIZE={self.block_size}"]
            argv = ["env", f"LD_PRELOAD={self._ioctl_library()}", *namespace, *argv]
        before = self._interrupts()
        reading = Reading.parse(self._fio(argv, PATIENCE + seconds))
        after = self._interrupts()
        interrupts = None if before is None or after is None else after - before
        return Run(shlex.join(argv), reading, interrupts)

    def _command(self, node: str, options: Sequence[str]) -> list[str]:
        common = ["--output-format=json", "--name=nvmelab", "--thread", "--disk_util=0"]
        place = [f"--filename={node}", "--allow_file_create=0", f"--size={self.region}"]
        return ["fio", *common, *place, *options]

    def _fio(self, argv: Sequence[str], timeout: float) -> str:
        result = program.run(self._agent, program.Program(argv), timeout)
        if result.status == _NOT_FOUND:
            raise LabError(
                "the experiment needs fio on the machine that has the drive: "
                "install it there, as with `apt-get install fio`",
                {"its messages": result.stderr},
            )
        if result.status:
            raise LabError(
                f"`{shlex.join(argv)}` exited with status {result.status}",
                {"fio's messages": result.stderr + result.stdout.partition("{")[0]},
            )
        return result.stdout

    def _choose(self, namespaces: dict[int, Namespace], nsid: int | None) -> tuple[int, Namespace]:
        if nsid is not None and nsid not in namespaces:
            known = ", ".join(map(str, sorted(namespaces))) or "none"
            raise LabError(f"there is no namespace {nsid}: Linux has nodes for {known}")
        faults = []
        for candidate in sorted(namespaces) if nsid is None else [nsid]:
            if not (fault := self._fault(namespaces[candidate])):
                return candidate, namespaces[candidate]
            faults.append(f"namespace {candidate} {fault}")
        raise LabError(
            f"{'; '.join(faults) or 'the controller has no namespace'}: "
            "use an NVM namespace of 1 MiB or more, without zones or metadata"
        )

    def _fault(self, namespace: Namespace) -> str | None:
        if not namespace.block:
            return "has no block node"
        disk = self._disk(namespace)
        if disk["zoned"] != "none":
            return "is zoned"
        if namespace.separate_metadata or disk.get("metadata_bytes", "0") != "0":
            return "has metadata"
        return "is too small, as Linux sees it" if int(disk["size"]) * 512 < MIB else None

    def _disk(self, namespace: Namespace) -> dict[str, str]:
        name = PurePosixPath(str(namespace.block)).name
        files = self._agent.read_files(f"/sys/block/{name}/{{size,metadata_bytes,{_QUEUE}}}")
        return {PurePosixPath(path).name: text for path, text in files.items()}

    def _interrupts(self) -> int | None:
        # /proc/interrupts is more than the agent reads of a file, with many processors.
        actions = self._agent.read_files("/sys/kernel/irq/*/actions")
        vectors = [
            str(PurePosixPath(path).with_name("per_cpu_count"))
            for path, names in actions.items()
            if re.search(rf"\b{self._controller}q[1-9]", names)
        ]
        if not vectors:
            return None
        counts = self._agent.read_files("{" + ",".join(vectors) + "}")
        return sum(int(count) for text in counts.values() for count in text.split(","))

    def _ioctl_library(self) -> str:
        """Its path on the drive's machine, where it stays until `resources` are closed."""
        if self._library is None:
            path = self._run(["mktemp", "--tmpdir", "nvmelab-XXXXXXXX.so"]).strip()
            self._resources.callback(self._remove, path)
            with tempfile.TemporaryDirectory() as scratch:
                built = Path(native.prebuilt("ioctl") or scratch, IOCTL_LIBRARY)
                if not built.exists():
                    compile_ioctl_library(built)
                with built.open("rb") as contents:
                    self._run(["cp", "/dev/stdin", path], contents.fileno())
            self._library = path
        return self._library

    def _remove(self, path: str) -> None:
        if not self._agent.channel.broken:
            self._run(["rm", "-f", path])

    def _run(self, argv: Sequence[str], stdin: int | None = None) -> str:
        output = bytearray()
        streams = program.Streams(output.extend, output.extend, stdin)
        status = program.stream(self._agent, program.Program(argv), streams, PATIENCE)
        if status:
            raise LabError(f"`{shlex.join(argv)}` failed: {output.decode(errors='replace')}")
        return output.decode(errors="replace")


def compile_ioctl_library(output: Path, *extra_flags: str) -> None:
    # Linked with nothing, it takes whichever C library fio has.
    flags = ["-shared", "-fPIC", "-nostdlib", "-O2", "-Wall", "-Wextra", "-D_GNU_SOURCE"]
    run_tool([COMPILER, *flags, *extra_flags, IOCTL_SOURCE, "-o", output])
