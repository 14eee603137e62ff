"""Decides, from what a test declares, on which routes it runs and what is started for it."""

from dataclasses import dataclass, field

from nvmelab.bench.request import Bench
from nvmelab.errors import Unsupported
from nvmelab.harness.areas import USUAL_DRIVE
from nvmelab.harness.routes import KERNEL, Route, SessionKey
from nvmelab.needs import Capability
from nvmelab.paths.base import FEATURES, Feature
from nvmelab.report.results import Reference, Unplanned
from nvmelab.targets.base import Target

NO_GUEST = "the test needs a guest, and the run has none"
NO_CONTROL = "only the emulator has a control socket, by which the test causes faults"


@dataclass
class Declared:
    """What a test says of itself, in pytest's marks and fixtures or in Robot's tags."""

    requirement: str = ""
    references: list[Reference] = field(default_factory=list)
    provisional: str | None = None
    needs: list[Feature | Capability] = field(default_factory=list)
    by_path: bool = True
    """Whether it runs on each path. If not, it runs once on each kernel."""
    guest: bool = False
    control: bool = False
    """Whether it needs the emulator's control socket."""
    bench: Bench | None = None
    bench_optional: bool = False
    """Whether the bench gives way to a device that the user chose."""
    foundation_for: tuple[str, ...] = ()
    """The kinds of command that it is the plainest test of."""
    drives: tuple[str, ...] = ()
    """The suite's drives that suit it, from the best."""

    @property
    def conditions(self) -> list[str]:
        optional = (n.condition for n in self.needs if isinstance(n, Capability) and n.optional)
        return list(dict.fromkeys(optional))

    def is_for(self, route: Route) -> bool:
        in_guest = self.guest or (self.bench and not self.bench_optional)
        return self.by_path != (route.path == KERNEL) and bool(route.kernel or not in_guest)

    def obstacle(self, route: Route, target: Target) -> str | None:
        """Why a route that the test is for cannot carry it, if it cannot."""
        for need in self.needs:
            if isinstance(need, Feature) and (reason := lacking(route, need)):
                return reason
        if self.control and not target.has_control:
            return NO_CONTROL
        if self.bench and not self.bench_optional:
            return _bench_obstacle(self.bench, target)
        return None

    def session_key(self, route: Route, target: Target) -> SessionKey:
        bench = self.bench
        if (
            bench
            and self.bench_optional
            and (not target.is_default or _bench_obstacle(bench, target))
        ):
            bench = None
        if not target.is_default or (bench and bench.profile):
            return SessionKey(route.kernel, bench)
        return SessionKey(
            route.kernel, bench, next(filter(target.for_drive, self.drives), USUAL_DRIVE)
        )

    def unplanned(self, id: str, reason: str) -> Unplanned:
        return Unplanned(
            id=id,
            reason=reason,
            references=self.references,
            requirement=self.requirement,
            provisional=self.provisional,
            conditions=self.conditions,
        )


def lacking(route: Route, feature: Feature) -> str | None:
    """The reason, if the route's path lacks the feature."""
    path = "ioctl" if route.path == KERNEL else route.path
    return None if feature in FEATURES[path] else f"the {path} path cannot {feature.value}"


def _bench_obstacle(bench: Bench, target: Target) -> str | None:
    try:
        target.for_bench(bench)
    except Unsupported as reason:
        return str(reason)
    return None
