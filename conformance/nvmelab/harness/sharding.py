"""Cuts a run into parts of about equal length, in the same way on every machine."""

import hashlib
from collections.abc import Hashable, Iterable, Mapping

from nvmelab.errors import LabError
from nvmelab.gate.baseline import Key
from nvmelab.harness import costs
from nvmelab.harness.areas import USUAL_DRIVE
from nvmelab.harness.routes import Case, SessionKey
from nvmelab.report.results import Shard


def key_of(case: Case) -> Key:
    return Key.of(case.selector, case.route.path, case.route.kernel)


def digest(cases: Iterable[Case]) -> str:
    """The same for every shard of one run."""
    return hashlib.sha256(ascii(sorted(map(key_of, cases))).encode()).hexdigest()[:16]


def share(cases: Mapping[Case, SessionKey], shard: Shard) -> set[Case]:
    """A guest of its own stays whole, since it costs a boot. So does a file on one route."""
    units: dict[Hashable, list[Case]] = {}
    for case, key in cases.items():
        file = case.id.partition("::")[0]
        units.setdefault(key if has_own_guest(key) else (case.route, file), []).append(case)
    if shard["count"] > len(units):
        raise LabError(
            f"these tests cannot be cut into {shard['count']} shards: ask for {len(units)} at most"
        )

    def cost(unit: list[Case]) -> float:
        boot = costs.BOOT if has_own_guest(cases[unit[0]]) else 0
        return boot + sum(costs.of_case(case.route.path) for case in unit)

    loads = [0.0] * shard["count"]
    own: set[Case] = set()
    for unit in sorted(units.values(), key=cost, reverse=True):
        lightest = loads.index(min(loads))
        loads[lightest] += cost(unit)
        if lightest + 1 == shard["index"]:
            own.update(unit)
    return own


def has_own_guest(key: SessionKey) -> bool:
    """As opposed to the guest with the usual drive or the user's, which most tests share."""
    return bool(key.kernel and (key.bench or key.drive not in (None, USUAL_DRIVE)))
