"""Reads a results.json, and refuses whatever else it is given."""

import json
from collections import Counter
from pathlib import Path
from typing import cast

from nvmelab.errors import LabError
from nvmelab.report import files, strict_json
from nvmelab.report.results import (
    SCHEMA,
    Part,
    Result,
    Results,
    Unplanned,
    is_blocked,
    key_of,
    name_of,
    route_of,
    settle,
    verdict,
    went_wrong,
)
from nvmelab.report.text import excerpt, one_line

DATA = "results.json"
LARGEST = 256 << 20
"""Bytes. A result takes less than a kilobyte, and a failure a few."""
MOST_COLUMNS = 1000
"""Of routes, and of merged runs."""
MOST_CITATIONS = 64
MOST_CELLS = 3_000_000
"""The page has a row for each citation of a case, and a column for each route."""
_IDENTITY = ("model", "serial", "firmware", "version")


def read(path: Path | str) -> Results:
    """The results in a report's directory, or in the file itself. Unknown fields are kept.

    Results with fewer tests than were planned come back as incomplete, whatever the file says.
    """
    file = Path(path) / DATA if Path(path).is_dir() else Path(path)
    try:
        return _checked(strict_json.parse(files.read_at_most(file, LARGEST)))
    except OSError as error:
        problem = f"cannot read {file} ({error.strerror})"
    except MemoryError:
        problem = f"there is too little memory to read {file}"
    except json.JSONDecodeError as error:
        problem = f"{file} is not JSON, or is cut short ({error})"
    except ValueError as error:
        problem = f"{file} does not hold nvmelab's results ({excerpt(str(error))})"
    raise LabError(one_line(f"{problem}: give the --out directory of a run, or its {DATA}"))


def _checked(data: object) -> Results:
    import msgspec  # A run, which only writes, does not wait for it.

    schema = data.get("schema") if isinstance(data, dict) else None
    if schema != SCHEMA:
        raise ValueError(f"its schema is {schema!r}, and this version reads {SCHEMA}")
    msgspec.convert(data, Results)
    results = cast(Results, data)
    _check_facts(results)
    _check_tests(results)
    _check_verdict(results)
    _settle_parts(results)
    settle(results)
    return results


def _check_facts(results: Results) -> None:
    runs: list[Results | Part] = [results, *results.get("parts", [])]
    for run in runs:
        for identity in (run["device"], *(d["identity"] for d in run.get("drives", {}).values())):
            if identity and (absent := [key for key in _IDENTITY if key not in identity]):
                raise ValueError(f"a device has no {absent[0]}")
        if run["run"]["planned"] < 0:
            raise ValueError("it has a negative number of planned results")


def _check_tests(results: Results) -> None:
    tests, parts = results["tests"], range(len(results.get("parts", [])))
    findings = results["gate"]["findings"] if "gate" in results else []
    owners = [test.get("part") for test in tests] + [each.get("part", 0) for each in findings]
    if parts and any(owner not in parts for owner in owners):
        raise ValueError("an entry belongs to none of its parts")
    seen = set()
    for test in tests:
        if key_of(test) in seen:
            raise ValueError(f"it lists {name_of(test)} on {route_of(test)} twice")
        seen.add(key_of(test))
    routes = len(set(map(route_of, tests)))
    if max(routes, len(parts)) > MOST_COLUMNS:
        raise ValueError(f"it has more than {MOST_COLUMNS} routes or parts")
    _check_page([*tests, *results.get("unplanned", [])], routes)


def _check_page(tests: list[Result | Unplanned], routes: int) -> None:
    """The page repeats a case in each section that it cites, so it can dwarf the file."""
    rows: dict[str, int] = {}
    for test in tests:
        rows[name_of(test)] = max(rows.get(name_of(test), 1), len(test["references"]))
    if max(rows.values(), default=0) > MOST_CITATIONS:
        raise ValueError(f"a test cites more than {MOST_CITATIONS} sections")
    if sum(rows.values()) * routes > MOST_CELLS:
        raise ValueError(f"its cases, times their citations and routes, exceed {MOST_CELLS:,}")


def _check_verdict(results: Results) -> None:
    tests, run = results["tests"], results["run"]
    due = verdict(tests, run["stopped"])
    # To lose results may be to lose the failures, and the run is incomplete in any case.
    if results["verdict"] != due and len(tests) >= run["planned"]:
        raise ValueError(f"its verdict is {results['verdict']}, but its tests say {due}")
    if due == "passed" and not run["planned"] and not tests:
        raise ValueError("its verdict is passed, but it has no tests")
    if due == "passed" and len(tests) >= run["planned"] and any(map(is_blocked, tests)):
        raise ValueError("it has a blocked case, but no failure to block it")
    if gate := results.get("gate"):
        found = set(map(key_of, gate["findings"]))
        for test in filter(went_wrong, tests):
            if "known" not in test and key_of(test) not in found:
                raise ValueError(f"its gate leaves out the failure of {name_of(test)}")


def _settle_parts(results: Results) -> None:
    """Make sure that results which a part has lost are missed by the whole."""
    tests, parts = results["tests"], results.get("parts", [])
    counts = Counter(test.get("part") for test in tests)
    if len(tests) < results["run"]["planned"]:
        return
    for index, part in enumerate(parts):
        lost = max(part["run"]["planned"] - counts[index], 0)
        if lost and any(_may_overlap(part, other) for other in parts[:index]):
            part["run"]["planned"] -= lost
        else:
            results["run"]["planned"] += lost


def _may_overlap(part: Part, other: Part) -> bool:
    """A case that two parts ran is listed under the first. Shards of one run share none."""
    own, its = part["run"].get("shard"), other["run"].get("shard")
    of_one_run = own and its and own.get("plan") == its.get("plan")
    return part["setup"] == other["setup"] and not of_one_run
