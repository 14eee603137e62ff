"""A machine as the user describes it. Nothing here is started."""

import dataclasses
import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, Self

from nvmelab import bounded_toml
from nvmelab.bench import kernels
from nvmelab.bench.debian.lock import PACKAGE_NAME
from nvmelab.bench.hardware import MIB, Hardware
from nvmelab.errors import LabError
from nvmelab.report.files import read_at_most
from nvmelab.report.text import excerpt

MOST_BYTES = 1 << 20
MOST_SLOTS = 64
"""For the drives' controllers and the empty slots together."""
MOST_CPUS = 255
LEAST_MEMORY, MOST_MEMORY = 256 * MIB, 1 << 40
TARGETS = "emulator, qemu, nvmet, emulator:DIR or vfio-user:PATH"
_KEY_PARTS = 8
_SIZE = re.compile(r"(\d{1,20}(?:\.\d{1,20})?)\s*(?:([kmgt])(?:ib)?|b?)", re.IGNORECASE | re.ASCII)

Keys = Mapping[str, object]
Settings = Keys | Sequence[str]


@dataclass(frozen=True)
class DriveDescription:
    target: str = "emulator"
    """`emulator`, `qemu` or `nvmet`. A drive with a `socket` is none of them."""
    profile: str | None = None
    settings: tuple[str, ...] = ()
    image: Path | None = None
    control: Path | None = None
    socket: Path | None = None
    plugged: bool = True

    def changed(self, keys: Keys, directory: Path) -> "DriveDescription":
        """Keys that choose a drive replace this one. Others adjust it, and settings add up."""
        given = _checked(keys, _DRIVE_KEYS, directory)
        if "target" in given and "socket" in given:
            raise LabError("target and socket each choose the drive: keep one")
        given = given.pop("target", {}) | given
        drive = DriveDescription() if {"target", "socket", "profile"} & given.keys() else self
        settings = (*drive.settings, *given.pop("settings", ()))
        drive = dataclasses.replace(drive, settings=settings, **given)
        drive._refuse_what_has_no_effect()
        return drive

    def _refuse_what_has_no_effect(self) -> None:
        if self.socket:
            kind, useless = "a server that is already running", ["profile", "settings", "image"]
        elif self.target == "qemu":
            kind, useless = "QEMU's model", ["image", "control"]
        elif self.target == "nvmet":
            kind, useless = "nvmet", ["settings", "image", "control"]
        else:
            return
        for key in useless:
            if getattr(self, key):
                raise LabError(f"{key} has no effect on {kind}: leave it out")
        if not self.plugged and not self.socket:
            raise LabError(f"{kind} cannot be plugged in later: leave out plugged")


@dataclass(frozen=True)
class Machine:
    kernel: str = kernels.DEFAULT_KERNEL
    kernel_options: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    memory: int = Hardware.memory
    cpus: int = Hardware.cpus
    iommu: bool = False
    network: bool = False
    udev: bool = True
    slots: int = 0
    """Empty ones. Each drive has its own besides."""
    share: Path | None = None
    qmp: Path | None = None
    drives: tuple[DriveDescription, ...] = (DriveDescription(),)

    @classmethod
    def load(cls, file: str | os.PathLike[str]) -> Self:
        """Paths in the file are relative to it."""
        path = Path(file)
        try:
            text = read_at_most(path, MOST_BYTES).decode("utf-8-sig")
            return cls().changed(bounded_toml.parse(text, _KEY_PARTS), path.absolute().parent)
        except OSError as error:
            raise LabError(f"cannot read the machine file {path}: {error.strerror}") from error
        except UnicodeDecodeError:
            raise LabError(f"the machine file {path} is not UTF-8 text: save it as that") from None
        except (ValueError, LabError) as error:
            raise LabError(f"the machine file {path}: {error}") from error

    def changed(self, keys: Keys, directory: Path) -> Self:
        """Lists add up, and the Nth of `drives` changes the machine's Nth drive or is added."""
        given = _checked(keys, _MACHINE_KEYS, directory)
        for key in ("kernel_options", "packages"):
            given[key] = (*getattr(self, key), *given.get(key, ()))
        drives = list(self.drives)
        for index, table in enumerate([*given.pop("drive", ()), *given.pop("drives", ())]):
            drives += [DriveDescription()] * (index + 1 - len(drives))
            try:
                drives[index] = drives[index].changed(table, directory)
            except LabError as error:
                raise LabError(f"drive {index + 1}: {error}") from error
        for key in ("image", "control", "socket"):
            paths = [os.path.realpath(path) for each in drives if (path := getattr(each, key))]
            if twice := [path for path in paths if paths.count(path) > 1]:
                raise LabError(f"two drives have the {key} {twice[0]}: give each its own")
        if sum(drive.target == "nvmet" for drive in drives) > 1:
            raise LabError("only one drive can be nvmet: make the others qemu or emulator")
        return dataclasses.replace(self, drives=tuple(drives), **given)


def as_settings(settings: Settings) -> list[str]:
    """As `--set` takes them. A table within a table is a dotted key."""
    if not isinstance(settings, Mapping):
        return [settings] if isinstance(settings, str) else list(settings)
    lines = []
    for key, value in settings.items():
        if isinstance(value, Mapping) and value:
            lines += [f"{key}.{line}" for line in as_settings(value)]
        else:
            lines.append(f"{key}={json.dumps(value, default=str)}")
    return lines


_Reader = Callable[[Any, Path], object]
"""Turns a key's value into a field's, or raises ValueError with what it should have been."""


