"""What the tests of compute namespaces rest on, and small programs for them."""

from nvmelab.needs import provisional
from nvmelab.wire.programs import EXIT, Job, Op, from_job, instruction

AGREED = provisional("rests on implementations of Computational Programs that agree")
ONE_SOURCE = provisional("rests on FEMU's Computational Programs, which nothing contradicts")
OURS = provisional("rests on nvmelab's manual, and runs only where its program types are offered")


def reporting(offset):
    """Returns a field of the job."""
    return from_job(0, offset) + EXIT


def _addressing(number):
    """Sets r2 to the address of a range's byte CPARAM1."""
    address = from_job(2, Job.RANGES + 16 * (number - 1))
    return address + from_job(3, Job.CPARAM1) + instruction(Op.ADD, 2, 3)


def peeking(number=1, load=Op.LOAD_BYTE):
    """Returns what is at byte CPARAM1 of a range."""
    return _addressing(number) + instruction(load, 0, 2) + EXIT


def poking(store=Op.STORE_BYTE):
    """Stores CPARAM2 at byte CPARAM1 of range 1."""
    return _addressing(1) + from_job(0, Job.CPARAM2) + instruction(store, 2, 0) + EXIT


WAITING = (
    from_job(2, Job.RANGES)
    + instruction(Op.LOAD_BYTE, 0, 2)
    + instruction(Op.JUMP_IF_IMMEDIATE, 0, offset=-2)
    + EXIT
)
"""Spins until the first byte of range 1 is not 0, and returns it."""

COUNTING = (
    from_job(0, Job.CPARAM1)
    + instruction(Op.ADD_IMMEDIATE, 0, immediate=-1)
    + instruction(Op.JUMP_UNLESS_IMMEDIATE, 0, offset=-2)
    + EXIT
)
"""Takes two instructions for each unit of CPARAM1."""
