"""A baseline: the outcome that each case should have, and why each known failure fails."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import tomli_w

from nvmelab import bounded_toml
from nvmelab.errors import LabError
from nvmelab.report import files
from nvmelab.report.results import (
    Component,
    Finding,
    Outcome,
    Result,
    Software,
    is_blocked,
    name_of,
)
from nvmelab.report.text import excerpt, one_line

SCHEMA = 1
MOST_BYTES = 16 << 20
MOST_LETTERS = 1_000_000
WRONG: tuple[Outcome, ...] = ("failed", "error")

Expected = Outcome | Literal["blocked"]
_OUTCOMES: dict[str, Expected] = {
    "P": "passed",
    "S": "skipped",
    "F": "failed",
    "E": "error",
    "B": "blocked",
}
_ALSO_MET_BY: dict[Expected | None, tuple[Expected, ...]] = {
    "failed": ("blocked",),
    "error": ("failed", "blocked"),
    "blocked": WRONG,
}
"""Which of the cases that share a cause reports it can differ between shards and selections."""
_LETTERS = {outcome: letter for letter, outcome in _OUTCOMES.items()}
_ABSENT = "-"
_END = "# End of the baseline."
_PROMISE = "# A last comment marks its end, so that a file that was cut short is noticed."
_HEADER = f"""\
# Written by `nvmelab baseline update`, which keeps the reasons under [known] but no comments.
# A case has a letter for each route: Passed, Skipped, Failed, Error, Blocked, or - if not run.
{_PROMISE}
"""


class Key(NamedTuple):
    """What identifies a result, in a baseline's words."""

    name: str
    """`FILE::FUNCTION[PARAMETERS]`"""
    route: str
    """`PATH KERNEL with SETUP`"""

    @classmethod
    def of(cls, name: str, path: str, kernel: str | None, setup: str = "") -> Self:
        return cls(name, " ".join(filter(None, (path, kernel, setup and f"with {setup}"))))

    @property
    def id(self) -> str:
        file, _, case = self.name.partition("::")
        return f"{file}::{case.partition('[')[0]}"

    def vanished(self, detail: str) -> Finding:
        way, _, setup = self.route.partition(" with ")
        path, _, kernel = way.partition(" ")
        finding = Finding(
            kind="vanished",
            id=self.id,
            parameters=self.name.removeprefix(self.id)[1:-1],
            path=path,
            kernel=kernel or None,
            detail=detail,
        )
        if setup:
            finding["setup"] = setup
        return finding


def key_of(test: Result) -> Key:
    return Key.of(name_of(test), test["path"], test["kernel"], test.get("setup", ""))


def outcome_of(test: Result) -> Expected:
    return "blocked" if is_blocked(test) else test["outcome"]


@dataclass(frozen=True)
class Baseline:
    file: Path
    outcomes: dict[Key, Expected]
    reasons: dict[str, str]
    """By a case's name, or by a test's id for all of its cases."""
    software: Software = field(default_factory=dict)
    """What the outcomes were found with."""

    @classmethod
    def load(cls, file: Path) -> Self:
        """Read one that is fit for a gate: each known failure has its reason."""
        baseline = cls.read(file)
        if unexplained := baseline.unexplained():
            others = f", nor for {len(unexplained) - 1} more" if unexplained[1:] else ""
            raise LabError(
                one_line(f"the baseline {file} gives no reason for the failure of ")
                + f"{excerpt(unexplained[0])}{others}: write one under [known]"
            )
        return baseline

    @classmethod
    def read(cls, file: Path) -> Self:
        try:
            return cls(file, *_parse(files.read_at_most(file, MOST_BYTES).decode("utf-8-sig")))
        except OSError as error:
            problem = f"cannot read the baseline {file} ({error.strerror})"
        except MemoryError:
            problem = f"there is too little memory to read the baseline {file}"
        except UnicodeDecodeError:
            problem = f"the baseline {file} is not UTF-8 text"
        except ValueError as error:
            problem = f"{file} is not a baseline that can be used ({excerpt(str(error))})"
        raise LabError(
            f"{one_line(problem)}: correct that, or make a new file with `nvmelab baseline update`"
        )

    def expects(self, test: Result) -> bool:
        """Whether the result is what the baseline has for its case."""
        expected = self.outcomes.get(key_of(test))
        return outcome_of(test) in (expected, *_ALSO_MET_BY.get(expected, ()))

    def reason(self, key: Key) -> str:
        return self.reasons.get(key.name) or self.reasons.get(key.id, "")

    def unexplained(self) -> list[str]:
        """The ids of the tests with a failure that has no reason."""
        return list(dict.fromkeys(key.id for key in self._failures() if not self.reason(key)))

    def updated(
        self, tests: Iterable[Result], reason: str = "", software: Software | None = None
    ) -> "Baseline":
        """One that these results meet. A failure keeps the reason that it had, or gets this one."""
        outcomes: dict[Key, Expected] = {}
        for test in tests:
            if outcomes.setdefault(key := key_of(test), outcome_of(test)) != outcome_of(test):
                raise LabError(
                    excerpt(f"the results have two outcomes for {key.name} on {key.route}: ")
                    + "keep a baseline for each device"
                )
        new = Baseline(self.file, outcomes, {}, software or {})
        for key in new._failures():
            name = key.name if self.reasons.get(key.name) else key.id
            new.reasons[name] = self.reason(key) or reason.strip()
        return new

    def save(self) -> None:
        """Replace the file in one step. A case is one line, so that changes are easy to review."""
        routes = sorted({key.route for key in self.outcomes})
        rows: dict[str, list[str]] = {}
        for key, outcome in self.outcomes.items():
            row = rows.setdefault(key.name, [_ABSENT] * len(routes))
            row[routes.index(key.route)] = _LETTERS[outcome]
        tests: dict[str, dict[str, str]] = {}
        for name, row in sorted(rows.items()):
            file, _, case = name.partition("::")
            tests.setdefault(file, {})[case] = "".join(row)
        known = dict(sorted(self.reasons.items()))
        document = {"schema": SCHEMA, "routes": routes, "known": known, "tests": tests}
        if self.software:
            document["software"] = {
                name: {key: value for key, value in component.items() if value}
                for name, component in self.software.items()
            }
        text = tomli_w.dumps(document)
        try:
            files.replace(self.file.resolve(), f"{_HEADER}{text}\n{_END}\n")
        except UnicodeEncodeError as error:
            near = one_line(error.object[max(error.start - 40, 0) : error.end])
            raise LabError(f"a baseline is UTF-8, and cannot hold {near}: rename that") from None

    def _failures(self) -> list[Key]:
        return [key for key, outcome in self.outcomes.items() if outcome in WRONG]


