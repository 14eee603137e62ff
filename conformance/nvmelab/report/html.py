"""index.html: one file, with no scripts and nothing to fetch."""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import PurePosixPath

import jinja2
from markupsafe import Markup

from nvmelab.report.results import OUTCOMES, Result, Results, by_route, name_of, route_of, tally
from nvmelab.report.text import printable

_UNCITED = "No specification cited"
_WHOLE_GUEST = "kernel"
"""The path of the kernel tests."""


@dataclass
class Row:
    """One test with one set of parameters. Each cell has its result's place in the run."""

    test: Result
    cells: dict[str, tuple[int, Result]] = field(default_factory=dict)

    def differences(self, route: str) -> dict[str, str]:
        """What was expected on this route, and not on all the others."""
        expected = {name: test.get("expected", {}) for name, (_, test) in self.cells.items()}
        return {
            name: value
            for name, value in expected[route].items()
            if any(other.get(name) != value for other in expected.values())
        }


def render(results: Results) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"name": name_of, "route": route_of, "tally": tally}
    tests = results["tests"]
    skips = Counter(test["reason"] for test in tests if test["outcome"] == "skipped")
    doubts = {test["id"]: test["provisional"] for test in tests if test["provisional"]}
    of_devices = [each for each in enumerate(tests) if each[1]["path"] != _WHOLE_GUEST]
    of_linux = [each for each in enumerate(tests) if each[1]["path"] == _WHOLE_GUEST]
    return environment.get_template("index.html").render(
        results,
        outcomes=OUTCOMES,
        routes=by_route(tests),
        problems=[(place, test) for place, test in enumerate(tests) if test["evidence"]],
        documents=_matrix(_rows(of_devices)),
        paths=list(by_route(test for _, test in of_devices)),
        topics=_topics(_rows(of_linux)),
        kernels={route_of(test): test["kernel"] for _, test in of_linux},
        doubts=Counter(doubts.values()),
        skips=skips,
        notes={reason: number for number, reason in enumerate(skips, start=1)},
    )


def _shown(value: object) -> object:
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return printable(str(value)) if is_text else value


def _rows(placed: list[tuple[int, Result]]) -> list[Row]:
    rows: dict[str, Row] = {}
    for place, test in placed:
        rows.setdefault(name_of(test), Row(test)).cells[route_of(test)] = place, test
    return list(rows.values())


def _topics(rows: list[Row]) -> dict[str, list[Row]]:
    """The rows by folder, and then by file."""
    topics: dict[str, list[Row]] = {}
    for row in sorted(rows, key=_topic):
        folder, name = _topic(row)
        topics.setdefault(f"{folder}: {name}" if folder else name, []).append(row)
    return topics


def _topic(row: Row) -> tuple[str, str]:
    file = PurePosixPath(row.test["id"].partition("::")[0])
    folders = file.parent.parts
    folder = "/".join(folders[1:] if folders[:1] == ("kernel",) else folders)
    return folder, file.stem.removeprefix("test_").replace("_", " ")


def _matrix(rows: list[Row]) -> dict[str, dict[str, list[Row]]]:
    """The rows by document and section. A test stands under the first section that it cites."""
    documents: dict[str, dict[str, list[Row]]] = {}
    for row in sorted(rows, key=_reading_order):
        document, section = _home(row)
        documents.setdefault(document, {}).setdefault(section, []).append(row)
    return documents


def _home(row: Row) -> tuple[str, str]:
    if references := row.test["references"]:
        return references[0]["document"], references[0]["section"]
    return _UNCITED, ""


def _reading_order(row: Row) -> tuple[bool, str, str]:
    document, section = _home(row)
    return document == _UNCITED, document, re.sub(r"\d+", lambda n: n[0].zfill(6), section)
