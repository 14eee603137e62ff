"""What the tests of permissions, io_uring, polling and limits share: benches and verdicts."""

from dataclasses import replace

from nvmelab.agent.batch import Buffer
from nvmelab.agent.outcome import Errno, outcome
from nvmelab.agent.ring import Ring, Sqe
from nvmelab.bench.request import Bench
from nvmelab.kernel_tests.benches import PROFILES
from nvmelab.kernel_tests.expectations import ByVersion
from nvmelab.kernel_tests.faults import eventually
from nvmelab.wire import Status

PASSTHROUGH = Bench("passthrough", PROFILES / "passthrough.toml", kernel_options=("hugepages=16",))
PLAIN, PROTECTED, ZONED, KEY_VALUE, MEMORY, COMPUTE = range(1, 7)
"""Its namespaces."""

CONFINED = Bench(
    "confined",
    "nvm",
    ("controller.max_transfer=128K", "controller.sgl=false"),
    ("nvme.poll_queues=0", "security=selinux"),
)
"""A small MDTS, no SGLs, no poll queues, and SELinux in place of AppArmor."""

OK = Status.SUCCESS

ON_THE_BLOCK_NODE = ByVersion(Errno.EOPNOTSUPP, {"6.12": Errno.EINVAL})
"""The outcome of an io_uring command. The node gained its own, so ours became unknown ones."""


def outcomes(cqes):
    """The outcomes in the io_uring CQEs."""
    return [outcome(cqe.res) for cqe in cqes]


def by_ioctl(request):
    return request.ioctl()


def by_uring(request):
    return Ring(request.process, entries=1).run(request.sqe())[0].res


def through(ring, **fields):
    """Like `by_uring`, but on this ring, and with these fields of the SQE changed."""
    return lambda request: ring.run(replace(request.sqe(), **fields))[0].res


def outcome_of(witness, request, send):
    """The outcome of the command, once it has been sent with a function such as `by_ioctl`.

    Both ends have to agree. After an errno the controller has seen nothing. After a status it has
    seen just this command, and answered with that status.
    """
    witness.forget()
    result = outcome(send(request))
    seen = [(each.sqid == 0, each.opcode, each.nsid, each.status) for each in witness.commands()]
    sent = (request.admin, request.command.opcode, request.command.nsid, result)
    assert seen == ([] if result < 0 else [sent]), f"the caller got {result.name}"
    return result


def setup_outcome(process, setup):
    """The outcome of io_uring_setup: `OK` if the process can make such a ring, or the `Errno`."""
    try:
        Ring(process, setup)
    except OSError as error:
        return Errno(-error.errno)
    return OK


def block_sqe(node, opcode, buffer, offset, **fields):
    return Sqe(opcode, node.descriptor, offset, buffer.address, buffer.size, **fields)


def part(buffer, start, size):
    return Buffer(buffer.address + start, size)


def reads_of(ns, node, count):
    """Fill this many blocks. Returns an SQE that reads each, their joint buffer, and the data."""
    lba, data = ns.fill(count)
    buffer, size = node.process.reserve(len(data)), ns.block_size
    read = node.request(ns.read_command(lba, 1), buffer)
    requests = (
        replace(read, command=ns.read_command(lba + n, 1), pointer=part(buffer, n * size, size))
        for n in range(count)
    )
    return [request.sqe() for request in requests], buffer, data


def arrivals(witness, count):
    """The I/O commands that have reached the controller, once there are this many."""
    eventually(lambda: len(witness.io()) >= count, f"the arrival of {count} commands")
    return witness.io()


def completions(witness, count):
    """Wait until the controller has completed this many I/O commands."""
    eventually(
        lambda: sum(each.status is not None for each in witness.io()) >= count,
        f"the completion of {count} commands",
    )
