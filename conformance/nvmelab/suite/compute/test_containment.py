"""A program that goes wrong ends with an error, and the drive carries on."""

import pytest

from nvmelab.device.expect import expect
from nvmelab.needs import PASSTHROUGH, needs
from nvmelab.suite.admin.helpers import logged_entry
from nvmelab.suite.compute.support import OURS, peeking, poking
from nvmelab.wire import Status, compute
from nvmelab.wire.programs import (
    BARE,
    EXIT,
    OBJECT,
    Fault,
    Job,
    Op,
    from_job,
    instruction,
    returning,
)

pytestmark = [needs(PASSTHROUGH), OURS]

MALFORMED = {
    "unknown-opcode": (BARE, instruction(0xFF) + EXIT),
    "part-of-an-instruction": (BARE, returning(1) + EXIT[:4]),
    "no-such-register": (BARE, instruction(Op.MOVE, 0, 12) + EXIT),
    "frame-pointer-written": (BARE, instruction(Op.MOVE, 10, 1) + EXIT),
    "jump-outside": (BARE, instruction(Op.JUMP, offset=100) + EXIT),
    "helper": (BARE, instruction(Op.CALL, immediate=1) + EXIT),
    "not-an-object": (OBJECT, returning(1) * 8),
    "only-a-magic-number": (OBJECT, b"\x7fELF\x02\x01\x01".ljust(64, b"\0")),
}


@pytest.fixture
def fails(ours, ns):
    """Expects a program to fault, and then the drive to serve a read and another program."""
    (lba, data), sound = ns.fill(1), ours.install(returning(7))

    def check(fault, program, *arguments):
        answer = ours.submit(ours.execute_command(ours.install(program), *arguments))
        expect(answer, fault)
        assert ns.read(lba, 1) == data
        assert ours.execute(sound) == 7

    return check


def test_endless_loop(fails):
    """A program that loops for ever ends when it has used up its budget."""
    fails(Fault.BUDGET, instruction(Op.JUMP, offset=-1) + EXIT)


@pytest.mark.parametrize("offset", [16, (1 << 64) - 1], ids=["after", "before"])
def test_read_outside_the_range(ours, mem, fails, offset):
    """A program cannot read the byte on either side of its range."""
    fails(Fault.ACCESS, peeking(), ours.create_set(mem.place(48).part(16, 16)), offset)


def test_read_across_the_end(ours, mem, fails):
    """A read that starts in a range cannot end outside it, even in the next range."""
    span = mem.place(32)

    fails(Fault.ACCESS, peeking(1, Op.LOAD), ours.create_set(*map(span.part, (0, 16), (16, 16))), 9)


@pytest.mark.parametrize("offset", [9, 16, (1 << 64) - 8], ids=["across", "after", "before"])
def test_write_outside_the_range(ours, mem, fails, offset):
    """A write that is not wholly in a range fails, and changes nothing."""
    around, old = mem.fill(48)

    fails(Fault.ACCESS, poking(Op.STORE), ours.create_set(around.part(16, 16)), offset, 0)

    assert mem.read(around) == old


def test_address_from_an_earlier_execution(ours, mem, fails):
    """The address of a range is of no use to an execution that lacks the range."""
    address = ours.execute(
        ours.install(from_job(0, Job.RANGES) + EXIT), ours.create_set(mem.place(16))
    )
    reading = from_job(2, Job.CPARAM1) + instruction(Op.LOAD_BYTE, 0, 2) + EXIT

    fails(Fault.ACCESS, reading, 0, address)


def test_null_pointer(fails):
    """A program cannot read address 0."""
    fails(Fault.ACCESS, from_job(2, Job.CPARAM1) + instruction(Op.LOAD, 0, 2) + EXIT)


def test_job_is_read_only(ours, mem, fails):
    """A program cannot lengthen its range by writing to the job."""
    program = instruction(Op.STORE, 1, 10, Job.RANGES + 8) + returning(0)

    fails(Fault.ACCESS, program, ours.create_set(mem.place(16)))


def test_stack_starts_clean(ours):
    """An execution cannot read what another left on the stack."""
    leaving = from_job(0, Job.CPARAM1) + instruction(Op.STORE, 10, 0, -8) + EXIT
    looking = ours.install(instruction(Op.LOAD, 0, 10, -8) + EXIT)

    ours.execute(ours.install(leaving), 0, 0x5EC2E7)

    assert ours.execute(looking) != 0x5EC2E7


@pytest.mark.parametrize("op", [Op.DIVIDE, Op.MODULO], ids=["divide", "modulo"])
def test_division_by_zero(fails, op):
    """A program that divides by zero ends with an error."""
    operands = from_job(0, Job.CPARAM1) + from_job(2, Job.CPARAM2)

    fails(Fault.DIVISION, operands + instruction(op, 0, 2) + EXIT, 0, 1, 0)


def test_endless_recursion(fails):
    """A function that calls itself for ever ends with an error."""
    fails(Fault.CONTROL_FLOW, instruction(Op.CALL, src=1, immediate=-1) + EXIT)


def test_running_off_the_end(fails):
    """A program with no exit ends with an error."""
    fails(Fault.CONTROL_FLOW, instruction(Op.MOVE_IMMEDIATE, 0))


@pytest.mark.parametrize(("ptype", "program"), MALFORMED.values(), ids=MALFORMED)
def test_malformed_program(controller, ours, ns, ptype, program):
    """A malformed program fails with Invalid Program Data, and cannot be activated."""
    (lba, data), index = ns.fill(1), ours.claim()

    answer = controller.submit(compute.load(ours.nsid, index, ptype, program))

    expect(answer, Status.INVALID_PROGRAM_DATA)
    expect(controller.submit(compute.activate(ours.nsid, index)), Status.NO_PROGRAM)
    assert ns.read(lba, 1) == data


def test_error_log_names_the_instruction(controller, ours):
    """The error log gives the number of the instruction that failed."""
    program = instruction(Op.MOVE_IMMEDIATE, 2) * 5 + instruction(Op.LOAD, 0, 2) + EXIT

    answer = ours.submit(ours.execute_command(ours.install(program)))

    expect(answer, Fault.ACCESS)
    assert logged_entry(controller, answer).specific == 5
