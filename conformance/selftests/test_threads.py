"""A drive whose queues are spread over threads gives the same answers as one that has one."""

import json
import os
import random

import pytest
from running import finish
from test_hardening import BLOCK, READ, WRITE, RevocableMemory, driving

from nvmelab import native
from nvmelab.bench.emulator import Emulator
from nvmelab.command import Command
from nvmelab.errors import LabError
from nvmelab.wire import Status
from nvmelab.wire.entries import prps

# Writes that a power cut could undo are left to the first thread.
THREADED = ["controller.threads=3", "controller.cache_size=0"]


def in_parallel(emulator):
    return [queue["in_parallel"] for queue in emulator.control("counters")["queues"][1:]]


@pytest.mark.parametrize("doorbells", ["mapped", "trapped"])
@pytest.mark.parametrize(
    ("profile", "pattern"),
    [("nvm", "randwrite"), ("nvm", "randread"), ("pi", "randwrite"), ("kv", "randwrite")],
)
def test_data_and_counts_are_right_under_load(tmp_path, profile, pattern, doorbells):
    """Key-value commands are among those that the threads hand back."""
    with Emulator(profile, THREADED, doorbells) as emulator:
        load = ["--fill", "--verify", "--json", "--queues=4", "--span=1M", "--size=8k"]
        load += ["--depth=8", "--seconds=0.1", f"--pattern={pattern}"]
        done = finish([native.executable(), "perf", f"--socket={emulator.socket}", *load], tmp_path)

        assert done.status == 0, done.output
        report, usage = json.loads(done.output), emulator.control("counters")["namespaces"][0]
    assert usage["reads"] == report["verified"] > 0
    assert usage["bytes_read"] == usage["reads"] * 8192


@pytest.fixture
def emulator():
    with Emulator("nvm", THREADED) as emulator:
        yield emulator


@pytest.fixture
def driver(emulator):
    with driving(emulator) as driver:
        yield driver


def test_threads_on_the_same_blocks_never_tear_a_read(emulator, driver):
    chance, queues = random.Random(1), [driver.create_pair(32) for _ in range(3)]
    buffers = {sq: [driver.memory.allocate(4096) for _ in range(30)] for sq in queues}
    for _ in range(60):
        for sq in queues:
            for buffer in buffers[sq]:
                opcode = chance.choice([READ, WRITE]).opcode
                buffer.write(
                    bytes([255 if opcode == READ.opcode else chance.randrange(255)]) * 4096
                )
                sq.place(Command(opcode, nsid=1, cdw10=508, cdw12=7), prps(buffer.address))
        for sq in queues:
            sq.ring()
        for sq in queues:
            assert {completion.status for completion in sq.cq.reap(30)} == {Status.SUCCESS}
            for data in (buffer.read() for buffer in buffers[sq]):
                assert data == data[:1] * 4096
                assert data[0] != 255

    assert all(in_parallel(emulator)[:2])


@pytest.mark.parametrize(
    ("profile", "cause"),
    [("kv", "no namespace has blocks"), ("optane", "latency"), ("nvm", "every write")],
)
def test_work_that_stays_on_one_thread_is_named_at_the_start(profile, cause):
    with Emulator(profile, ["controller.threads=3"]) as emulator:
        emulator.control("counters")

        assert cause in str(emulator.logs())


def test_one_thread_reads_what_another_wrote_and_each_interrupts(emulator, driver):
    writer, reader = driver.create_pair(vector=1), driver.create_pair(vector=2)
    data, buffer = os.urandom(BLOCK), driver.memory.allocate(BLOCK)

    assert writer.run(WRITE, prps(driver.memory.holding(data).address)).status == Status.SUCCESS
    assert driver.interrupted(1)
    assert reader.run(READ, prps(buffer.address)).status == Status.SUCCESS
    assert driver.interrupted(2)

    assert buffer.read() == data
    assert in_parallel(emulator) == [1, 1]


@pytest.mark.parametrize("command", [READ, WRITE], ids=["read", "write"])
@pytest.mark.parametrize("how", ["unmap", "truncate"])
def test_a_buffer_that_was_taken_away_fails_its_command_alone(driver, command, how):
    sq, loan, data = driver.create_pair(), RevocableMemory(driver.link._client), os.urandom(BLOCK)
    sq.run(WRITE, prps(driver.memory.holding(data).address))
    getattr(loan, how)()

    assert sq.run(command, prps(loan.address)).status == Status.DATA_TRANSFER_ERROR

    buffer = driver.memory.allocate(BLOCK)
    assert sq.run(READ, prps(buffer.address)).status == Status.SUCCESS
    assert buffer.read() == data
    os.close(loan.fd)


def test_a_fault_rule_applies_to_every_queue(emulator, driver):
    sq, pointer = driver.create_pair(), prps(driver.memory.allocate(BLOCK).address)

    with emulator.faults.add(command="write", status="internal-error"):
        assert sq.run(WRITE, pointer).status == Status.INTERNAL_ERROR
    assert sq.run(WRITE, pointer).status == Status.SUCCESS

    assert in_parallel(emulator) == [1]


@pytest.mark.parametrize(
    ("profile", "setting", "message"),
    [
        ("nvm", "controller.threads=0", "1 to 64"),
        ("nvm", "controller.io_queues=2", "a thread needs a queue"),
        ("fdp", "controller.threads=2", "one thread runs every command"),
        ("multipath", "controller.threads=2", "one thread runs every command"),
    ],
)
def test_threads_that_would_have_no_work_are_refused(profile, setting, message):
    with pytest.raises(LabError) as refusal:
        Emulator(profile, ["controller.threads=3", setting])

    assert message in f"{refusal.value} {refusal.value.logs}"
