"""A guest in which nvmelab itself runs, with this machine's Python from a read-only share."""

import contextlib
import sys
from dataclasses import dataclass
from pathlib import Path

from running import NVMELAB, Finished

import nvmelab
from nvmelab.agent import program
from nvmelab.bench import agent_binary, cache
from nvmelab.bench.emulator import Emulator
from nvmelab.bench.guest import SHARE, Guest
from nvmelab.bench.kernels import DEFAULT_KERNEL
from nvmelab.bench.qemu import vfio_user_device

_ENTER_HOST = f"""
mount -t 9p -o ro,trans=virtio,version=9p2000.L,msize=262144,cache=loose host /mnt &&
for each in dev proc sys; do mount --rbind /$each /mnt/$each; done &&
mount -t tmpfs run /mnt/run && mkdir /mnt/run/out && mount --bind {SHARE} /mnt/run/out &&
cp /usr/local/bin/{agent_binary.NAME} /mnt/run
"""


@dataclass
class Machine:
    guest: Guest
    emulator: Emulator
    out: Path

    def run(self, *arguments, timeout):
        """`nvmelab run` on the guest's drive. Its output is also printed as it comes."""
        variables = {
            "PYTHONPATH": Path(nvmelab.__file__).parents[1],
            "NVMELAB_AGENT": f"/run/{agent_binary.NAME}",
            "NVMELAB_CACHE": cache.root(),
            "NVMELAB_STATE": "/run/state",
            "TMPDIR": "/run",
        }
        argv = ["chroot", "/mnt", "env", *(f"{name}={v}" for name, v in variables.items())]
        argv += [*NVMELAB, "run", "--target=device:/dev/nvme0", "--out=/run/out", *arguments]
        output = bytearray()

        def take(piece):
            output.extend(piece)
            sys.stdout.buffer.write(piece)
            sys.stdout.flush()

        streams = program.Streams(take, take)
        status = program.stream(self.guest.agent, program.Program(argv), streams, timeout)
        self.guest.output("sync")
        return Finished(status, output.decode(), self.out)


@contextlib.contextmanager
def machine(out, profile, *settings):
    host = ["-fsdev", "local,id=host,path=/,readonly=on,security_model=none,multidevs=remap"]
    host += ["-device", "virtio-9p-pci,fsdev=host,mount_tag=host"]
    with (
        Emulator(str(profile), settings) as emulator,
        Guest(DEFAULT_KERNEL, vfio_user_device(emulator.socket) + host, out, emulator) as guest,
    ):
        guest.output(_ENTER_HOST)
        yield Machine(guest, emulator, out)
