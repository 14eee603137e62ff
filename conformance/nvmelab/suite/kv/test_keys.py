"""What makes two keys the same, and the keys and NSIDs that are refused."""

from dataclasses import replace

import pytest

from nvmelab.device.expect import expect, expect_since_2_2
from nvmelab.needs import PASSTHROUGH, TRANSPORT, foundation, needs, provisional, spec
from nvmelab.suite.kv.support import FORMAT_INDEX, contents, in_format
from nvmelab.wire import Status
from nvmelab.wire.admin import ALL_NAMESPACES
from nvmelab.wire.kv import MAX_KEY, KvOpcode

pytestmark = needs(PASSTHROUGH)


def assert_distinct(ns, keys):
    """Each key holds a value of its own."""
    pairs = {key: ns.pattern(24) for key in ns.claim(*keys)}

    ns.store_all(pairs)

    assert {key: ns.retrieve(key) for key in pairs} == pairs


@spec("KV 1.0", "2.1", "2.1.5")
def test_prefixes_are_different_keys(ns):
    """Keys of every allowed length work, and one that starts another is a different key."""
    key = ns.key()

    assert_distinct(ns, [key[:length] for length in range(1, len(key) + 1)])


@spec("KV 1.0", "2.1")
def test_trailing_zeros_make_a_different_key(ns):
    """Keys whose dwords are the same, and whose lengths differ, are different keys."""
    first = ns.key(1)

    assert_distinct(ns, [first + bytes(zeros) for zeros in range(ns.format.max_key)])


@spec("KV 1.0", "3.1.1")
@foundation((KvOpcode.STORE, "cdw15"))
def test_every_byte_of_a_key_counts(ns):
    """Keys that differ in one byte, of any of the four dwords, are different keys."""
    key = ns.key()
    others = [key[:at] + bytes([key[at] ^ 0x80]) + key[at + 1 :] for at in range(len(key))]

    assert_distinct(ns, [key, *others])


@spec("KV 1.0", "2.1", "3.1.1")
def test_keys_are_binary(ns):
    """No byte is special: keys of all zeros and all ones are like any other."""
    assert_distinct(ns, [byte * ns.format.max_key for byte in (b"\x00", b"\xff", b" ")])


@spec("KV 1.0", "3.1.1")
@provisional("the text does not say so; FEMU and vfio-user-kvssd agree")
def test_bytes_past_the_length_are_ignored(ns):
    """What follows a key in its dwords is no part of it."""
    key, value = ns.key(3), ns.pattern(32)
    noisy = ns.store_command(key + b"\xee" * (MAX_KEY - len(key)), value)

    ns.run(replace(noisy, cdw11=len(key)))

    assert ns.retrieve(key) == value


@spec("KV 1.0", "2.1.5")
@pytest.mark.parametrize("length", [MAX_KEY + 1, 255])
def test_key_longer_than_a_command_holds(ns, keyed, length):
    """A key length above 16 fails with Invalid Field in Command, and changes nothing."""
    key, value = ns.fill()

    answer = ns.submit(keyed(key.ljust(length, b"\0")))

    expect(answer, Status.INVALID_FIELD)
    assert ns.retrieve(key) == value


@spec("KV 1.0", "3.2.5.1", "4.1.5.1")
@FORMAT_INDEX
def test_key_longer_than_the_format_allows(ns):
    """A Store with a key above the format's maximum fails with Invalid Key Size."""
    with in_format(ns, lambda each: each.max_key < MAX_KEY, "with short keys") as short:
        key, value = short.fill()

        answer = short.submit(short.store_command(key + b"x", short.pattern(8)))

        expect(answer, Status.INVALID_KEY_SIZE)
        assert short.retrieve(key) == value


@spec("KV 1.0", "2.1.1")
@needs(TRANSPORT)
def test_namespaces_share_no_keys(ns, small):
    """The same key names different pairs in two namespaces."""
    key, value = ns.fill()
    assert not small.exists(key)

    small.store(key, small.pattern(64))
    small.delete(key)

    assert contents(ns, [key]) == {key: value}


@spec("KV 1.0", "3.2")
@spec("Base 2.2", "4.1.1")
@needs(TRANSPORT)
def test_broadcast_nsid(controller, ns, keyed):
    """No key-value command takes the broadcast NSID."""
    key, value = ns.fill()

    answer = ns.submit(replace(keyed(key), nsid=ALL_NAMESPACES))

    assert answer.status != Status.SUCCESS
    assert ns.retrieve(key) == value
    # With no namespace to name a command set, the opcode may be one that the controller lacks.
    if answer.status != Status.INVALID_OPCODE:
        expect_since_2_2(controller, answer, Status.INVALID_FIELD)
