"""Answers a shell that wants a command line completed."""

import argparse
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import argcomplete
from argcomplete.completers import FilesCompleter

from nvmelab.introspection import keys, parsers
from nvmelab.introspection.emulator import describe

Completer = Callable[..., Sequence[str] | Mapping[str, str]]
_TARGETS = ("emulator", "preload", "qemu", "nvmet", "emulator:", "vfio-user:", "device:", "ssh://")
_TABLES = {
    "nvmelab ctl latency": ("latency",),
    "nvmelab ctl condition": ("condition",),
    "nvmelab ctl fault add": ("fault", keys.NAME),
}
"""The table whose keys each of these commands takes."""


def answer(summaries: Mapping[str, str]) -> None:
    """Sends the completions to the shell, and ends the process."""
    root = parsers.build(summaries, wanted=os.environ.get("COMP_LINE", "").split())
    for parser in parsers.walk(root):
        for action in parsers.arguments(parser):
            vars(action)["completer"] = _completer(parser.prog, action)
    argcomplete.autocomplete(root, always_complete_options=False)


def _completer(command: str, action: argparse.Action) -> Completer | None:
    """None leaves it to the argument's choices, or else to file names."""
    if action.choices:
        return None
    match action.option_strings[-1] if action.option_strings else action.metavar:
        case "--profile" | "PROFILE":
            return _profiles
        case "--set":
            return functools.partial(_settings, ())
        case "KEY=VALUE" if command in _TABLES:
            return functools.partial(_settings, _TABLES[command])
        case "--target":
            return lambda **_: _TARGETS
        case "--kernel":
            return _kernels
        case "--path":
            return _paths
        case "SELECTOR":
            return _selectors
    return None


def _files(prefix: str, *suffixes: str) -> list[str]:
    """No files are offered before the first letter, since they would bury the names."""
    return list(FilesCompleter(suffixes)(prefix=prefix)) if prefix else []


def _profiles(prefix: str, **_: Any) -> list[str]:
    return describe().profiles + _files(prefix, "toml")


def _kernels(prefix: str, **_: Any) -> list[str]:
    from nvmelab.bench.kernels import KERNELS

    return [*KERNELS, *_files(prefix)]


def _paths(prefix: str, **_: Any) -> list[str]:
    from nvmelab.paths.base import FEATURES

    earlier, comma, _last = prefix.rpartition(",")
    return [f"{earlier}{comma}{path}" for path in FEATURES]


def _selectors(prefix: str, **_: Any) -> list[str]:
    suite = Path(__file__).parent / "suite"
    files = [file.relative_to(suite) for file in suite.glob("*/test_*.py")]
    if "/" in prefix:
        return sorted(map(str, files))
    return sorted({"kernel", *(file.parts[0] for file in files)})


def _settings(within: tuple[str, ...], prefix: str, **_: Any) -> dict[str, str]:
    """The keys below a table that could follow, or the values of a key that is complete."""
    name, equals, _value = prefix.partition("=")
    typed, found = name.split("."), dict[str, str]()
    for table in keys.tables():
        if table.is_list or table.path[: len(within)] != within:
            continue
        path = [_chosen(part, typed[at:]) for at, part in enumerate(table.path[len(within) :])]
        for key in table.keys:
            whole = ".".join([*path, key.name])
            if not equals:
                found[f"{whole}="] = key.description
            elif whole == name:
                values = ["true", "false"] if key.type == "boolean" else key.choices
                found |= {f"{whole}={value}": "" for value in values}
    return found


def _chosen(part: str, typed: Sequence[str]) -> str:
    """A part of a table's path. An NSID or a rule's name is the one that is being typed."""
    examples = {keys.NUMBER: "1", keys.NAME: "rule"}
    return (typed[0] if typed and typed[0] else examples[part]) if part in examples else part
