"""Reads seeded defects, and finds the test that catches one. See docs/results/defects.md."""

import difflib
import json
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

from nvmelab.bench.emulator import Emulator
from nvmelab.errors import LabError
from nvmelab.harness.routes import PACKAGE
from nvmelab.report.results import Result
from nvmelab.seeded.collected import CollectedSuite, DriveRun
from nvmelab.targets.emulator import EmulatorTarget

STOCK = PACKAGE / "defects"


@dataclass(frozen=True)
class Defect:
    name: str
    description: str
    sound: EmulatorTarget
    faulty: EmulatorTarget
    first: str | None
    """The folder or file of the suite to try before the rest."""
    rules: list[dict[str, Any]]

    @property
    def hangs(self) -> bool:
        """Whether it drops completions, so that a test can only end in error."""
        return any(str(rule.get("drop")).lower() == "completion" for rule in self.rules)

    def tries_first(self, test: str) -> bool:
        return test.startswith((f"{self.first}/", f"{self.first}::"))

    @classmethod
    def read(cls, name: str, file: Path) -> Self:
        try:
            keys = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise LabError(f"cannot read the defect {file}: {error}") from error
        description, base, first = (keys.pop(key, None) for key in ("description", "base", "first"))
        rules = keys.pop("fault", None)
        if not (isinstance(description, str) and isinstance(base, str)):
            raise LabError(f'{file}: give a description and a base profile, as in base = "nvm"')
        if not (rules and isinstance(rules, dict) and all(type(r) is dict for r in rules.values())):
            raise LabError(f"{file}: give it a rule, in a table such as [fault.bad_sector]")
        if first is not None and not _is_in_suite(first):
            raise LabError(f'{file}: first must be a folder or file of the suite, such as "nvm"')
        base = str(file.parent / base) if base.endswith(".toml") else base
        settings = list(as_settings(keys))
        sound = EmulatorTarget(base, settings)
        faulty = EmulatorTarget(base, [*settings, *as_settings({"fault": rules})])
        return cls(name, description, sound, faulty, first, list(rules.values()))


def _is_in_suite(name: object) -> bool:
    suite = PACKAGE / "suite"
    return any(name == str(p.relative_to(suite)) for p in [*suite.glob("*/"), *suite.glob("*/t*")])


def as_settings(table: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """As `--set` takes them."""
    for key, value in table.items():
        if isinstance(value, dict):
            yield from as_settings(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}={json.dumps(value, default=str)}"


def find(names: Sequence[str]) -> list[Defect]:
    """Each name is a stock defect's, with or without its area; an area's; or a TOML file."""
    stock = {f"{f.parent.name}/{f.stem}": f for f in sorted(STOCK.glob("*/*.toml"))}
    files = {} if names else stock
    for name in names:
        wanted = name.strip().lower().replace("_", "-").rstrip("/")
        if wanted.endswith(".toml"):
            files[name] = Path(name).expanduser()
        elif named := {n: f for n, f in stock.items() if wanted in (n, *n.split("/"))}:
            files |= named
        else:
            near = difflib.get_close_matches(wanted, {p for n in stock for p in n.split("/")})
            advice = f"did you mean {' or '.join(near)}?" if near else "--list shows them"
            raise LabError(f"there is no defect {name!r}: {advice}")
    return [Defect.read(name, file) for name, file in files.items()]


@dataclass(frozen=True)
class Verdict:
    caught_by: tuple[str, Result] | None
    fired: bool
    """Whether a rule fired in any test."""


def hunt(suite: CollectedSuite, defect: Defect, tests: Sequence[str]) -> Verdict:
    """The first test that goes wrong while a rule fires, and that passes without the rules."""
    fired = False
    while True:
        verdict = suite.on_drive(defect.faulty, partial(_suspect, defect, tests))
        fired |= verdict.fired
        if not verdict.caught_by:
            return Verdict(None, fired)
        test = verdict.caught_by[0]
        if suite.on_drive(defect.sound, partial(DriveRun.run, test=test))["outcome"] == "passed":
            return verdict
        tests = tests[tests.index(test) + 1 :]


def _suspect(defect: Defect, tests: Sequence[str], run: DriveRun) -> Verdict:
    # Some tests add rules of their own.
    names = {rule.name for rule in run.emulator().faults.rules()}

    def firings(emulator: Emulator) -> int:
        return sum(rule["fired"] for rule in emulator.control("faults") if rule["name"] in names)

    fired, at_failure = False, list[int]()
    run.on_failure = lambda emulator: at_failure.append(firings(emulator))
    for test in tests:
        before = firings(run.emulator())
        at_failure.clear()
        result = run.run(test)
        fired = fired or max([before, *at_failure]) > 0
        wrong = result["outcome"] == "failed" or (defect.hangs and result["outcome"] == "error")
        if wrong and at_failure and at_failure[0] > before:
            return Verdict((test, result), fired)
    return Verdict(None, fired or firings(run.emulator()) > 0)