def _checked(keys: Keys, readers: Mapping[str, _Reader], directory: Path) -> dict[str, Any]:
    checked: dict[str, Any] = {}
    for key, value in keys.items():
        name = str(key).lower().replace("-", "_")
        if name not in readers:
            known = ", ".join(name for name in readers if name != "drives")
            misplaced = readers is _DRIVE_KEYS and name in _MACHINE_KEYS
            fix = "put it above the first [[drive]]" if misplaced else f"choose from {known}"
            raise LabError(f"there is no key {excerpt(str(key))!r}: {fix}")
        if name in checked:
            raise LabError(f"{name} is given twice: keep one")
        try:
            if value is not None:
                checked[name] = readers[name](value, directory)
        except ValueError as wanted:
            raise LabError(f"{name} is {excerpt(repr(value))}: give {wanted}") from None
    return checked


def _text(value: object, wanted: str) -> str:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str) or not text.strip() or "\0" in text:
        raise ValueError(wanted)
    return text


def _texts(value: object, wanted: str) -> tuple[str, ...]:
    values = value if isinstance(value, list | tuple) else [value]
    return tuple(_text(each, wanted) for each in values)


def _flag(value: object, directory: Path) -> bool:
    if not isinstance(value, bool):
        raise ValueError("true or false")
    return value


def _number(least: int, most: int) -> _Reader:
    def read(value: object, directory: Path) -> int:
        if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
            raise ValueError(f"a whole number from {least} to {most}")
        return value

    return read


def _path(value: object, directory: Path) -> Path:
    return directory / os.path.expanduser(_text(value, "a path"))  # noqa: PTH111 - it never raises


def _directory(value: object, directory: Path) -> Path:
    if not (path := _path(value, directory)).is_dir():
        raise LabError(f"share needs a directory, and {path} is not one")
    return path


def _new_socket(value: object, directory: Path) -> Path:
    path = _path(value, directory)
    # QEMU would delete whatever is there.
    if not path.parent.is_dir() or (path.exists() and not path.is_socket()):
        raise ValueError("a path that no file has, in a directory that exists")
    return path


def _memory(value: object, directory: Path) -> int:
    if not (found := _SIZE.fullmatch(str(value).strip())):
        raise ValueError('a size with a binary unit, as in "4G" or "4 GiB"; GB is ambiguous')
    size = Fraction(found[1]) * 1024 ** " kmgt".index((found[2] or " ").lower())
    if not LEAST_MEMORY <= size <= MOST_MEMORY or size % MIB:
        raise ValueError('whole mebibytes from 256 MiB to 1 TiB, with the unit, as in "2048M"')
    return int(size)


def _kernel(value: object, directory: Path) -> str:
    name = str(value) if isinstance(value, float) else _text(value, kernels.CHOICES)
    path = _path(name, directory)
    return kernels.canonical(str(path) if name not in kernels.KERNELS and path.exists() else name)


def _packages(value: object, directory: Path) -> tuple[str, ...]:
    wanted = "the names of Debian packages"
    names = " ".join(_texts(value, wanted)).lower().replace(",", " ").split()
    # To apt, a name that ends in a minus sign asks for a removal.
    if not all(PACKAGE_NAME.fullmatch(name) and name[-1] != "-" for name in names):
        raise ValueError(wanted)
    return tuple(names)


def _profile(value: object, directory: Path) -> str:
    name = _text(value, "a stock profile's name, or a TOML file")
    is_file = "/" in name or name.lower().endswith(".toml")
    return str(_path(name, directory)) if is_file else name


def _settings(value: Any, directory: Path) -> tuple[str, ...]:
    lines = as_settings(value) if isinstance(value, Mapping) else value
    return _texts(lines, "a table of the profile's keys, or a list of KEY=VALUE")


def _target(value: object, directory: Path) -> dict[str, object]:
    """The fields that it stands for."""
    kind, colon, address = _text(value, TARGETS).partition(":")
    match kind.strip().lower():
        case "emulator" | "qemu" | "nvmet" as name if not colon:
            return {"target": name}
        case "emulator" if address:
            place = _path(address, directory)
            return {"socket": place / "cntrl", "control": place / "control"}
        case "vfio-user" if address:
            return {"socket": _path(address, directory)}
    raise ValueError(TARGETS)


def _tables(value: Any, directory: Path) -> Sequence[Keys]:
    tables = value if isinstance(value, list | tuple) else [value]
    if not 0 < len(tables) <= MOST_SLOTS or not all(isinstance(t, Mapping) for t in tables):
        raise ValueError(
            f"1 to {MOST_SLOTS} tables of keys: each a [[drive]] in a file, or a dictionary"
        )
    return tables


_DRIVE_KEYS: dict[str, _Reader] = {
    "profile": _profile,
    "settings": _settings,
    "image": _path,
    "control": _path,
    "target": _target,
    "socket": _path,
    "plugged": _flag,
}
_MACHINE_KEYS: dict[str, _Reader] = {
    "kernel": _kernel,
    "kernel_options": lambda value, _: _texts(value, "a list of options for Linux"),
    "packages": _packages,
    "memory": _memory,
    "cpus": _number(1, MOST_CPUS),
    "iommu": _flag,
    "network": _flag,
    "udev": _flag,
    "slots": _number(0, MOST_SLOTS - 1),
    "share": _directory,
    "qmp": _new_socket,
    "drive": _tables,
    "drives": _tables,
}
DRIVE_KEYS = tuple(_DRIVE_KEYS)
MACHINE_KEYS = tuple(name for name in _MACHINE_KEYS if name != "drive")
