"""Execute Program: what a program is given, and what comes back."""

from dataclasses import replace

from nvmelab.device.expect import expect
from nvmelab.needs import CONCURRENCY, PASSTHROUGH, TRANSPORT, foundation, needs
from nvmelab.suite.compute.support import AGREED, OURS, peeking, poking, reporting
from nvmelab.wire import Status, compute
from nvmelab.wire.compute import ComputeOpcode
from nvmelab.wire.programs import EXIT, Job, Op, from_job, instruction, returning

pytestmark = needs(PASSTHROUGH)

FIRST_OF_DATA = from_job(2, Job.DATA) + instruction(Op.LOAD, 0, 2) + EXIT


@AGREED
@foundation(ComputeOpcode.EXECUTE)
def test_parameters_and_result_have_64_bits(ours):
    """Both parameters reach the program whole, and so does its result the host."""
    values = [ours.random.getrandbits(64) | 1 << 63 for _ in range(2)]
    programs = [ours.install(reporting(field)) for field in (Job.CPARAM1, Job.CPARAM2)]

    assert [ours.execute(index, 0, *values) for index in programs] == values


@AGREED
def test_without_ranges(ours):
    """With RSID 0 and no descriptors, a program runs with no ranges."""
    assert ours.execute(ours.install(reporting(Job.RANGE_COUNT))) == 0


@AGREED
def test_ranges_are_numbered_in_order(ours, mem):
    """A program's range 2 is the second descriptor of the set."""
    (second, data), (first, _) = mem.fill(16), mem.fill(16)
    index, rsid = ours.install(peeking(2, Op.LOAD)), ours.create_set(first, second)

    assert ours.execute(index, rsid, 8) == int.from_bytes(data[8:], "little")


@AGREED
def test_host_sees_what_a_program_wrote(ours, mem):
    """A program's write of one byte is there for Memory Read, and changes no other."""
    span, old = mem.fill(16)
    new = old[9] ^ 0xFF

    ours.execute(ours.install(poking()), ours.create_set(span.part(4, 8)), 5, new)

    assert mem.read(span) == old[:9] + bytes([new]) + old[10:]


@AGREED
def test_set_is_not_a_snapshot(ours, mem):
    """A program sees what was written to its ranges after the set was created."""
    span = mem.hold(b"old!")
    index, rsid = ours.install(peeking()), ours.create_set(span)

    mem.write(span, b"new!")

    assert ours.execute(index, rsid) == ord("n")


@AGREED
@needs(CONCURRENCY)
def test_executions_keep_their_own_parameters(ours):
    """Executions of one program that are in flight together each get their own result."""
    index, values = ours.install(reporting(Job.CPARAM1)), range(100, 116)

    answers = ours.run_all([ours.execute_command(index, 0, value) for value in values])

    assert [answer.result for answer in answers] == list(values)


@AGREED
def test_inactive_program(controller, ours):
    """Before activation and after deactivation, a program fails with Program Not Activated."""
    index = ours.load(returning(1))
    expect(ours.submit(ours.execute_command(index)), Status.PROGRAM_NOT_ACTIVATED)

    controller.run(compute.deactivate(ours.nsid, ours.activate(index)))

    expect(ours.submit(ours.execute_command(index)), Status.PROGRAM_NOT_ACTIVATED)


@AGREED
def test_index_out_of_range(cpu):
    """The index after the last fails with Invalid Program Index."""
    expect(cpu.submit(cpu.execute_command(len(cpu.slots()))), Status.INVALID_PROGRAM_INDEX)


@AGREED
def test_empty_slot(cpu):
    """An empty slot is refused, with either implementation's status."""
    answer = cpu.submit(cpu.execute_command(cpu.claim()))

    expect(answer, Status.NO_PROGRAM, Status.INVALID_PROGRAM_INDEX)


@AGREED
def test_deleted_set(controller, ours, mem):
    """A set that has been deleted fails with Invalid Memory Range Set Identifier."""
    index, rsid = ours.install(returning(1)), ours.create_set(mem.place(4))
    controller.run(compute.delete_set(ours.nsid, rsid))

    expect(ours.submit(ours.execute_command(index, rsid)), Status.INVALID_RANGE_SET_IDENTIFIER)


@AGREED
@needs(TRANSPORT)
def test_ranges_in_the_command(ours, mem):
    """With RSID 0, the buffer starts with the program's ranges."""
    (first, _), (second, data) = mem.fill(8), mem.fill(8)
    command = compute.execute(ours.nsid, ours.install(peeking(2)), 0, 7, ranges=[first, second])

    assert ours.run(command).result == data[7]


@AGREED
@needs(TRANSPORT)
def test_data_follows_the_ranges(ours, mem):
    """What follows the descriptors in the buffer is the program's data."""
    data, ranges = ours.random.randbytes(5000), [mem.place(4)]
    programs = [ours.install(program) for program in (FIRST_OF_DATA, reporting(Job.DATA_LENGTH))]

    commands = [compute.execute(ours.nsid, index, ranges=ranges, data=data) for index in programs]

    results = [answer.result for answer in ours.run_all(commands)]
    assert results == [int.from_bytes(data[:8], "little"), len(data)]


@AGREED
@needs(TRANSPORT)
def test_data_beside_a_set(ours, mem):
    """With a set, the whole buffer is the program's data."""
    index, rsid = ours.install(FIRST_OF_DATA), ours.create_set(mem.place(4))
    data = ours.random.randbytes(8)

    answer = ours.run(compute.execute(ours.nsid, index, rsid, data=data))

    assert answer.result == int.from_bytes(data, "little")


@AGREED
@needs(TRANSPORT)
def test_both_a_set_and_ranges(ours, mem):
    """A set together with ranges in the command fails with Invalid Field in Command."""
    index, rsid = ours.install(returning(1)), ours.create_set(mem.place(4))

    answer = ours.submit(compute.execute(ours.nsid, index, rsid, ranges=[mem.place(4)]))

    expect(answer, Status.INVALID_FIELD)


@AGREED
@needs(TRANSPORT)
def test_buffer_shorter_than_its_ranges(ours, mem):
    """A DLEN too short for the descriptors fails with Invalid Field in Command."""
    ranges = [mem.place(4), mem.place(4)]
    command = compute.execute(ours.nsid, ours.install(returning(1)), ranges=ranges)

    expect(ours.submit(replace(command, cdw4=60)), Status.INVALID_FIELD)


@AGREED
@needs(TRANSPORT)
def test_too_many_ranges_in_the_command(ours, mem):
    """More ranges than MAXMEMR fail with Maximum Memory Ranges Exceeded."""
    ranges = [mem.place(4) for _ in range(ours.id.maxmemr + 1)]

    answer = ours.submit(compute.execute(ours.nsid, ours.install(returning(1)), ranges=ranges))

    expect(answer, Status.TOO_MANY_MEMORY_RANGES)


@OURS
@needs(TRANSPORT)
def test_range_in_the_command_outside_its_namespace(ours, mem):
    """A range in the command that ends past its namespace fails with Invalid Memory Range Set."""
    ranges = [mem.span(mem.size - 4, 8)]

    answer = ours.submit(compute.execute(ours.nsid, ours.install(peeking()), ranges=ranges))

    expect(answer, Status.INVALID_RANGE_SET)


@OURS
def test_reset_keeps_programs_sets_and_memory(driver, ours, mem):
    """Memory, active programs and range sets outlast a controller reset."""
    span, data = mem.fill(4)
    index, rsid = ours.install(peeking()), ours.create_set(span)

    driver.reset()

    assert ours.execute(index, rsid, 3) == data[3]
