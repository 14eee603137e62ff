"""Arranges results for the page: by specification and section, and by path and kernel."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from nvmelab.report.outline import Area, Level, areas_around, is_of_linux, level_of, specifications
from nvmelab.report.requirements import Requirement
from nvmelab.report.results import WHOLE_GUEST, Result, Unplanned, name_of, route_of

LINUX = "Linux, by kernel"
UNCITED = "No specification cited"


@dataclass
class Row:
    """One test with one set of parameters. Each cell has its result's place in the run."""

    test: Result | Unplanned
    requirement: Requirement
    level: Level
    number: int
    """The same in each section that has the row."""
    cells: dict[str, tuple[int, Result]] = field(default_factory=dict)

    def differences(self, route: str) -> dict[str, str]:
        """What was expected on this route, and not on all the others."""
        return {
            name: value
            for name, value in self.cells[route][1].get("expected", {}).items()
            if any(other.get("expected", {}).get(name) != value for _, other in self.cells.values())
        }


@dataclass
class Section:
    area: Area
    rows: list[Row] = field(default_factory=list)

    @property
    def requirements(self) -> list[Requirement]:
        return _distinct(self.rows)

    @property
    def level(self) -> Level:
        if all(row.level == "provisional" for row in self.rows):
            return "provisional"
        return self.area.level or "other"

    @property
    def routes(self) -> dict[str, Result]:
        """The columns, each with one of its results."""
        return {route: test for row in self.rows for route, (_, test) in row.cells.items()}


@dataclass
class Chapter:
    """A specification, or the tests that cite none."""

    name: str
    title: str
    sections: list[Section] = field(default_factory=list)

    @property
    def requirements(self) -> list[Requirement]:
        return _distinct(row for section in self.sections for row in section.rows)


@dataclass
class Coverage:
    """The areas of one specification, by what became of the tests that cite them."""

    title: str
    tested: list[Area] = field(default_factory=list)
    skipped: list[Area] = field(default_factory=list)
    uncited: list[Area] = field(default_factory=list)


def chapters(tests: Sequence[Result], requirements: Sequence[Requirement]) -> list[Chapter]:
    """A test stands under every section that it cites, or else under its file."""
    by_id = {each.id: each for each in requirements}
    rows: dict[tuple[str, bool], Row] = {}
    for place, test in enumerate(tests):
        key = name_of(test), test["path"] == WHOLE_GUEST
        if key not in rows:
            rows[key] = Row(test, by_id[test["id"]], level_of(test), len(rows))
        rows[key].cells[route_of(test)] = place, test
    for each in requirements:
        if not each.cases:
            rows[each.id, is_of_linux(each.test)] = Row(each.test, each, each.level, len(rows))
    sections: dict[Area, Section] = {}
    for row in sorted(rows.values(), key=lambda row: _sortable(citation(row.test))):
        for area in _homes(row.test):
            sections.setdefault(area, Section(area)).rows.append(row)
    found: dict[str, Chapter] = {}
    for area in sorted(sections, key=_reading_order):
        known = specifications().get(name := area.document)
        chapter = found.setdefault(name, Chapter(name, known.title if known else name))
        chapter.sections.append(sections[area])
    return list(found.values())


def citation(test: Result | Unplanned) -> str:
    cited = ((each["document"], each["section"]) for each in test["references"])
    return "; ".join(", ".join(filter(None, each)) for each in cited)


def coverage(tests: Iterable[Result | Unplanned]) -> dict[str, Coverage]:
    """An area is tested if a test that cites it, or a part of it, passed or failed."""
    cited: set[Area] = set()
    tested: set[Area] = set()
    for test in tests:
        areas = [area for each in test["references"] for area in areas_around(each)]
        cited.update(areas)
        if test.get("outcome") in ("passed", "failed"):
            tested.update(areas)
    found = {}
    for name, specification in specifications().items():
        of = found[name] = Coverage(specification.title)
        for area in specification.areas.values():
            group = of.tested if area in tested else of.skipped if area in cited else of.uncited
            if area.level:
                group.append(area)
    return found


def grid(tests: Iterable[Result]) -> dict[str, dict[str, list[Result]]]:
    """The results by kernel and set-up, and then by path."""
    lines: dict[str, dict[str, list[Result]]] = {}
    for test in tests:
        kernel = test["kernel"] or ("No guest" if test["path"] == "direct" else "The host's")
        line = ", ".join(filter(None, (kernel, test.get("setup"))))
        lines.setdefault(line, {}).setdefault(test["path"], []).append(test)
    return lines


def _distinct(rows: Iterable[Row]) -> list[Requirement]:
    return list({row.requirement.id: row.requirement for row in rows}.values())


def _homes(test: Result | Unplanned) -> list[Area]:
    if test["references"] and not is_of_linux(test):
        return list(dict.fromkeys(areas_around(each)[0] for each in test["references"]))
    file = PurePosixPath(test["id"].partition("::")[0])
    folder = "/".join(file.parent.parts[file.parts[:1] == ("kernel",) :])
    name = file.stem.removeprefix("test_").replace("_", " ")
    document = LINUX if is_of_linux(test) else UNCITED
    return [Area(document, "", f"{folder}: {name}" if folder else name)]


def _reading_order(area: Area) -> tuple[int, str, str, bool, str]:
    order = [*specifications(), None, UNCITED, LINUX]
    rank = order.index(area.document if area.document in order else None)
    return rank, area.document, _sortable(area.number), ": " in area.title, area.title


def _sortable(section: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(6), section)
