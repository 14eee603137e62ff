"""Versions of Linux, as tuples that compare."""

import re
import sys

from nvmelab.errors import LabError

Version = tuple[int, int, int]

_NUMBERS = re.compile(r"(\d+)\.(\d+)(?:\.(\d+))?")
_NEWEST = sys.maxsize


def first_of(text: str) -> Version:
    """The version that a text starts with. "6.12" is 6.12.0."""
    if not (found := _NUMBERS.match(text)):
        raise ValueError(f"{text!r} does not start with a version of Linux")
    return int(found[1]), int(found[2]), int(found[3] or 0)


def last_of(name: str) -> Version:
    """The newest version that a user's word covers: "6.12" is its last stable update."""
    if name.lower() == "latest":
        return _NEWEST, 0, 0
    if not (found := _NUMBERS.fullmatch(name)):
        raise LabError(f"{name!r} is no version of Linux: give one such as 6.12, 6.6.30 or latest")
    return int(found[1]), int(found[2]), int(found[3] or _NEWEST)


def running(release: str, banner: str) -> Version:
    """From `uname -r` and `uname -v`. Debian 12's release says 6.1.0 for every stable update."""
    return first_of(banner.partition(" Debian ")[2] if " Debian " in banner else release)
