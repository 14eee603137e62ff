"""The Commands Supported and Effects log tells Linux which I/O commands are safe for a user.

The bench's profile gives each command set's log one odd entry.
"""

import os

import pytest

from nvmelab.agent.outcome import Errno
from nvmelab.command import Command
from nvmelab.kernel_tests.kernel_log import may_log
from nvmelab.kernel_tests.passthrough import (
    COMPUTE,
    KEY_VALUE,
    MEMORY,
    OK,
    PASSTHROUGH,
    ZONED,
    outcome_of,
)
from nvmelab.kernel_tests.permissions.rules import UNPRIVILEGED
from nvmelab.needs import on_bench
from nvmelab.wire import Status, kv, memory, nvm, zns
from nvmelab.wire.identify import Csi
from nvmelab.wire.nvm import NvmOpcode

pytestmark = on_bench(PASSTHROUGH)
UNUSUAL = "has unusual effects"
VENDOR_READ = 0x82


@pytest.fixture
def key(ns, open_ng):
    """The key of a stored pair."""
    name = ns.random.randbytes(8)
    assert open_ng(KEY_VALUE).request(kv.store(KEY_VALUE, name, bytes(16))).ioctl() == OK
    return name


def test_lbcc_in_the_effects_log_makes_a_write(controller, key, assert_needs_writing):
    """Linux knows nothing of KV Delete, an even opcode, except that the log sets LBCC."""
    assert controller.effects(Csi.KEY_VALUE).io[kv.KvOpcode.DELETE].lbcc

    assert_needs_writing(kv.delete(KEY_VALUE, key))


def test_csupp_alone_makes_a_read(linux, witness, key, user_ng, send):
    """A reader may send the commands of a set that Linux does not know, if the log lists them."""
    node = user_ng(KEY_VALUE, os.O_RDONLY)

    for command in (kv.retrieve(KEY_VALUE, key, 16), kv.exist(KEY_VALUE, key)):
        assert outcome_of(witness, node.request(command), send) == linux.expects(UNPRIVILEGED)


def test_opcode_without_csupp_needs_privilege(witness, controller, ns, ng, user_ng, send):
    """A user cannot send Verify to a controller whose log omits it. Root can, and is refused."""
    verify = ns.verify_command(0, 1)
    assert not controller.effects().io[NvmOpcode.VERIFY].supported

    assert outcome_of(witness, user_ng(ns.nsid).request(verify), send) == Errno.EACCES
    assert outcome_of(witness, ng.request(verify), send) == Status.INVALID_OPCODE


def test_each_command_set_has_its_own_log(linux, witness, ns, user_ng, send):
    """A reader may send Zone Management Receive to a zoned namespace, but not to an NVM one."""
    on_zoned = user_ng(ZONED, os.O_RDONLY).request(zns.receive(ZONED, 0, 4096))
    on_plain = user_ng(ns.nsid, os.O_RDONLY).request(zns.receive(ns.nsid, 0, 4096))

    assert outcome_of(witness, on_zoned, send) == linux.expects(UNPRIVILEGED)
    assert outcome_of(witness, on_plain, send) == Errno.EACCES


def test_linux_knows_that_nvm_write_zeroes_writes(controller, ns, assert_needs_writing):
    """In the NVM Command Set it adds LBCC to an entry that lacks it."""
    assert not controller.effects().io[NvmOpcode.WRITE_ZEROES].lbcc

    assert_needs_writing(ns.zeroes_command(ns.place(1), 1))


def test_linux_trusts_the_log_of_another_set(linux, witness, controller, open_ng, user_ng, send):
    """If the zoned log omits LBCC from Write Zeroes, a read-only descriptor can send it."""
    assert not controller.effects(Csi.ZONED).io[NvmOpcode.WRITE_ZEROES].lbcc
    zeroes = nvm.transfer(NvmOpcode.WRITE_ZEROES, ZONED, 0, 1)

    result = outcome_of(witness, user_ng(ZONED, os.O_RDONLY).request(zeroes), send)

    assert open_ng(ZONED).request(zns.send(ZONED, 0, zns.Action.RESET)).ioctl() == OK
    assert result == linux.expects(UNPRIVILEGED)


@may_log(UNUSUAL)
def test_intrusive_effect_needs_privilege(witness, controller, user_ng, send):
    """A command that may change a namespace's capabilities is refused, even to a writer."""
    entry = controller.effects(Csi.KEY_VALUE).io[kv.KvOpcode.LIST]
    assert (entry.supported, entry.ncc) == (1, 1)

    listing = user_ng(KEY_VALUE).request(kv.list_keys(KEY_VALUE, b"a", 4096))

    assert outcome_of(witness, listing, send) == Errno.EACCES


@may_log(UNUSUAL)
def test_harmless_effects_need_no_privilege(linux, witness, controller, user_ng, send):
    """An execution restriction, UUID selection and a scope do not keep a command from a reader."""
    entry = controller.effects(Csi.MEMORY).io[memory.MemoryOpcode.READ]
    assert (entry.cse, entry.uuid_selection, entry.scope) == (1, 1, 1)

    read = user_ng(MEMORY, os.O_RDONLY).request(memory.read(memory.Span(MEMORY, 0, 64)))

    assert outcome_of(witness, read, send) == linux.expects(UNPRIVILEGED)


def test_csupp_does_not_open_a_vendor_opcode(linux, witness, controller, user_ng, send):
    """Of two opcodes with the same entry, a user can send only the one that is standard."""
    entries, node = controller.effects(Csi.COMPUTE).io, user_ng(COMPUTE)
    assert entries[VENDOR_READ] == entries[NvmOpcode.FLUSH]

    assert outcome_of(witness, node.request(nvm.flush(COMPUTE)), send) == linux.expects(
        UNPRIVILEGED
    )
    assert outcome_of(witness, node.request(Command(VENDOR_READ, COMPUTE)), send) == Errno.EACCES
