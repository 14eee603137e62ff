"""Which I/O commands a user may send: by the opcode and its direction, and by the NSID."""

import os
from dataclasses import replace

import pytest

from nvmelab.agent.outcome import Errno
from nvmelab.command import Command
from nvmelab.device import BlockNamespace
from nvmelab.kernel_tests.kernel_log import may_log
from nvmelab.kernel_tests.passthrough import PASSTHROUGH, ZONED, outcome_of
from nvmelab.kernel_tests.permissions.rules import MALFORMED, UNPRIVILEGED
from nvmelab.needs import on_bench
from nvmelab.wire import Status, zns
from nvmelab.wire.admin import ALL_NAMESPACES
from nvmelab.wire.nvm import NvmOpcode

pytestmark = on_bench(PASSTHROUGH)
FABRICS, VENDOR_READ = 0x7F, 0x82
NSID_MISMATCH = r"nsid \(\d+\) in cmd does not match"


def test_flush_needs_no_writable_descriptor(linux, witness, ns, user_ng, send):
    """Flush has an even opcode and changes no block, so a reader may send it."""
    flush = user_ng(ns.nsid, os.O_RDONLY).request(ns.flush_command())

    assert outcome_of(witness, flush, send) == linux.expects(UNPRIVILEGED)


def test_compare_counts_as_a_write(controller, ns, assert_needs_writing):
    """Compare changes nothing, but its odd opcode sends data to the controller."""
    lba, data = ns.fill(blocks=1)
    assert not controller.effects().io[NvmOpcode.COMPARE].lbcc

    assert_needs_writing(ns.compare_command(lba, data))


def test_deallocate_and_copy_count_as_writes(ns, assert_needs_writing):
    """Dataset Management and Copy need a writable descriptor."""
    assert_needs_writing(ns.deallocate_command((ns.place(8), 8)))
    assert_needs_writing(ns.copy_command(ns.place(1), [ns.source(ns.place(1), 1)]))


def test_even_opcodes_that_change_blocks_count_as_writes(ns, assert_needs_writing):
    """Write Zeroes and Write Uncorrectable have even opcodes, and need a writable descriptor."""
    with ns.rewriting():
        assert_needs_writing(ns.zeroes_command(ns.place(1), 1))
        assert_needs_writing(ns.uncorrectable_command(ns.place(1), 1))


def test_zone_commands_that_change_a_zone_count_as_writes(controller, assert_needs_writing):
    """Zone Append and Zone Management Send need a writable descriptor."""
    zoned = BlockNamespace(controller, ZONED)

    assert_needs_writing(zns.append(zoned.write_command(0, zoned.pattern(1)), remap=False))
    assert_needs_writing(zns.send(ZONED, 0, zns.Action.RESET))


@pytest.mark.parametrize("opcode", [VENDOR_READ, FABRICS], ids=["vendor", "fabrics"])
def test_vendor_and_fabrics_opcodes_need_privilege(witness, ns, ng, user_ng, send, opcode):
    """A user cannot send them even through a writable descriptor. Root can."""
    command = Command(opcode, ns.nsid)

    assert outcome_of(witness, user_ng(ns.nsid).request(command), send) == Errno.EACCES
    assert outcome_of(witness, ng.request(command), send) == Status.INVALID_OPCODE


@may_log(NSID_MISMATCH)
def test_user_cannot_name_another_namespace(linux, witness, ns, user_ng, send):
    """Access to one namespace's node gives none to another, to NSID 0 or to all namespaces."""
    node = user_ng(ns.nsid)

    for nsid in (ZONED, 0, ALL_NAMESPACES):
        flush = node.request(replace(ns.flush_command(), nsid=nsid))
        assert outcome_of(witness, flush, send) == linux.expects(MALFORMED)


@may_log(NSID_MISMATCH)
def test_root_cannot_name_another_namespace(witness, kernel_log, ns, ng, send):
    """An I/O command with a foreign NSID is invalid whatever the privilege, and is logged."""
    read = ng.request(replace(ns.read_command(0, 1), nsid=ZONED))

    assert outcome_of(witness, read, send) == Errno.EINVAL
    assert len(kernel_log.matching(NSID_MISMATCH)) == 1


def test_user_cannot_set_command_flags(linux, witness, ns, user_ng, send):
    """A command that asks to be fused is refused."""
    read = replace(user_ng(ns.nsid).request(ns.read_command(0, 1)), flags=1)

    assert outcome_of(witness, read, send) == linux.expects(MALFORMED)
