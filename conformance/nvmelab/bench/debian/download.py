"""Fetches pinned files from their suite's mirror, or else from a fallback, and checks them."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from nvmelab.bench import cache
from nvmelab.bench.debian import apt, mirrors
from nvmelab.bench.debian.lock import Pin, PinSet
from nvmelab.errors import LabError


class Unavailable(LabError):
    """No mirror gave some of the pinned files."""

    def __init__(self, missing: Sequence[Pin], logs: dict[str, str]) -> None:
        self.missing = missing
        first = missing[0]
        others = f" and {len(missing) - 1} more" if missing[1:] else ""
        self.problem = (
            f"cannot fetch {first.package} {first.version}{others} "
            f"from {mirrors.mirror(first.suite)}"
        )
        super().__init__(
            f"{self.problem}: check the network and the proxy settings, set {mirrors.VARIABLE} to "
            "another mirror, or use `nvmelab cache import`",
            logs,
        )


def fetch(wanted: PinSet, directory: Path) -> list[Path]:
    """The files, each named NAME.deb. Raises `Unavailable`."""
    directory.mkdir()
    missing: list[Pin] = []
    logs: dict[str, str] = {}
    for suite, date in wanted.snapshots.items():
        pins = [pin for pin in wanted.pins if pin.suite == suite]
        for address in (mirrors.address(suite), *mirrors.fallbacks(suite, date)):
            size, shown = sum(pin.size for pin in pins), mirrors.shown(address)
            cache.progress(f"  fetching {size / 1e6:.1f} MB of Debian {suite} from {shown}")
            log = _download(address, pins, directory)
            faults = {pin: fault for pin in pins if (fault := _check(pin, directory))}
            if not (pins := list(faults)):
                break
            lines = [*log.splitlines()[-20:], *list(faults.values())[:20]]
            logs[f"{suite} at {shown}"] = "\n".join(lines)
        missing += pins
    if missing:
        raise Unavailable(missing, logs)
    return [directory / f"{pin.package}.deb" for pin in wanted.pins]


def _download(address: str, pins: Sequence[Pin], directory: Path) -> str:
    """Where there is apt, it knows how this machine reaches a mirror."""
    if apt.is_installed():
        return apt.download(address, pins, directory)
    from nvmelab.bench.debian import client  # A run with a warm cache does not wait for urllib.

    return client.download(address, pins, directory)


def _check(pin: Pin, directory: Path) -> str | None:
    """What is wrong with the file, if anything is. A wrong one is removed."""
    file = directory / f"{pin.package}.deb"
    if not file.exists():
        return f"{pin.file} did not arrive"
    with file.open("rb") as stream:
        if hashlib.file_digest(stream, "sha256").hexdigest() == pin.sha256:
            return None
    file.unlink()
    return f"{pin.file} does not have the pinned SHA-256"
