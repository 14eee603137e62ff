"""Values that depend on the version of Linux."""

from collections.abc import Mapping
from dataclasses import dataclass

from nvmelab.bench import version
from nvmelab.bench.guest import Guest

_BANNER = "/proc/sys/kernel/version"


@dataclass(frozen=True)
class ByVersion:
    """`oldest` holds until the first of `changes`, and each of those until the next.

    Name the release that made a change, so that kernels between ours get the right answer. A
    backport is a change and its reversal: `{"6.12.40": new, "6.13": old, "6.16": new}`.
    """

    oldest: object
    changes: Mapping[str, object]

    def at(self, wanted: version.Version) -> object:
        reached = [name for name in self.changes if version.first_of(name) <= wanted]
        return self.changes[max(reached, key=version.first_of)] if reached else self.oldest


def running_version(guest: Guest) -> version.Version:
    return version.running(guest.release, guest.agent.read_files(_BANNER)[_BANNER])
