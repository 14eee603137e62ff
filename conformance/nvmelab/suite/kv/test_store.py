"""Store, with its conditions and its atomicity."""

import pytest

from nvmelab.device.expect import expect, expect_success
from nvmelab.device.kv import value_of, value_size
from nvmelab.errors import Inconclusive
from nvmelab.needs import CONCURRENCY, PASSTHROUGH, foundation, needs, spec
from nvmelab.suite.kv.support import contents, some_pairs
from nvmelab.wire import Status
from nvmelab.wire.kv import RAW, KvOpcode, StoreOption

pytestmark = needs(PASSTHROUGH)

STORE = spec("KV 1.0", "3.2.5")
ATOMIC = spec("KV 1.0", "2.1.4", "2.1.6.4")
RACERS = 8
LONG = 20_000
"""Several pages, so that a mixture of two values has somewhere to happen."""


@spec("KV 1.0", "2.1", "3.2.3", "3.2.5")
@pytest.mark.parametrize("size", [1, 3, 512, 4096, 4097, 70_001])
@foundation(KvOpcode.STORE)
def test_value_comes_back(ns, size):
    """A value of any number of bytes is retrieved as it was stored."""
    key, value = ns.fill(size)

    assert ns.retrieve(key) == value


@spec("KV 1.0", "2.1", "4.1.5.1")
def test_longest_value(ns):
    """A value of the format's maximum length is stored and retrieved whole."""
    if ns.format.max_value > ns.max_value:
        raise Inconclusive(f"one command on this path carries only {ns.max_value} bytes")

    key, value = ns.fill(ns.format.max_value)

    assert ns.retrieve(key) == value


@spec("KV 1.0", "2.1", "3.2.5")
def test_empty_value(ns):
    """A Store of no bytes makes a key that exists, with a value of size 0."""
    key = ns.key()

    ns.store(key, b"")

    assert ns.exists(key)
    assert value_size(ns.run(ns.retrieve_command(key, 64))) == 0


@spec("KV 1.0", "2.1.6.4", "3.2.5")
@pytest.mark.parametrize("size", [0, 10, 5000, 9000], ids=["empty", "shorter", "same", "longer"])
def test_value_is_replaced(ns, size):
    """A second Store replaces the whole value, and its length."""
    key, _ = ns.fill(5000)
    value = ns.pattern(size)

    ns.store(key, value)

    assert ns.retrieve(key) == value


@spec("KV 1.0", "2.1")
def test_other_pairs_are_left_alone(ns):
    """Growing, shrinking and deleting some pairs changes no other."""
    pairs = some_pairs(ns, 12)
    grown, shrunk, deleted = list(pairs)[3:10:3]
    changes = {grown: ns.pattern(9000), shrunk: b""}

    ns.store_all(changes)
    ns.delete(deleted)

    assert contents(ns, pairs) == {k: v for k, v in (pairs | changes).items() if k != deleted}


@STORE
def test_only_if_absent_creates(ns):
    """A Store that must not overwrite succeeds for a new key."""
    key, value = ns.key(), ns.pattern(64)

    ns.store(key, value, StoreOption.ONLY_IF_ABSENT)

    assert ns.retrieve(key) == value


@STORE
@pytest.mark.parametrize("size", [0, 64], ids=["empty", "with-data"])
def test_only_if_absent_does_not_overwrite(ns, size):
    """A Store that must not overwrite fails with Key Exists, and keeps the value."""
    key, value = ns.fill(size)

    answer = ns.submit(ns.store_command(key, ns.pattern(80), StoreOption.ONLY_IF_ABSENT))

    expect(answer, Status.KEY_EXISTS)
    assert ns.retrieve(key) == value


@STORE
def test_only_if_present_overwrites(ns):
    """A Store that must not create succeeds for a key that exists."""
    (key, _), value = ns.fill(), ns.pattern(80)

    ns.store(key, value, StoreOption.ONLY_IF_PRESENT)

    assert ns.retrieve(key) == value


