"""Retrieve and Exist."""

import pytest

from nvmelab.device.expect import expect
from nvmelab.device.kv import value_size
from nvmelab.needs import PASSTHROUGH, foundation, needs, provisional, spec
from nvmelab.wire import Status
from nvmelab.wire.kv import KvOpcode

pytestmark = needs(PASSTHROUGH)

RETRIEVE = spec("KV 1.0", "2.1.6.5", "3.2.3.1")
EXIST = spec("KV 1.0", "2.1.6.3", "3.2.4.1")
SIZE = 9001


@RETRIEVE
@pytest.mark.parametrize("buffer", [1, 4096, 5003, SIZE - 1])
def test_short_buffer(ns, buffer):
    """A short buffer gets the start of the value, and the completion gives the full size."""
    key, value = ns.fill(SIZE)

    answer = ns.run(ns.retrieve_command(key, buffer))

    assert answer.data == value[:buffer]
    assert value_size(answer) == SIZE


@RETRIEVE
@pytest.mark.parametrize("buffer", [SIZE + 1, 16384])
@foundation(KvOpcode.RETRIEVE)
def test_long_buffer(ns, buffer):
    """A long buffer gets the whole value, and the completion gives the value's size."""
    key, value = ns.fill(SIZE)

    answer = ns.run(ns.retrieve_command(key, buffer))

    assert answer.data[:SIZE] == value
    assert value_size(answer) == SIZE


@RETRIEVE
@provisional("the text does not mention a buffer of 0 bytes; this is its rule for short ones")
def test_size_query(ns):
    """A Retrieve with no buffer gives the value's size."""
    key, _ = ns.fill(SIZE)

    assert value_size(ns.run(ns.retrieve_command(key, 0))) == SIZE


@RETRIEVE
def test_short_retrieve_leaves_the_value(ns):
    """After a Retrieve of part of a value, the next starts again from its first byte."""
    key, value = ns.fill(SIZE)

    ns.run(ns.retrieve_command(key, 100))

    assert ns.run(ns.retrieve_command(key, SIZE)).data == value


@RETRIEVE
def test_retrieve_of_an_absent_key(ns):
    """A Retrieve of a key that does not exist fails with KV Key Does Not Exist."""
    expect(ns.submit(ns.retrieve_command(ns.key(), 64)), Status.KEY_DOES_NOT_EXIST)


@EXIST
def test_exist_of_a_stored_key(ns):
    """Exist succeeds for a key that was stored."""
    key, _ = ns.fill()

    expect(ns.submit(ns.exist_command(key)), Status.SUCCESS)


@EXIST
@foundation(KvOpcode.EXIST)
def test_exist_of_an_absent_key(ns):
    """Exist fails with KV Key Does Not Exist for a key that was not stored."""
    expect(ns.submit(ns.exist_command(ns.key())), Status.KEY_DOES_NOT_EXIST)
