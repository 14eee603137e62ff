"""Lock files, which pin each set of packages by version, file and SHA-256."""

import functools
import hashlib
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from nvmelab import bounded_toml
from nvmelab.errors import LabError

SCHEMA = 1
VARIABLE = "NVMELAB_LOCK"
NAME = "nvmelab.lock"
"""A project's own."""
PACKAGED = Path(__file__).with_name("debian.lock")
MOST_BYTES = 8 << 20
PACKAGE_NAME = re.compile(r"[a-z0-9][a-z0-9.+-]+")
"""Debian Policy 5.6.1."""

_HEADER = "# Debian's packages, as nvmelab pins them. `nvmelab cache refresh` writes this file.\n"
_FORMS = {
    "package": PACKAGE_NAME,
    "version": re.compile(r"[\w.+~:-]+", re.ASCII),
    "suite": re.compile(r"[a-z][a-z-]*"),
    "file": re.compile(r"(\w[\w.+~-]*/)*\w[\w.+~%-]*\.deb", re.ASCII),
    "sha256": re.compile(r"[0-9a-fA-F]{64}"),
}
_DATE = re.compile(r"\d{8}T\d{6}Z")
_STEP = re.compile(r"(unpack|configure|remove)( [a-z0-9][a-z0-9.+-]++)++")


@dataclass(frozen=True)
class Request:
    """The packages that are wanted, before their versions are chosen."""

    suite: str
    packages: tuple[str, ...] = ()
    """These come with all that they need."""
    alone: tuple[str, ...] = ()
    """These come without it."""
    follow: str = ""
    """If those are metapackages, a pattern for the dependencies that are taken in their place."""
    for_dpkg: bool = False
    """Whether dpkg is to install them, and so needs their order."""
    over: str = ""
    """The digest of the pins of the system that they are added to."""

    def __str__(self) -> str:
        parts = {
            self.suite: " ".join(self.packages),
            f"{self.suite}, alone": " ".join(self.alone),
            "following": self.follow,
            "over": self.over,
        }
        return "; ".join(f"{title}: {text}" for title, text in parts.items() if text)


class Pin(NamedTuple):
    package: str
    version: str
    suite: str
    file: str
    """Its path on a mirror."""
    size: int
    sha256: str


@dataclass(frozen=True)
class PinSet:
    """The answer to a request."""

    request: str
    pins: tuple[Pin, ...]
    snapshots: Mapping[str, str]
    """For each suite, a time at which Debian's archive had these files."""
    steps: tuple[str, ...] = ()
    """The calls of dpkg that install them: an action, and packages or files named NAME.deb."""

    @property
    def digest(self) -> str:
        contents = sorted(pin.sha256 for pin in self.pins), self.steps
        return hashlib.sha256(repr(contents).encode()).hexdigest()[:12]

    @property
    def versions(self) -> dict[str, str]:
        return {pin.package: pin.version for pin in self.pins}


Lock = dict[str, PinSet]
"""By the name of the set."""
_adopted: Lock | None = None


def project_file() -> Path | None:
    """$NVMELAB_LOCK, or the nearest nvmelab.lock here or above, within one Git checkout."""
    if named := os.environ.get(VARIABLE):
        return Path(named).expanduser().absolute()
    try:
        here = Path.cwd()
    except FileNotFoundError:
        return None
    folders = [here, *here.parents]
    top = next((n for n, each in enumerate(folders) if os.access(each / ".git", os.F_OK)), 0)
    files = (folder / NAME for folder in folders[: top + 1])
    return next(filter(os.path.lexists, files), None)


def project() -> Lock:
    """The project's own pins, which are none if it has no lock file."""
    if _adopted is not None:
        return _adopted
    return read(file) if (file := project_file()) else {}


def adopt(text: str) -> None:
    """Take the project's pins from the process that started this worker, as `dumps` gave them."""
    global _adopted
    _adopted = _parse(text)


def in_force() -> Lock:
    return read(PACKAGED) | project()