@STORE
def test_only_if_present_does_not_create(ns):
    """A Store that must not create fails with KV Key Does Not Exist, and makes no key."""
    key = ns.key()

    answer = ns.submit(ns.store_command(key, ns.pattern(64), StoreOption.ONLY_IF_PRESENT))

    expect(answer, Status.KEY_DOES_NOT_EXIST)
    assert not ns.exists(key)


@STORE
def test_both_conditions_store_nothing(ns):
    """A Store that may neither create nor overwrite fails, whether or not the key exists."""
    (present, value), absent = ns.fill(), ns.key()
    both = StoreOption.ONLY_IF_PRESENT | StoreOption.ONLY_IF_ABSENT

    answers = [ns.submit(ns.store_command(key, ns.pattern(8), both)) for key in (present, absent)]

    expect(answers[0], Status.KEY_EXISTS, Status.INVALID_FIELD)
    expect(answers[1], Status.KEY_DOES_NOT_EXIST, Status.INVALID_FIELD)
    assert contents(ns, [present, absent]) == {present: value}


@spec("KV 1.0", "3.2.3", "3.2.5")
def test_uncompressed_value_is_its_own_raw_data(ns):
    """A value stored without compression is the same when retrieved as raw data."""
    key, value = ns.key(), ns.pattern(8) * 8

    ns.store(key, value, StoreOption.UNCOMPRESSED)

    assert value_of(ns.run(ns.retrieve_command(key, len(value), RAW))) == value


@ATOMIC
@needs(CONCURRENCY)
def test_racing_stores_leave_one_value(ns):
    """Of Stores to one key that are in flight together, one value is left whole."""
    key, values = ns.key(), [ns.pattern(LONG - 1000 * n) for n in range(RACERS)]

    ns.run_all([ns.store_command(key, value) for value in values])

    assert ns.retrieve(key) in values


@ATOMIC
@needs(CONCURRENCY)
def test_retrieve_never_sees_half_a_store(ns):
    """A Retrieve among Stores to its key returns one whole value, with that value's size."""
    key, first = ns.fill(LONG)
    values = [ns.pattern(LONG - 1000 * n) for n in range(RACERS)]
    look = ns.retrieve_command(key, LONG)

    answers = ns.run_all([each for v in values for each in (ns.store_command(key, v), look)])

    assert all(value_of(answer) in (first, *values) for answer in answers[1::2])


@ATOMIC
@STORE
@needs(CONCURRENCY)
def test_one_racer_creates_the_key(ns):
    """Of Stores that race to create a key, exactly one succeeds, and its value stays."""
    key, values = ns.key(), [ns.pattern(LONG) for _ in range(RACERS)]

    answers = ns.submit_all([ns.store_command(key, v, StoreOption.ONLY_IF_ABSENT) for v in values])

    statuses = [answer.status for answer in answers]
    assert sorted(statuses) == [Status.SUCCESS] + [Status.KEY_EXISTS] * (RACERS - 1)
    assert ns.retrieve(key) == values[statuses.index(Status.SUCCESS)]


@spec("KV 1.0", "2.1.2")
@needs(CONCURRENCY)
def test_many_keys_at_once(ns):
    """Commands for different keys that are in flight together each get their own value."""
    pairs = some_pairs(ns, 64)

    answers = ns.run_all([ns.retrieve_command(key, 64) for key in pairs])

    assert list(map(value_of, answers)) == list(pairs.values())


@spec("KV 1.0", "3.2")
@spec("Base 2.2", "7.2")
def test_flush(ns):
    """Flush works on a key-value namespace, and leaves its pairs."""
    key, value = ns.fill()

    expect_success(ns.submit(ns.flush_command()))

    assert ns.retrieve(key) == value


@spec("Base 2.2", "3.7.2", "7.2")
def test_pairs_survive_a_reset(driver, ns):
    """What was stored or deleted, and flushed, is still so after a controller reset."""
    pairs, (deleted, _) = some_pairs(ns, 8), ns.fill()
    ns.delete(deleted)
    ns.flush()

    driver.reset()

    assert contents(ns, [*pairs, deleted]) == pairs
