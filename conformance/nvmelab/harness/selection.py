"""Keeps the tests that the selectors of `nvmelab run` name."""

import difflib
import functools
import posixpath
import re
from collections.abc import Collection, Container, Sequence
from pathlib import Path

from nvmelab.errors import LabError
from nvmelab.harness.routes import FOLDERS, Case, name_in_suite

_SUGGESTIONS = 5


def named_by(selector: str, cases: Collection[Case]) -> set[Case]:
    """Those with the selector as a whole name, or else those with it as a part of theirs."""
    wanted = normalise(selector)
    named = {case for case in cases if wanted in _names(case)}
    return named or {case for case in cases if wanted and wanted in case.selector.lower()}


def select(
    selectors: Sequence[str], cases: Collection[Case], without_guest: Container[Case] = ()
) -> set[Case]:
    """The cases that any selector names. Each has to name one that is not `without_guest`."""
    chosen: set[Case] = set()
    for selector in selectors:
        if not (named := named_by(selector, cases)):
            raise LabError(f"no test matches {selector!r}: {_advice(normalise(selector), cases)}")
        if all(case in without_guest for case in named):
            raise LabError(
                f"the tests that match {selector!r} need a guest: add a --path other than direct, "
                "on a target other than a real drive"
            )
        chosen |= named
    return chosen


def locations(selectors: Sequence[str]) -> list[Path]:
    """The folders to collect, which are few if each selector starts with the name of one."""
    folders = {
        folder.name: folder for folder in sorted(FOLDERS[""].glob("[a-z]*")) if folder.is_dir()
    }
    folders |= {prefix: folder for prefix, folder in FOLDERS.items() if prefix}
    named = {normalise(selector).partition("/")[0] for selector in selectors}
    if named and named <= folders.keys():
        return [folder for name, folder in folders.items() if name in named]
    return list(FOLDERS.values())


def normalise(selector: str) -> str:
    """As an id has it. A shell completes the real paths of a checkout, so those count too."""
    file, separator, rest = selector.strip().partition("::")
    if "/" in file:
        file = (Path(file).exists() and name_in_suite(Path(file))) or posixpath.normpath(file)
    return f"{file}{separator}{rest}".lower()


def _names(case: Case) -> set[str]:
    """The whole names of a case: its folders, its file, its id, and its id with parameters."""
    return _names_of_file(case.id.partition("::")[0]) | {case.id.lower(), case.selector.lower()}


@functools.cache
def _names_of_file(name: str) -> set[str]:
    file = Path(name)
    return {str(each).lower() for each in [*file.parents, file, file.with_suffix("")]}


def _advice(wanted: str, cases: Collection[Case]) -> str:
    ids = {case.id.lower() for case in cases}
    words = {word for id in ids for word in re.split(r"[\W_]+", id)}
    functions = {id.partition("::")[2] for id in ids}
    known = words | functions | {name for case in cases for name in _names(case)}
    if near := difflib.get_close_matches(wanted, sorted(known - {""}), _SUGGESTIONS):
        return "did you mean " + " or ".join(near) + "?"
    folders = ", ".join(sorted({Path(id).parts[0] for id in ids}))
    return f"give a folder ({folders}), a file, a test's id or a word in one"
