"""Multiplies tests by routes, and puts them in the order that needs the fewest boots."""

import pytest

from nvmelab.bench.request import Bench
from nvmelab.errors import Unsupported
from nvmelab.needs import Capability
from nvmelab.paths.base import FEATURES, Feature
from nvmelab.plugin.options import Options
from nvmelab.plugin.routes import KERNEL, NOWHERE, ROUTE_FIXTURE, STATION, Route, Station, case_of


def needs_of(item: pytest.Item) -> list[Feature | Capability]:
    """What a test declares, and what its fixtures imply."""
    implied = [Feature.TRANSPORT] if "driver" in getattr(item, "fixturenames", ()) else []
    return [*implied, *(need for mark in item.iter_markers("needs") for need in mark.args)]


def is_skipped(item: pytest.Item) -> bool:
    """Whether it is already known that a test will need no device."""
    return item.get_closest_marker("skip") is not None


class Planning:
    def __init__(self, options: Options) -> None:
        self._routes = options.routes()
        self._kernels = [None, *options.kernels]
        self._target = options.target
        self._elsewhere = Route(KERNEL) if options.target.no_kernel else NOWHERE
        """The route of a test that needs a guest, if there is none."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        used = metafunc.fixturenames
        if ROUTE_FIXTURE not in used:
            return
        routes = [route for route in self._routes if (route.path == KERNEL) != ("path" in used)]
        if "guest" in used or metafunc.definition.get_closest_marker("bench"):
            routes = [route for route in routes if route.kernel]
        metafunc.parametrize(ROUTE_FIXTURE, routes or [self._elsewhere], ids=str)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        ranks: dict[pytest.Item, tuple[int, ...]] = {}
        benches: dict[Bench | None, int] = {None: 0}
        for item in items:
            if not (case := case_of(item)):
                ranks[item] = ()
            elif case.route == Route(KERNEL):
                item.stash[STATION], ranks[item] = Station(None), (len(self._kernels),)
                item.add_marker(pytest.mark.skip(reason=str(self._target.no_kernel)), append=False)
            elif case.route != NOWHERE:
                station = item.stash[STATION] = Station(case.route.kernel, self._bench_of(item))
                ranks[item] = (
                    self._kernels.index(station.kernel),
                    benches.setdefault(station.bench, len(benches)),
                    self._routes.index(case.route),
                )
                _skip_if_path_cannot(item, case.route.path)
        if routeless := [item for item in items if item not in ranks]:
            config.hook.pytest_deselected(items=routeless)
        items[:] = sorted(ranks, key=ranks.__getitem__)

    def _bench_of(self, item: pytest.Item) -> Bench | None:
        mark = item.get_closest_marker("bench")
        if not mark or (mark.kwargs.get("by_default") and not self._target.is_default):
            return None
        bench: Bench = mark.args[0]
        try:
            self._target.for_bench(bench)
        except Unsupported as reason:
            item.add_marker(pytest.mark.skip(reason=str(reason)))
        return bench


def _skip_if_path_cannot(item: pytest.Item, path: str) -> None:
    for need in needs_of(item):
        if isinstance(need, Feature) and need not in FEATURES.get(path, ()):
            item.add_marker(pytest.mark.skip(reason=f"the {path} path cannot {need.value}"))
            return
