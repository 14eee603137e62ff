"""Where commands went, as the controller saw it."""

from nvmelab.agent.ring import Setup

POLLED = Setup.BIG | Setup.IOPOLL
AWAKE_MS = 600_000
"""An idle time that keeps an SQ thread awake for any test."""


def assert_polled(witness, count):
    """This many I/O commands came, all on poll queues, and no vector fired."""
    queues, polled = [seen.sqid for seen in witness.io()], witness.poll_queues()
    assert len(queues) == count, f"{len(queues)} commands came, not {count}"
    assert set(queues) <= polled, f"queues {set(queues)} were used, and {polled or 'none'} polled"
    assert not witness.interrupts(), f"interrupts were raised, by vector: {witness.interrupts()}"


def assert_interrupted(witness, count):
    """This many I/O commands came, and the vector of each one's queue fired."""
    vectors = witness.vectors()
    used = [vectors[seen.sqid] for seen in witness.io()]
    assert len(used) == count, f"{len(used)} commands came, not {count}"
    assert set(used) <= witness.interrupts().keys(), f"not all of the vectors {set(used)} fired"
