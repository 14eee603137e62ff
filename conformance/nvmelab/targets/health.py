"""Whether somebody's server is fit for the next test. It changes nothing that outlasts a reset."""

from nvmelab.direct.driver import Driver
from nvmelab.wire.text import CommandFailed

_PAIRS = 4
"""Nearly every test keeps to the first few queue identifiers."""


def fault_of(driver: Driver) -> str | None:
    """What a controller that was just reset refuses, such as a queue that outlived the reset."""
    counts = driver.queue_counts
    try:
        with driver.memory.scope():
            pairs = [
                driver.create_pair(2) for _ in range(min(_PAIRS, counts.nsq + 1, counts.ncq + 1))
            ]
            for sq in pairs:
                driver.delete_sq(sq)
                driver.delete_cq(sq.cq)
    except CommandFailed as error:
        return str(error)
    return None
