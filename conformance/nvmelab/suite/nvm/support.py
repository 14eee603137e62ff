"""The optional parts of the NVM Command Set, and states that tests of several of them need."""

import math
from contextlib import contextmanager

import pytest

from nvmelab.device import BlockNamespace
from nvmelab.device.layouts import created, laid_out, offers
from nvmelab.errors import Inconclusive
from nvmelab.needs import DATASET_MANAGEMENT
from nvmelab.wire import Status
from nvmelab.wire.features import ErrorRecovery, Fid
from nvmelab.wire.text import require_success

HOLE = 16
"""Blocks, and their alignment, that a device which deallocates at all is likely to deallocate."""


def require(controller, capability):
    """Skip, as `needs` does, for a need that depends on a test's parameters."""
    if reason := capability.unmet(controller):
        pytest.skip(reason)


def refused_read(ns, past=0, blocks=1):
    """The completion of a Read beyond the namespace, for a test that needs any I/O error."""
    answer = ns.submit(ns.read_command(ns.blocks + past, blocks))
    if not answer.status:
        raise Inconclusive("a Read past the end of the namespace gave the test no error to look at")
    return answer


def deallocate(ns, lba, blocks):
    """Deallocate a range for certain, or skip: the command is only advice."""
    require(ns.controller, DATASET_MANAGEMENT)
    data = ns.pattern(blocks)
    ns.write(lba, data)
    ns.run(ns.deallocate_command((lba, blocks)))
    if set(ns.split(data)) & set(ns.split(ns.read(lba, blocks))):
        raise Inconclusive("the controller chose not to deallocate the blocks")


def write_zeroes(ns, *fields, deallocate):
    """Skips if the Deallocate bit is refused by a namespace that does not advertise it."""
    answer = ns.submit(command := ns.zeroes_command(*fields, deallocate=deallocate))
    if deallocate and answer.status == Status.INVALID_FIELD and not ns.id.write_zeroes_deallocates:
        pytest.skip("the namespace does not support the Deallocate bit")
    require_success(command, answer, admin=False)


def hole(ns):
    """The address of `HOLE` deallocated blocks."""
    lba = ns.place(HOLE, alignment=HOLE)
    deallocate(ns, lba, HOLE)
    return lba


def deallocated_bytes(ns):
    """The values that the bytes of a deallocated block may have."""
    return {0b001: [0x00], 0b010: [0xFF]}.get(ns.id.deallocated_read, [0x00, 0xFF])


@contextmanager
def deallocated_error(ns):
    """Set DULBE for a while, or skip."""
    if not ns.id.deallocated_error:
        pytest.skip("the namespace does not support the Deallocated or Unwritten Block error")
    controller = ns.controller
    with controller.preserving(Fid.ERROR_RECOVERY, nsid=ns.nsid) as before:
        enabled = ErrorRecovery(before).replace(dulbe=1)
        controller.set_feature(Fid.ERROR_RECOVERY, enabled, nsid=ns.nsid)
        yield


def copying_across(controller):
    """Enable Copy formats 2 and 3 for a while, or skip."""
    if not (supported := controller.id.copy_formats & 0b1100):
        pytest.skip("the controller does not support Copy format 2 or 3")
    return controller.behaving(cdfe=supported)


def atomic_blocks(ns, unit):
    """The size of the atomic unit "awun", "awupf" or "acwu" in this namespace."""
    own = getattr(ns.id, f"n{unit}") if ns.id.own_atomicity else 0
    return (own or getattr(ns.controller.id, unit)) + 1


def place_atomically(ns, blocks):
    """The address of a range that crosses no atomic boundary."""
    boundaries = [size + 1 for size in (ns.id.nabsn, ns.id.nabspf) if size]
    if blocks > min(boundaries, default=blocks):
        pytest.skip(f"{blocks} blocks do not fit between two atomic boundaries")
    return ns.place(ns.id.nabo + blocks, alignment=math.lcm(*boundaries)) + ns.id.nabo


@contextmanager
def second_namespace(ns, wanted):
    """A namespace other than `ns` with a layout that is `wanted`; a new one if need be."""
    controller = ns.controller
    others = [each for each in BlockNamespace.usable(controller, ns.seed) if each.nsid != ns.nsid]
    suitable = [offer for each in others for offer in offers(each) if wanted(offer.layout)]
    if suitable:
        # The less that a format has to change, the less can go wrong with it.
        offer = min(suitable, key=lambda each: (not each.in_use, bool(each.ns.layout.protection)))
        with laid_out(offer) as other:
            yield other
        return
    if not (offer := next((each for each in offers(ns) if wanted(each.layout)), None)):
        pytest.skip("the device offers no second format of the kind that the test needs")
    with created(offer) as other:
        yield other