def find(name: str, request: Request) -> PinSet | None:
    """The project's pins, or else nvmelab's. Those of another request cannot serve."""
    for lock in (project(), read(PACKAGED)):
        if (found := lock.get(name)) and found.request == str(request):
            return found
    return None


def read(file: Path) -> Lock:
    try:
        with file.open("rb") as stream:
            data = stream.read(MOST_BYTES + 1)
        if len(data) > MOST_BYTES:
            raise ValueError(f"it is larger than {MOST_BYTES >> 20} MiB")
        return dict(_parse(data.decode("utf-8-sig")))
    except OSError as error:
        problem = f"cannot read the lock file {file} ({error.strerror})"
    except UnicodeDecodeError:
        problem = f"the lock file {file} is not UTF-8 text"
    except ValueError as error:
        problem = f"{file} is not a lock file that can be used ({str(error)[:300]})"
    raise LabError(f"{problem}: correct that, or make a new file with `nvmelab cache lock`")


def dumps(lock: Lock) -> str:
    """A package is one line, so that changes are easy to review."""

    def table(values: Mapping[str, object]) -> str:
        return f"{{ {', '.join(f'{key} = {json.dumps(value)}' for key, value in values.items())} }}"

    lines = [f"{_HEADER}schema = {SCHEMA}"]
    for name, each in sorted(lock.items()):
        lines += ["", f"[sets.{json.dumps(name)}]", f"request = {json.dumps(each.request)}"]
        lines.append(f"snapshots = {table(dict(sorted(each.snapshots.items())))}")
        if each.steps:
            lines += ["steps = [", *(f"    {json.dumps(step)}," for step in each.steps), "]"]
        lines += ["packages = [", *(f"    {table(pin._asdict())}," for pin in each.pins), "]"]
    return "\n".join([*lines, ""])


@functools.lru_cache(32)
def _parse(text: str) -> Lock:
    document = bounded_toml.parse(text)
    if type(schema := document.get("schema")) is not int or schema != SCHEMA:
        raise ValueError(f"this version of nvmelab needs `schema = {SCHEMA}`")
    sets = _table({"sets": {}} | document, "the file", schema=int, sets=dict)["sets"]
    return {name: _pin_set(f"the set {name}", table) for name, table in sets.items()}


def _pin_set(title: str, table: object) -> PinSet:
    if isinstance(table, dict):
        table = {"steps": []} | table
    fields = _table(table, title, request=str, snapshots=dict, steps=list, packages=list)
    pins = tuple(_pin(f"a package of {title}", each) for each in fields["packages"])
    if len({pin.package for pin in pins}) < len(pins):
        raise ValueError(f"{title} has a package twice")
    snapshots = {pin.suite: str(fields["snapshots"].get(pin.suite)) for pin in pins}
    for suite, date in snapshots.items():
        if not _DATE.fullmatch(date):
            raise ValueError(f"{title} needs a snapshot of {suite}, such as 20260131T120000Z")
    for step in fields["steps"]:
        if not (isinstance(step, str) and _STEP.fullmatch(step)):
            raise ValueError(f"{title} has the step {step!r}")
    return PinSet(fields["request"], pins, snapshots, tuple(fields["steps"]))


def _pin(title: str, table: object) -> Pin:
    fields = _table(table, title, size=int, **dict.fromkeys(_FORMS, str))
    for key, form in _FORMS.items():
        if not form.fullmatch(fields[key]):
            raise ValueError(f"{title} has the {key} {fields[key]!r}")
    if fields["size"] < 1:
        raise ValueError(f"{title} has the size {fields['size']}")
    return Pin(**fields | {"sha256": fields["sha256"].lower()})


def _table(table: object, title: str, /, **kinds: type) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise ValueError(f"{title} is not a table")
    if unknown := sorted(table.keys() - kinds.keys()):
        raise ValueError(f"{title} has the unknown key {unknown[0]!r}")
    for key, kind in kinds.items():
        if type(table.get(key)) is not kind:
            words = {str: "a string", int: "a number", list: "a list", dict: "a table"}
            raise ValueError(f"{title} needs `{key}`, as {words[kind]}")
    return table
