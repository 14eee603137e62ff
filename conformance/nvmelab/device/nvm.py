"""Optional parts of the NVM Command Set that a test has to arrange, or to check for."""

from collections.abc import Iterator
from contextlib import contextmanager

from nvmelab.device.namespace import BlockNamespace, Namespace
from nvmelab.errors import DeviceLacks
from nvmelab.wire import admin
from nvmelab.wire.features import WriteProtection


@contextmanager
def write_protected(ns: Namespace) -> Iterator[None]:
    """Protect a namespace for a while, in the way that a host can undo."""
    ns.controller.run(admin.set_write_protection(ns.nsid, WriteProtection.PROTECTED))
    try:
        yield
    finally:
        ns.controller.run(admin.set_write_protection(ns.nsid, WriteProtection.NONE))


def copy_limits(ns: BlockNamespace, *, ranges: int = 1, longest: int = 1, total: int = 1) -> None:
    """Raise `DeviceLacks` unless the namespace takes a Copy of this size."""
    if ranges > ns.id.msrc + 1 or longest > ns.id.mssrl or total > ns.id.mcl:
        raise DeviceLacks("the test needs a larger Copy than the namespace allows")
