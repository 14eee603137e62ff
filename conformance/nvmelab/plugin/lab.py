"""Owns the one rig that is alive, and replaces it when it is lost or another is needed."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack

from nvmelab.bench import guest
from nvmelab.bench.qemu import find_qemu
from nvmelab.bench.request import Bench
from nvmelab.errors import LabError
from nvmelab.plugin.rigs import DirectRig, GuestRig, HostRig, PreloadRig, Rig
from nvmelab.plugin.routes import Station
from nvmelab.report.results import GuestFacts
from nvmelab.targets.base import Target
from nvmelab.targets.host import HostTarget
from nvmelab.targets.preload import PreloadTarget

ATTEMPTS = 2
"""After this many failed starts in a row, a rig's remaining tests are errors without a wait."""


class Lab:
    """Rigs are told apart by their station."""

    def __init__(self, target: Target, kernel_options: Sequence[str] = ()) -> None:
        self._target = target
        self._kernel_options = kernel_options
        self._resources = ExitStack()
        self._station: Station | None = None
        self._started: set[str | None] = set()
        self._failures: dict[Station, list[LabError]] = {}
        self.rig: Rig | None = None
        self.device: dict[str, str] = {}
        self.guests: dict[str, GuestFacts] = {}
        self.announce: Callable[[str], None] = lambda activity: None
        """Told of each boot, since one takes seconds."""

    def prepare(self, kernels: Iterable[str]) -> None:
        """Fetch whatever the run will need, with progress on stderr."""
        self._target.prepare()
        for kernel in kernels:
            guest.prepare(kernel)

    def has_started(self, kernel: str | None) -> bool:
        return kernel in self._started

    def switch_to(self, station: Station) -> None:
        """Make `rig` a live one of this station."""
        if self.rig and self._station == station:
            return
        self.close()
        failures = self._failures.setdefault(station, [])
        if len(failures) >= ATTEMPTS:
            raise LabError(f"not tried, since the target did not come back: {failures[-1]}")
        try:
            self.rig = self._start(station)
        except LabError as error:
            self.close()
            failures.append(error)
            raise
        self._station = station
        self._started.add(station.kernel)
        failures.clear()

    def close(self) -> None:
        """End the rig, if there is one."""
        self.rig = None
        self._resources.close()

    def _start(self, station: Station) -> Rig:
        try:
            if station.kernel:
                rig: Rig = self._boot(station.kernel, station.bench)
            elif isinstance(self._target, HostTarget):
                rig = HostRig(self._target, self._resources)
            elif isinstance(self._target, PreloadTarget):
                rig = PreloadRig(self._target, self._resources)
            else:
                target = self._target.for_bench(station.bench) if station.bench else self._target
                rig = DirectRig(target, self._resources)
            self.device = self.device or rig.identity()
        except (AssertionError, OSError) as error:
            raise LabError(f"the target could not be started: {error}") from error
        return rig

    def _boot(self, kernel: str, bench: Bench | None) -> GuestRig:
        target, options, title = self._target, self._kernel_options, f"kernel {kernel}"
        if bench:
            target, options = target.for_bench(bench), [*bench.kernel_options, *options]
            title += f", bench {bench.name}"
        self.announce(f"booting the guest ({title})")
        rig = GuestRig(target, kernel, self._resources, options)
        self.guests[kernel] = GuestFacts(
            kernel=kernel,
            release=rig.guest.release,
            accelerator=rig.guest.accelerator,
            qemu=find_qemu().version,
        )
        return rig
