"""A pytest plugin that makes the device keep its unused completion queues across a reset.

It stands between the driver and the emulator, and swaps each command that names such a queue for
one that the emulator answers as a controller with that fault would.
"""

import os

from nvmelab.direct.queues import SubmissionQueue
from nvmelab.direct.vfio_link import VfioUserLink
from nvmelab.wire import admin
from nvmelab.wire.admin import AdminOpcode
from nvmelab.wire.features import Fid
from nvmelab.wire.registers import Cc, Register

unused, survivors = set(), set()
connect, write_bar0 = VfioUserLink.__init__, VfioUserLink.write_bar0
place, run = SubmissionQueue.place, SubmissionQueue.run


def connect_afresh(link, socket):
    unused.clear()
    survivors.clear()
    connect(link, socket)


def write_and_leak(link, offset, size, value):
    if offset == Register.CC.offset and not Cc(value).en:
        survivors.update(unused)
        unused.clear()
    write_bar0(link, offset, size, value)


def place_swapped(sq, command, *pointer, **fields):
    qid = command.cdw10 & 0xFFFF
    if (sq.qid, command.opcode) == (0, AdminOpcode.CREATE_CQ) and qid in survivors:
        command = admin.create_cq(0, 2)
    elif (sq.qid, command.opcode) == (0, AdminOpcode.DELETE_CQ):
        unused.discard(qid)
        if qid in survivors and not os.environ.get("UNDELETABLE"):
            survivors.remove(qid)
            command = admin.get_features(Fid.ARBITRATION)
    return place(sq, command, *pointer, **fields)


def run_and_note(sq, command, *pointer):
    entry = run(sq, command, *pointer)
    if (sq.qid, command.opcode, entry.status) == (0, AdminOpcode.CREATE_CQ, 0):
        unused.add(command.cdw10 & 0xFFFF)
    elif (sq.qid, command.opcode, entry.status) == (0, AdminOpcode.CREATE_SQ, 0):
        unused.discard(command.cdw11 >> 16)
    return entry


def pytest_configure():
    VfioUserLink.__init__, VfioUserLink.write_bar0 = connect_afresh, write_and_leak
    SubmissionQueue.place, SubmissionQueue.run = place_swapped, run_and_note
