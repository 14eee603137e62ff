"""The pages. Each is one file with nothing to fetch, and can be read without its script."""

import base64
import hashlib
from collections import Counter
from functools import cache, partial
from importlib.resources import files

import jinja2
from markupsafe import Markup

from nvmelab.report import diagnosis, drift, drives, layout
from nvmelab.report.compare import Comparison
from nvmelab.report.features import OPTIONS, overview
from nvmelab.report.outline import LEVELS, OCP, level_of
from nvmelab.report.requirements import STATE_WORDS, Requirement, blocked_by, cause_of, count
from nvmelab.report.results import (
    OUTCOMES,
    Results,
    exit_status,
    is_blocked,
    key_of,
    name_of,
    route_of,
    tally,
    why_incomplete,
)
from nvmelab.report.text import printable

_TONES = {
    "conforms": "passed",
    "fails": "failed",
    "not supported": "unsupported",
    "partly tested": "untested",
    "untested": "untested",
}


def render(results: Results) -> str:
    tests, found = results["tests"], overview(results)
    requirements = found.requirements
    skips = Counter(t["reason"] for t in tests if t["outcome"] == "skipped" and not is_blocked(t))
    doubts = Counter(each.test["provisional"] for each in requirements if each.test["provisional"])
    problems = sorted((each for each in requirements if each.wrong), key=_gravity)
    gate = results.get("gate")
    chapters = layout.chapters(tests, requirements)
    coverage = layout.coverage([*tests, *results.get("unplanned", [])])
    if all(each.state == "unsupported" for each in requirements if each.folder == "ocp"):
        # OCP's specification binds only a drive that claims it.
        chapters = [chapter for chapter in chapters if chapter.name != OCP]
        del coverage[OCP]
    return _page(
        "index.html",
        verdict=results["verdict"],
        device=results["device"],
        drives=drives.in_order(results),
        unread_version=drives.unread_version(results),
        run=results["run"],
        stopped=why_incomplete(results),
        tests=tests,
        overview=found,
        feature_of={
            each.id: line.feature.name
            for lines in found.groups.values()
            for line in lines
            for each in line.requirements
        },
        parts=results.get("parts", []),
        gate=gate,
        gate_verdict=("passed", "failed", "incomplete")[exit_status(results)],
        findings={each["id"] for each in gate["findings"]} if gate else set(),
        levels={
            level: own
            for level in LEVELS
            if (own := [each for each in requirements if each.level == level])
        },
        problems=problems,
        problem_numbers={each.id: number for number, each in enumerate(problems, start=1)},
        blocked=blocked_by(tests),
        places={key_of(test): place for place, test in enumerate(tests)},
        faults=diagnosis.faults(tests, partial(drift.suspects, results)),
        drifted=drift.of(results),
        software=drift.software_of(results),
        untested=_untested(requirements),
        chapters=chapters,
        coverage=coverage,
        grid=layout.grid(tests),
        paths=list(dict.fromkeys(test["path"] for test in tests)),
        kernels=list(dict.fromkeys(test["kernel"] for test in tests if test["kernel"])),
        doubts=doubts,
        skips=skips,
        notes={reason: number for number, (reason, _) in enumerate(skips.most_common(), start=1)},
    )


def _gravity(problem: Requirement) -> tuple[bool, int, str]:
    return all("known" in test for test in problem.wrong), LEVELS.index(problem.level), problem.id


def _untested(requirements: list[Requirement]) -> dict[tuple[str, str], list[Requirement]]:
    """By cause and reason, from the mandatory ones."""
    groups: dict[tuple[str, str], list[Requirement]] = {}
    for each in sorted(requirements, key=lambda each: LEVELS.index(each.level)):
        if each.state == "untested":
            reason = "another test's failure" if each.cause == "blocked" else each.reason
            groups.setdefault((each.cause, reason), []).append(each)
    return groups


def render_comparison(comparison: Comparison) -> str:
    tests = [pair.test for pairs in comparison.groups.values() for pair in pairs]
    levels = sorted(set(map(level_of, tests)), key=LEVELS.index)
    paths = list(dict.fromkeys(test["path"] for test in tests))
    return _page("comparison.html", comparison=comparison, levels=levels, paths=paths)


def _page(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "name": name_of,
        "route": route_of,
        "key": key_of,
        "tally": tally,
        "states": count,
        "cause": cause_of,
        "citation": layout.citation,
        "size": drives.size,
        "namespaces": drives.namespaces,
        "formats": drives.formats,
        "level": level_of,
        "mismatch": diagnosis.expected_and_actual,
        "sentences": drift.sentences,
        "drift_title": drift.title,
        "number": "{:,}".format,
    }
    script = files(__package__).joinpath("templates/page.js").read_text("utf-8")
    environment.globals |= {
        "outcomes": OUTCOMES,
        "state_words": STATE_WORDS,
        "tones": _TONES,
        "OPTIONS": OPTIONS,
        "words": {"passed": "pass", "failed": "FAIL", "error": "ERROR", "skipped": "skip"},
        "LINUX": layout.LINUX,
        "script": Markup(script),
        # The page's policy lets this script run, and no other.
        "digest": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }
    return environment


def _shown(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup) and not value.isprintable():
        return printable(value)
    return value
