"""The result of a passthrough command, by name."""

import enum
import errno

from nvmelab.wire import Status

Errno = enum.IntEnum(  # type: ignore[misc]
    "Errno",
    {"EOPNOTSUPP": -errno.EOPNOTSUPP} | {name: -code for code, name in errno.errorcode.items()},
)
"""Negative, as a system call or a CQE gives them."""


def outcome(result: int) -> enum.IntEnum:
    """A passthrough result by name: an `Errno` from Linux, or a `Status` from the controller."""
    return Errno(result) if result < 0 else Status(result & 0x7FF)
