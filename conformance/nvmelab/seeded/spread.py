"""How far one seeded defect spreads: the tests of other requirements that it makes fail."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from nvmelab.harness.blocking import Clues, block
from nvmelab.report.results import Reference, Result, went_wrong
from nvmelab.seeded.collected import CollectedSuite, DriveRun
from nvmelab.seeded.defects import Defect, as_settings

_MATCHING = ("command", "opcode", "controller", "nsid", "queue", "lba", "cdw", "outcome")
"""How the keys start that say which commands a rule is for."""


def reached(
    suite: CollectedSuite, defects: Sequence[Defect], tests: Sequence[str]
) -> Iterator[tuple[Defect, list[str]]]:
    """Each defect, with the tests that send a command which one of its rules matches.

    They are found by one run on each sound drive, with rules that match the same and do no harm.
    """
    remaining = list(defects)
    while remaining:
        sound = remaining[0].sound
        alike = [defect for defect in remaining if defect.sound == sound]
        remaining = [defect for defect in remaining if defect.sound != sound]
        probes = {
            f"probe_{n}_{m}": {"delay": "1ns"}
            | {k: v for k, v in rule.items() if k.lower().startswith(_MATCHING)}
            for n, defect in enumerate(alike)
            for m, rule in enumerate(defect.rules)
        }
        probed = replace(sound, settings=[*sound.settings, *as_settings({"fault": probes})])
        fired = suite.on_drive(probed, partial(_fired_in, tests))
        for n, defect in enumerate(alike):
            own = f"probe_{n}_"
            yield defect, [test for test in tests if any(r.startswith(own) for r in fired[test])]


def _fired_in(tests: Sequence[str], run: DriveRun) -> dict[str, list[str]]:
    def counts() -> dict[str, int]:
        return {rule["name"]: rule["fired"] for rule in run.emulator().control("faults")}

    fired, before = {}, counts()
    for test in tests:
        passed = run.run(test)["outcome"] == "passed"
        after = counts()
        fired[test] = [name for name in after if passed and after[name] != before.get(name)]
        before = after
    return fired


def failures(
    suite: CollectedSuite, defect: Defect, tests: Sequence[str]
) -> list[tuple[Result, Clues | None]]:
    """The cases that go wrong on the faulty drive, before any is blocked."""

    def job(run: DriveRun) -> list[tuple[Result, Clues | None]]:
        return [(result, run.clues) for test in tests if went_wrong(result := run.run(test))]

    return suite.on_drive(defect.faulty, job)


def unrelated(defect: Defect, cases: Sequence[tuple[Result, Clues | None]]) -> list[str]:
    """The tests that a report would list as failures, and that are of some other requirement.

    A test is of the defect's requirement if it shares a file with the test that catches the
    defect, or cites one of that test's sections or a part of one.
    """
    if not cases:
        return []
    catcher = min((test for test, _ in cases), key=lambda test: not defect.tries_first(test["id"]))
    file = catcher["id"].partition("::")[0]
    others = (
        test["id"]
        for test in filter(went_wrong, block(cases))
        if not test["id"].startswith(f"{file}::")
        and not any(_is_within(r, own) for r in test["references"] for own in catcher["references"])
    )
    return list(dict.fromkeys(others))


def _is_within(inner: Reference, outer: Reference) -> bool:
    same_document = inner["document"] == outer["document"]
    return same_document and f"{inner['section']}.".startswith(f"{outer['section']}.")
