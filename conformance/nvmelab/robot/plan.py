"""Finds the tests that a command line names, and multiplies them by routes."""

import glob
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from robot.errors import DataError
from robot.running import TestCase, TestSuite, TestSuiteBuilder

from nvmelab.errors import LabError
from nvmelab.harness.options import Options
from nvmelab.harness.planning import NO_GUEST, Declared
from nvmelab.harness.routes import Case, Route, SessionKey
from nvmelab.report.results import Unplanned
from nvmelab.robot.tags import declared_by

SUITES = Path(__file__).with_name("suites")
_FOLDER = "robot"
"""What the ids of the packaged suites' tests start with."""


@dataclass(frozen=True)
class Filters:
    """As Robot's options of these names."""

    test: Sequence[str] = ()
    include: Sequence[str] = ()
    exclude: Sequence[str] = ()


@dataclass(frozen=True)
class Planned:
    """A test on one route."""

    case: Case
    key: SessionKey
    selector: Sequence[str]
    """The arguments that choose just this test."""


@dataclass
class Plan:
    selectors: Sequence[str]
    suite: TestSuite = field(default_factory=lambda: TestSuite("nvmelab"))
    cases: dict[str, Planned] = field(default_factory=dict)
    """In order, by Robot's id of the test in `suite`."""
    unplanned: list[Unplanned] = field(default_factory=list)


@dataclass(frozen=True)
class _Source:
    given: str
    suite: TestSuite


def stock_names() -> list[str]:
    return sorted(file.stem for file in SUITES.glob("*.robot"))


def make(selectors: Sequence[str], filters: Filters, options: Options) -> Plan:
    """Tests that share a device and a kernel come together, to share a boot."""
    sources = [_read(selector, filters) for selector in selectors or stock_names()]
    declared: dict[str, Declared] = {}
    for source in sources:
        _declare(source.suite, declared)
    if not declared:
        raise LabError("there is no test to run: check the files, --test, --include and --exclude")
    plan, target = Plan(selectors), options.target
    groups: dict[SessionKey, dict[Route, set[str]]] = {}
    obstacles: dict[str, list[str | None]] = {id: [] for id in declared}
    for route in options.routes():
        for id, each in declared.items():
            if each.is_for(route):
                obstacles[id].append(obstacle := each.obstacle(route, target))
                if not obstacle:
                    routes = groups.setdefault(each.session_key(route, target), {})
                    routes.setdefault(route, set()).add(id)
    for id, reasons in obstacles.items():
        if all(reasons):
            reason = next(filter(None, reasons), target.no_kernel or NO_GUEST)
            plan.unplanned.append(declared[id].unplanned(id, reason))
    if not groups:
        raise LabError(
            f"none of these tests can run, since {plan.unplanned[0]['reason']}: "
            "choose another --path or --target"
        )
    for key, routes in groups.items():
        for route, ids in routes.items():
            _add_group(plan, sources, key, route, ids)
    return plan


def id_of(test: TestCase) -> str:
    return f"{name_of_file(test.source)}::{test.name}"


def name_of_file(file: Path | None) -> str:
    """The same for a packaged suite wherever it is installed."""
    if file and file.parent.resolve() == SUITES.resolve():
        return f"{_FOLDER}/{file.name}"
    return os.path.relpath(file) if file else ""


def _read(selector: str, filters: Filters) -> _Source:
    given, _, test = selector.partition("::")
    stock = given.strip().lower().removeprefix(f"{_FOLDER}/").removesuffix(".robot")
    file = Path(given).expanduser()
    # A bare name is the packaged suite's, even beside a folder that is called the same.
    if stock in stock_names() and not file.is_file():
        given, file = stock, SUITES / f"{stock}.robot"
    elif not (given and file.exists()):
        raise LabError(
            f"there is no suite {given!r}: give a .robot file, a folder, or one of "
            + ", ".join(stock_names())
        )
    try:
        suite = TestSuiteBuilder(allow_empty_suite=True).build(file)
    except DataError as error:
        raise LabError(str(error)) from error
    if test and not suite.filter(included_tests=[glob.escape(test)]) and not suite.has_tests:
        raise LabError(f"{given} has no test {test!r}")
    suite.filter(
        included_tests=filters.test or None,
        included_tags=filters.include or None,
        excluded_tags=[*filters.exclude, "robot:exclude"],
    )
    return _Source(given, suite)


def _declare(suite: TestSuite, declared: dict[str, Declared]) -> None:
    """Add the suite's tests. One that an earlier selector has named is taken out of it."""
    earlier = set(declared)
    _keep(suite, {id_of(test) for test in suite.all_tests} - earlier)
    for test in suite.all_tests:
        if (id := id_of(test)) in declared:
            raise LabError(f"{id} is there twice: the report needs a name for each")
        try:
            declared[id] = declared_by(test, test.tags)
        except LabError as error:
            raise LabError(f"{id}: {error}") from error


def _keep(suite: TestSuite, ids: set[str]) -> None:
    suite.tests = [test for test in suite.tests if id_of(test) in ids]
    for child in suite.suites:
        _keep(child, ids)
    suite.suites = [child for child in suite.suites if child.has_tests]


def _add_group(
    plan: Plan, sources: Sequence[_Source], key: SessionKey, route: Route, ids: set[str]
) -> None:
    details = [route.path, route.kernel, key.bench.name if key.bench else None]
    group = plan.suite.suites.create(name=", ".join(filter(None, details)))
    for source in sources:
        copy = source.suite.deepcopy()
        _keep(copy, ids)
        # By its folder, a test keeps what the folder's __init__.robot gives it.
        in_folder = bool(copy.source and copy.source.is_dir())
        selectors = [
            [source.given, f"--test={glob.escape(test.full_name)}"] if in_folder else [id_of(test)]
            for test in copy.all_tests
        ]
        if selectors:
            group.suites.append(copy)
        for test, selector in zip(copy.all_tests, selectors, strict=True):
            plan.cases[test.id] = Planned(Case(id_of(test), "", route), key, selector)
