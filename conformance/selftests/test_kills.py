"""kill -9 at random moments under mixed writes, with an image."""

import os
import signal
import time
from itertools import accumulate
from random import Random

import pytest
from attached import attached
from crashing import BLOCK, DRIVES, KEYS, Workload

from nvmelab.direct.pointers import pages_of, prp_pointer
from nvmelab.wire.entries import NO_DATA
from nvmelab.wire.identify import Csi

BATCH = 48


def submit(driver, steps):
    """Start them all on one queue, which runs them in order, and return its completion queue."""
    sq, memory = driver.create_pair(2 * BATCH), driver.memory
    for step in steps:
        data = step.command.data or bytes(step.command.receive)
        pointer = prp_pointer(memory, pages_of(memory, memory.holding(data))) if data else NO_DATA
        sq.place(step.command, pointer)
    sq.ring()
    return sq.cq


def was_writing(image):
    """Whether a journal shows a write that was under way."""
    for journal in image.glob("journal-*"):
        with journal.open("rb") as file:
            if any(file.read(8)):
                return True
    return False


def mapped_pages(contents, workload):
    """How many pages can hold data. Values may be packed or scattered."""
    nuse = sum(ns.identify().nuse for ns in workload.namespaces if ns.CSI == Csi.NVM)
    chunks = sum(-(-len(value) // 512) for key, value in contents.items() if key[1] in KEYS)
    return range(nuse + -(-chunks // 8), nuse + chunks + 1)


@pytest.mark.parametrize("kills", [15, pytest.param(200, marks=pytest.mark.slow)])
@pytest.mark.parametrize("drive", DRIVES)
def test_an_image_holds_every_completed_command_and_no_part_of_another(tmp_path, drive, kills):
    random, image = Random(1), tmp_path / "image"
    possible, seconds, among_commands, inside_a_write = [{}], 0.002, 0, 0
    for _ in range(kills + 1):
        with attached(*DRIVES[drive], "controller.cache_size=0", image=image) as (
            emulator,
            controller,
        ):
            workload = Workload(controller, random)
            contents = workload.contents()
            intact = contents in possible
            assert intact, f"no number of the last {len(possible) - 1} commands gives the contents"
            live = emulator.control("counters")["flash"]["live_bytes"] // BLOCK
            assert live in mapped_pages(contents, workload)
            steps = list(workload.steps(contents, BATCH, longest=64))

            cq = submit(controller.path.driver, steps)
            time.sleep(random.uniform(0, seconds))
            os.kill(emulator.pid, signal.SIGKILL)
            os.waitid(os.P_PID, emulator.pid, os.WEXITED | os.WNOWAIT)

            completed = 0
            while cq.has_new():
                assert cq.take().status == 0
                completed += 1
        states = accumulate(steps, lambda before, step: step.after(before), initial=contents)
        possible = list(states)[completed:]
        # Keeps the kills among the commands, however fast this machine is.
        seconds *= 0.7 if completed == BATCH else 1.1
        among_commands += completed < BATCH
        inside_a_write += was_writing(image)
    print(f"{among_commands} kills with commands outstanding, {inside_a_write} inside a write")
    assert among_commands > 0, "every kill found the drive idle"
