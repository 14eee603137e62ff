"""Flush, and the write cache."""

import pytest

from nvmelab.device.expect import expect, expect_success
from nvmelab.needs import CONCURRENCY, PASSTHROUGH, TRANSPORT, WRITE_CACHE, needs, spec, version
from nvmelab.wire import Status, nvm
from nvmelab.wire.admin import ALL_NAMESPACES
from nvmelab.wire.features import Fid

BROADCAST_REFUSED, BROADCAST_SUPPORTED = 0b10, 0b11


@spec("Base 2.2", "7.2")
def test_flush_keeps_the_data(ns):
    """Data reads the same after a Flush."""
    lba, data = ns.fill(8)

    ns.flush()

    assert ns.read(lba, 8) == data


@spec("Base 2.2", "7.2")
@needs(CONCURRENCY)
def test_flush_among_writes(ns):
    """Flushes in flight together with writes lose none of them."""
    lba, data = ns.place(8), ns.pattern(8)
    writes = [ns.write_command(lba + index, block) for index, block in enumerate(ns.split(data))]

    ns.run_all([command for write in writes for command in (write, ns.flush_command())])

    assert ns.read(lba, 8) == data


@spec("Base 2.2", "5.1.25.1.4", "7.2")
@needs(WRITE_CACHE)
def test_flush_with_the_cache_off(controller, ns):
    """Turning the write cache off loses nothing, and Flush then still succeeds."""
    with controller.preserving(Fid.VOLATILE_WRITE_CACHE):
        controller.set_feature(Fid.VOLATILE_WRITE_CACHE, 1)
        lba, data = ns.fill(4)

        controller.set_feature(Fid.VOLATILE_WRITE_CACHE, 0)

        assert ns.read(lba, 4) == data
        expect_success(ns.submit(ns.flush_command()))


@spec("Base 2.2", "7.2")
@needs(PASSTHROUGH, version(1, 4))
def test_flush_behavior_is_declared(controller):
    """The controller says whether Flush takes the broadcast NSID."""
    assert controller.id.flush_behavior in {BROADCAST_REFUSED, BROADCAST_SUPPORTED}


@spec("Base 2.2", "7.2")
@needs(TRANSPORT)
def test_flush_of_all_namespaces(controller, ns):
    """Flush with the broadcast NSID succeeds or is refused, as Identify says."""
    statuses = {
        BROADCAST_SUPPORTED: Status.SUCCESS,
        BROADCAST_REFUSED: Status.INVALID_NAMESPACE_OR_FORMAT,
    }
    if controller.id.flush_behavior not in statuses:
        pytest.skip("the controller does not say what such a Flush does")

    expect(ns.submit(nvm.flush(ALL_NAMESPACES)), statuses[controller.id.flush_behavior])
