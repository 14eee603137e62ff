"""Sets two runs side by side: of one device before and after a change, or of two devices."""

from dataclasses import dataclass
from typing import Literal, get_args

from nvmelab.errors import LabError
from nvmelab.report.drift import between, of, software_of
from nvmelab.report.results import Drift, Result, Results, name_of, route_of, went_wrong

Kind = Literal[
    "fails only in the second",
    "runs only in the first",
    "fails only in the first",
    "runs only in the second",
    "fails in both",
]
KINDS: tuple[Kind, ...] = get_args(Kind)
WORSE = KINDS[:2]


@dataclass(frozen=True)
class Pair:
    """One case in the two runs. It may be absent from one."""

    first: Result | None
    second: Result | None

    @property
    def test(self) -> Result:
        test = self.second or self.first
        assert test
        return test

    @property
    def kind(self) -> Kind | None:
        """None if it passes in both, or runs in neither. An error counts as failing."""
        first, second = _state(self.first), _state(self.second)
        if second == "fails":
            return "fails in both" if first == "fails" else "fails only in the second"
        if first == second:
            return None
        if second == "idle":
            return "runs only in the first"
        return "fails only in the first" if first == "fails" else "runs only in the second"


@dataclass(frozen=True)
class Comparison:
    first: Results
    second: Results
    groups: dict[Kind, list[Pair]]
    """Without empty ones."""
    alike: int
    """How many cases are in no group."""

    @property
    def drift(self) -> list[Drift]:
        """Between the two runs, and within either."""
        within = (d for run in (self.first, self.second) for d in of(run) if d["against"] == "part")
        return [*between(software_of(self.first), software_of(self.second), "first run"), *within]

    @property
    def verdict(self) -> Literal["no worse", "worse", "incomplete"]:
        """Of the second run."""
        if "incomplete" in (self.first["verdict"], self.second["verdict"]):
            return "incomplete"
        return "worse" if any(kind in self.groups for kind in WORSE) else "no worse"


def compare(first: Results, second: Results) -> Comparison:
    """Cases pair by path and kernel; by path alone where each run has it with only one kernel."""
    routes = _routes(first), _routes(second)
    loose = {
        path for path, own in routes[0].items() if len(own) == len(routes[1].get(path, ())) == 1
    }

    def key(test: Result) -> tuple[str, str]:
        return name_of(test), test["path"] if test["path"] in loose else route_of(test)

    old, new = ({key(test): test for test in run["tests"]} for run in (first, second))
    if old.keys().isdisjoint(new):
        raise LabError(
            "the two runs have no test in common on any path: "
            "run both with the same selectors, --path and --kernel"
        )
    pairs = [Pair(old.get(each), new.get(each)) for each in old | new]
    groups = {kind: found for kind in KINDS if (found := [p for p in pairs if p.kind == kind])}
    return Comparison(first, second, groups, len(pairs) - sum(map(len, groups.values())))


def _routes(results: Results) -> dict[str, set[str]]:
    routes: dict[str, set[str]] = {}
    for test in results["tests"]:
        routes.setdefault(test["path"], set()).add(route_of(test))
    return routes


def _state(test: Result | None) -> Literal["idle", "fails", "passes"]:
    if not test or test["outcome"] == "skipped":
        return "idle"
    return "fails" if went_wrong(test) else "passes"
