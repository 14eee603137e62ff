"""A guest with the emulator and the judges in it, and what to do about a judge that is wrong."""

import contextlib
import shutil
from dataclasses import dataclass

import pytest
from sources import JUDGES, VERSION

from nvmelab.bench.emulator import Emulator
from nvmelab.bench.guest import Guest
from nvmelab.bench.kernels import DEFAULT_KERNEL
from nvmelab.bench.qemu import vfio_user_device

SECONDS = 1800
"""nvme-cli's create_max_ns runs seven programs for each of 256 namespaces."""
GENERIC_NODE = "/dev/ng0n1"
_VERSIONS = {"fio": ("fio --version", "fio-{}"), "nvme-cli": ("nvme version", "nvme version {} ")}
# fio's scripts run nvme-cli through sudo. The guest has none, and its programs run as root.
_ADD_SUDO = (
    r"""printf '#!/bin/sh\nexec "$@"\n' >/usr/local/bin/sudo; chmod +x /usr/local/bin/sudo"""
)


@contextlib.contextmanager
def session(directory, profile, *settings):
    """Yields a guest that starts programs in a copy of the judges, which is left in `directory`."""
    shutil.copytree(JUDGES.get(), directory, dirs_exist_ok=True)
    with (
        Emulator(profile, settings) as emulator,
        Guest(DEFAULT_KERNEL, vfio_user_device(emulator.socket), directory, emulator) as guest,
    ):
        for package, (command, greeting) in _VERSIONS.items():
            version = (directory / package / VERSION).read_text()
            assert guest.output(command).startswith(greeting.format(version)), (
                f"the guest's {package} is not {version}: delete root-* and judges-* from the cache"
            )
        guest.output(_ADD_SUDO)
        yield guest


def run_judge(guest, command):
    """Run a judge, and return its status and all that it printed. pytest shows it on a failure."""
    guest.kernel_messages()
    result = guest.run(f"{{ {command}; }} 2>&1", SECONDS)
    print(f"$ {command}", result.stdout, "Linux logged:", *guest.kernel_messages(), sep="\n")
    return result.status, result.stdout


class KnownMistake(Exception):
    """A judge failed in the way that was expected of it."""


@dataclass(frozen=True)
class Mistake:
    """A case that fails through the judge's own fault. docs/results/judges.md explains each."""

    reason: str
    symptom: str
    """What the judge prints. To fail in another way, or to pass, fails the test."""

    @property
    def mark(self):
        return pytest.mark.xfail(reason=self.reason, raises=KnownMistake, strict=True)

    def recognise(self, output):
        if self.symptom in output:
            raise KnownMistake(self.symptom)