def _parse(text: str) -> tuple[dict[Key, Expected], dict[str, str], Software]:
    if _PROMISE in text and _END not in text:
        raise ValueError(f"it is cut short, since the line `{_END}` is missing")
    document = bounded_toml.parse(text)
    if type(schema := document.get("schema")) is not int or schema != SCHEMA:
        raise ValueError(f"this version of nvmelab needs `schema = {SCHEMA}`")
    if unknown := sorted(document.keys() - {"schema", "routes", "known", "tests", "software"}):
        raise ValueError(f"{unknown[0]!r} is none of schema, routes, known, tests and software")
    routes, tests = document.get("routes"), document.get("tests")
    if not isinstance(routes, list) or not all(isinstance(route, str) for route in routes):
        raise ValueError("`routes` must be a list of strings")
    if len(set(routes)) < len(routes):
        raise ValueError("`routes` has the same route twice")
    if not isinstance(tests, dict) or not (outcomes := _outcomes(tests, routes)):
        raise ValueError("it has no tests")
    return outcomes, _texts(document.get("known", {}), "known"), _software(document)


def _software(document: dict[str, Any]) -> Software:
    tables = document.get("software", {})
    if not isinstance(tables, dict) or not all(isinstance(t, dict) for t in tables.values()):
        raise ValueError("`software` must have a table for each component")
    software = {}
    for name, table in tables.items():
        title, version = f'software."{name}"', table.get("version", "")
        if table.keys() - {"version", "packages"} or not isinstance(version, str):
            raise ValueError(f"[{title}] may have only `version`, a string, and `packages`")
        packages = _texts(table.get("packages", {}), f"{title}.packages")
        software[name] = Component(version=version.strip(), packages=packages)
    return software


def _outcomes(tests: dict[str, Any], routes: list[str]) -> dict[Key, Expected]:
    tables = {file: _texts(cases, f'tests."{file}"') for file, cases in tests.items()}
    if len(routes) * sum(map(len, tables.values())) > MOST_LETTERS:
        raise ValueError(f"its cases times its routes are more than {MOST_LETTERS:,}")
    if sum(len(file) * len(cases) for file, cases in tables.items()) > MOST_BYTES:
        raise ValueError(f"its cases' full names take more than {MOST_BYTES >> 20} MiB")
    outcomes = {}
    for file, cases in tables.items():
        if "::" in file:
            raise ValueError(f"{file} is not the name of a file")
        for case, letters in cases.items():
            name = f"{file}::{case}"
            if len(letters) != len(routes) or letters.upper().strip("PSFEB-"):
                raise ValueError(
                    f"{name} is {letters!r}, and needs one of P, S, F, E, B and - "
                    f"for each of the {len(routes)} routes"
                )
            for route, letter in zip(routes, letters.upper(), strict=True):
                if letter != _ABSENT:
                    outcomes[Key(name, route)] = _OUTCOMES[letter]
    return outcomes


def _texts(table: object, title: str) -> dict[str, str]:
    if not isinstance(table, dict) or not all(isinstance(text, str) for text in table.values()):
        raise ValueError(f'each line under [{title}] must have the form "NAME" = "TEXT"')
    return {name: text.strip() for name, text in table.items()}
