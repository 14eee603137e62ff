"""Where each suite of Debian is fetched from. An address may hold a login: print it by `shown`."""

import os
import re

from nvmelab.bench.debian import credentials
from nvmelab.errors import LabError

VARIABLE = "NVMELAB_MIRROR"
FALLBACK_VARIABLE = "NVMELAB_FALLBACK_MIRRORS"
DEFAULT_MIRROR = "http://deb.debian.org/debian"
DEFAULT_FALLBACKS = (
    "http://archive.debian.org/debian",
    "http://snapshot.debian.org/archive/debian/{date}",
)
"""The first has the suites that Debian has retired, and the second has every version."""
_FROZEN = re.compile(r"/\d{8}(T\d{6}Z)?/?$|//archive\.debian\.org/")


def mirror(suite: str = "trixie") -> str:
    """The address of the suite's mirror, without any user name and password."""
    return shown(address(suite))


def variable_of(suite: str) -> str:
    return f"{VARIABLE}_{suite.upper().replace('-', '_')}"


def address(suite: str) -> str:
    return _named(suite) or DEFAULT_MIRROR


def is_frozen(suite: str) -> bool:
    """Whether the mirror is a snapshot or an archive, whose lists are past their dates."""
    return bool(_FROZEN.search(address(suite)))


def fallbacks(suite: str, date: str = "{date}") -> list[str]:
    """Where a file may be that the mirror has dropped. `date` names a snapshot that has it.

    Somebody who names a mirror may not want any other host to be asked, and gets no default.
    """
    words = os.environ.get(FALLBACK_VARIABLE, "").split()
    if not words and not _named(suite):
        words = list(DEFAULT_FALLBACKS)
    return [
        _checked(FALLBACK_VARIABLE, word.replace("{date}", date))
        for word in words
        if word.lower() != "none"
    ]


def shown(address: str) -> str:
    return address if is_local(address) else credentials.removed(address)


def is_local(address: str) -> bool:
    return bool(re.match(r"(mirror\+)?(file|copy):/", address))


def _named(suite: str) -> str | None:
    for variable in (variable_of(suite), VARIABLE):
        if value := os.environ.get(variable, "").strip():
            return _checked(variable, value)
    return None


def _checked(variable: str, address: str) -> str:
    if is_local(address):
        return address
    if re.search(r"/.*@", address.split("://", 1)[-1], re.DOTALL):
        raise LabError(
            f"{variable} has an @ after a /, so its host is in doubt: "
            "write a / in its password as %2F, and an @ in its path as %40"
        )
    # The address is not shown, since it may be the first half of a password.
    if not re.fullmatch(r"[\w+.-]+://[^/\s:]\S*", address := credentials.encoded(address)) or (
        "@" not in address and re.search(r"://[^/\[]*:(?!\d*(/|$))", address)
    ):
        raise LabError(
            f"{variable} holds something that is no address: "
            "write https://HOST/PATH or file:/PATH, with a space as %20"
        )
    return address
