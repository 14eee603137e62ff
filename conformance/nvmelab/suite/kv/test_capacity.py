"""Utilisation, and the limits of a namespace and of its format."""

import math

import pytest

from nvmelab.device.expect import expect
from nvmelab.device.settling import Gauge, remeasured
from nvmelab.errors import Inconclusive
from nvmelab.needs import PASSTHROUGH, TRANSFER_LIMIT, TRANSPORT, needs, provisional, spec
from nvmelab.suite.kv.support import FORMAT_INDEX, contents, in_format, some_pairs
from nvmelab.wire import Status
from nvmelab.wire.kv import StoreOption

pytestmark = needs(PASSTHROUGH)

USE = spec("KV 1.0", "2.1.1", "4.1.5.1")
FULL = spec("KV 1.0", "2.1.1", "3.2.5.1")
FEW_KEYS = 4096
"""A limit on keys that a test can reach."""


def fill_up(ns):
    """Store pairs until one is refused. Returns those stored, and the refused key and answer."""
    pairs, size = {}, min(ns.max_value, ns.id.nsze // 16)
    if 0 < ns.format.max_keys * size < ns.id.nsze:
        raise Inconclusive("the namespace runs out of keys before it runs out of bytes")
    for _ in range(ns.id.nsze // size + 1):
        key, value = ns.key(), ns.pattern(size)
        if (answer := ns.submit(ns.store_command(key, value, StoreOption.UNCOMPRESSED))).status:
            return pairs, key, answer
        pairs[key] = value
    raise AssertionError(f"{len(pairs)} values of {size} bytes went into {ns.id.nsze} bytes")


@USE
@pytest.mark.parametrize("size", [0, 9001], ids=["empty", "with-data"])
@remeasured
def test_store_takes_space(ns, size):
    """A new pair adds at least the sizes of its key and value to the utilisation."""
    key, value = ns.key(), ns.pattern(size)
    used = Gauge(ns.identify, "nuse")

    ns.store(key, value, StoreOption.UNCOMPRESSED)

    used.expect_change(len(key) + size, math.inf)


@USE
@remeasured
def test_delete_returns_space(ns):
    """Deleting a pair takes from the utilisation what storing it added."""
    key = ns.key()
    used = Gauge(ns.identify, "nuse")
    ns.store(key, ns.pattern(9001))

    ns.delete(key)

    used.expect_change(0)


@USE
@remeasured
def test_overwriting_does_not_accumulate(ns):
    """Utilisation counts a key's present value, and not its earlier ones."""
    key, value = ns.fill(9001)
    used = Gauge(ns.identify, "nuse")

    for each in (ns.pattern(20_000), b"", value):
        ns.store(key, each)

    used.expect_change(0)


@USE
@remeasured
def test_refused_store_takes_no_space(ns):
    """A Store whose condition is not met leaves the utilisation as it was."""
    key = ns.key()
    used = Gauge(ns.identify, "nuse")

    answer = ns.submit(ns.store_command(key, ns.pattern(9001), StoreOption.ONLY_IF_PRESENT))

    expect(answer, Status.KEY_DOES_NOT_EXIST)
    used.expect_change(0)


@FULL
def test_full_namespace(small):
    """A pair that does not fit fails with Capacity Exceeded, and those before it are intact."""
    pairs, refused, answer = fill_up(small)

    expect(answer, Status.CAPACITY_EXCEEDED)
    assert small.identify().nuse <= small.id.nsze
    assert contents(small, [*pairs, refused]) == pairs


@FULL
@spec("KV 1.0", "2.1.4")
@needs(TRANSPORT)
def test_value_that_cannot_grow_is_kept(small):
    """A longer value that does not fit fails with Capacity Exceeded, and the old one stays."""
    pairs, _, _ = fill_up(small)
    key, value = pairs.popitem()
    longer = small.pattern(len(value) * 3)

    answer = small.submit(small.store_command(key, longer, StoreOption.UNCOMPRESSED))

    expect(answer, Status.CAPACITY_EXCEEDED)
    assert small.retrieve(key) == value


@USE
@needs(TRANSPORT)
def test_deleted_space_is_used_again(small):
    """In a full namespace, each Delete makes room for another pair of the same size."""
    pairs, _, _ = fill_up(small)

    for _ in range(3 * len(pairs)):
        oldest = next(iter(pairs))
        small.delete(oldest)
        key, value = small.fill(len(pairs.pop(oldest)))
        pairs[key] = value

    assert contents(small, pairs) == pairs


@spec("KV 1.0", "3.2.5.1", "4.1.5.1")
@FORMAT_INDEX
def test_value_longer_than_the_format_allows(controller, ns):
    """A value above the format's maximum fails with Invalid Value Size, and the old one stays."""
    most = controller.max_transfer
    with in_format(ns, lambda each: each.max_value < most, "shorter than a transfer") as short:
        key, value = short.fill()

        answer = short.submit(short.store_command(key, bytes(short.format.max_value + 1)))

        expect(answer, Status.INVALID_VALUE_SIZE)
        assert short.retrieve(key) == value


@spec("Base 2.2", "5.1.13.2.1")
@needs(TRANSPORT, TRANSFER_LIMIT)
def test_value_longer_than_a_transfer(driver, controller, ns):
    """A Store of more than MDTS is refused, and makes no key."""
    key, size = ns.key(), (4096 << driver.cap.mpsmin + controller.id.mdts) + 4
    also = [Status.INVALID_VALUE_SIZE] if size > ns.format.max_value else []

    expect(ns.submit(ns.store_command(key, bytes(size))), Status.INVALID_FIELD, *also)

    assert not ns.exists(key)


@spec("KV 1.0", "4.1.5.1")
@provisional("the text names no status for one key too many; Capacity Exceeded is FEMU's")
@needs(TRANSPORT)
def test_number_of_keys_is_limited(ns):
    """At the format's most keys, a new one is refused until another is deleted; old ones change."""
    with in_format(ns, lambda each: 0 < each.max_keys <= FEW_KEYS, "with few keys") as few:
        first, *_ = some_pairs(few, few.format.max_keys - len(few.listing()))
        extra = few.store_command(few.key(), b"extra")

        expect(few.submit(extra), Status.CAPACITY_EXCEEDED)
        few.store(first, b"changed")
        few.delete(first)
        expect(few.submit(extra), Status.SUCCESS)
