"""What each version of Linux is expected to do, as data. The `linux` fixture looks it up.

A test module declares its expectations at its top:

    WRITE_STREAMS = since("6.16")
    ON_A_BLOCK_NODE = ByVersion(-errno.EOPNOTSUPP, {"6.12": -errno.EINVAL})
    SELINUX = file_has("/proc/filesystems", "selinuxfs")
"""

import errno
import re
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType

import pytest

from nvmelab.bench import version
from nvmelab.bench.by_version import ByVersion, running_version
from nvmelab.bench.guest import Guest


def since(first: str) -> ByVersion:
    """True from this version on."""
    return ByVersion(False, {first: True})


def before(first: str) -> ByVersion:
    """True until this version, in which it is false."""
    return ByVersion(True, {first: False})


# Those that several modules need.
PI_AFTER_OTHER_METADATA = since("6.9")


@dataclass(frozen=True)
class Probed:
    """What depends on a kernel's configuration, so that the guest has to be asked."""

    probe: Callable[[Guest], object]


def file_has(path: str, pattern: str = "") -> Probed:
    """Whether a file of sysfs or procfs exists, and has a match for a regular expression."""
    return Probed(
        lambda guest: any(re.search(pattern, t) for t in guest.agent.read_files(path).values())
    )


class Linux:
    """The guest's kernel. With `--expect`, it is held to the expectations of another version."""

    def __init__(
        self,
        guest: Guest,
        held_to: version.Version | None,
        module: ModuleType,
        shown: dict[str, str],
    ) -> None:
        """`shown` gets each expectation of the test's `module` that is looked up."""
        self._guest, self._module, self._shown = guest, module, shown
        self.version = running_version(guest)
        self._held_to = held_to or self.version

    def expects(self, expectation: ByVersion | Probed):
        """The value that a test should assert. The report shows it, if the module has named it."""
        if isinstance(expectation, Probed):
            value = expectation.probe(self._guest)
        else:
            value = expectation.at(self._held_to)
        for name, declared in vars(self._module).items():
            if declared is expectation:
                self._shown[name] = _shown(value)
        return value

    def really(self, expectation: ByVersion):
        """The value for the kernel that is running, whatever `--expect` says."""
        return expectation.at(self.version)

    def require(self, feature: Probed, name: str) -> None:
        """Skip if the kernel lacks something that the test needs, but is not about."""
        if not self.expects(feature):
            pytest.skip(f"this kernel has no {name}")

    def avoid(self, hazard: ByVersion, why: str) -> None:
        """Skip if the running kernel has a defect that the test would set off."""
        if self.really(hazard):
            pytest.skip(why)


def _shown(value) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int) and -value in errno.errorcode:
        return f"-{errno.errorcode[-value]}"
    return str(getattr(value, "name", value))
