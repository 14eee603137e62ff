"""Linux's own NVMe target, which the guest's driver reaches by nvme-loop."""

import json
import os
from contextlib import ExitStack
from pathlib import Path

from nvmelab.bench.process import RunDirectory
from nvmelab.errors import LabError
from nvmelab.targets.base import GuestDevice, Target

SCRIPT = Path(__file__).with_name("nvmet.sh")
DISKS = {
    # The second is sparse, with addresses above 2^32.
    "nvm": (1 << 30, (2 << 40) + (1 << 30)),
    "zns": (),
}
"""By profile, the sizes of the scratch disks that the script makes namespaces of."""


class NvmetTarget(Target):
    name = "nvmet"
    no_direct = "it is a fabrics target, with no PCIe function"

    def __init__(self, profile: str = "nvm") -> None:
        if profile not in DISKS:
            raise LabError(
                f"nvmet has no profile {profile!r}: choose {' or '.join(DISKS)}, "
                "or use --target emulator"
            )
        self._profile = profile

    def options(self) -> dict[str, str | list[str]]:
        return {"profile": self._profile}

    def for_drive(self, name: str) -> Target | None:
        return NvmetTarget(name) if name in DISKS else None

    def check_kernel(self, kernel: str) -> None:
        if kernel == "6.1":
            raise LabError(
                "Debian's Linux 6.1 has no nvme-loop, which the nvmet target needs: "
                "use --kernel 6.12, latest, or your own build with CONFIG_NVME_TARGET_LOOP"
            )

    def prepare(self) -> None:
        """All of it comes with the guest's kernel."""

    def for_guest(self, resources: ExitStack) -> GuestDevice:
        folder = resources.enter_context(RunDirectory()).path
        arguments = []
        for number, size in enumerate(DISKS[self._profile]):
            image = folder / f"scratch{number}"
            image.touch()
            os.truncate(image, size)
            file = {
                "driver": "file",
                "node-name": image.name,
                "filename": str(image),
                "discard": "unmap",
                "cache": {"no-flush": True},
            }
            disk = {"driver": "virtio-blk-pci", "drive": image.name, "num-queues": 1}
            arguments += ["-blockdev", json.dumps(file), "-device", json.dumps(disk)]
        return GuestDevice(arguments, setup=["sh", "-c", SCRIPT.read_text(), "sh", self._profile])
