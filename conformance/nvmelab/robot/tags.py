"""What a Robot test declares in its tags, as a pytest test does with marks."""

from collections.abc import Iterable
from pathlib import Path

from robot import running

from nvmelab import needs
from nvmelab.bench.request import Bench
from nvmelab.errors import LabError
from nvmelab.harness.areas import USUAL_DRIVE
from nvmelab.harness.planning import Declared
from nvmelab.needs import Capability
from nvmelab.paths.base import Feature
from nvmelab.report.results import Reference

GUEST = "guest"
NEEDS: dict[str, Feature | Capability] = {
    name.lower().replace("_", "-"): need
    for name, need in vars(needs).items()
    if isinstance(need, Feature | Capability)
}
"""Those of the pytest suite, by the names that `needs:` takes."""


def declared_by(test: running.TestCase, tags: Iterable[str]) -> Declared:
    """`tags` have any variables replaced. A profile's file is looked for beside the test's."""
    declared = Declared(requirement=test.doc)
    profiles: list[str] = []
    settings: list[str] = []
    for tag in tags:
        kind, colon, value = (part.strip() for part in tag.partition(":"))
        match colon and kind.lower():
            case "spec":
                document, *sections = (word.strip() for word in value.split(","))
                for section in sections or [""]:
                    declared.references.append(Reference(document=document, section=section))
            case "provisional":
                declared.provisional = value
            case "profile":
                profiles.append(value)
            case "set":
                settings.append(value)
            case "needs":
                _add_need(declared, value)
    if profiles[1:]:
        raise LabError(f"it has two profiles, {profiles[0]} and {profiles[1]}: keep one")
    if profiles or settings:
        profile = profiles[0] if profiles else USUAL_DRIVE
        if not profile.lower().endswith(".toml"):
            declared.drives = () if settings else (profile,)
        elif test.source:
            profile = str(test.source.parent / profile)
        declared.bench = Bench(Path(profile).stem, profile, tuple(settings))
        declared.bench_optional = True
    return declared


def _add_need(declared: Declared, value: str) -> None:
    name = "-".join(value.lower().replace("_", " ").split())
    if name == GUEST:
        declared.guest, declared.by_path = True, False
    elif name in NEEDS:
        declared.needs.append(NEEDS[name])
    else:
        known = ", ".join(sorted([GUEST, *NEEDS]))
        raise LabError(f"there is no need {value!r}: choose from {known}")
