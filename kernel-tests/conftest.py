"""Fixtures of the kernel tests. They build on the plugin's `guest`."""

import functools
import json
from pathlib import PurePosixPath

import pytest

from nvmelab.agent.client import KernelLog
from nvmelab.agent.process import Process
from nvmelab.bench import version
from nvmelab.bench.trace import CommandTrace
from nvmelab.device import BlockNamespace, Controller
from nvmelab.device.protected import ProtectedNamespace
from nvmelab.kernel_tests.disk import Disk
from nvmelab.kernel_tests.expectations import Linux
from nvmelab.kernel_tests.faults import Rules
from nvmelab.kernel_tests.kernel_log import STORAGE, WatchedLog
from nvmelab.paths.kernel import open_path

REGION = 8 << 20
LARGEST_IO = 64 << 10
# Linux 6.12 says this at the first passthrough to any controller without SGLs, which are optional.
_NO_SGLS = "using unchecked data buffer"


@pytest.fixture(autouse=True)
def kernel_log(guest, nvmelab_session, request):
    """What Linux logs during the test, which fails on a warning that `may_log` did not foresee."""
    marks = request.node.iter_markers("may_log")
    return WatchedLog(
        nvmelab_session.messages, [pattern for mark in marks for pattern in mark.args]
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    yield
    item.funcargs["kernel_log"].judge()


# Not in the fixture's own teardown, since the rig's comes later and a backtrace is its to report.
@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item):
    yield
    if (log := item.funcargs.get("kernel_log")) and not item.funcargs["guest"].agent.channel.broken:
        log.judge()


@pytest.fixture
def linux(guest, nvmelab_case, request):
    """Looks up what the kernel is expected to do; see `expectations`."""
    held_to = nvmelab_case.options.expect
    return Linux(
        guest, version.last_of(held_to) if held_to else None, request.module, nvmelab_case.expected
    )


@pytest.fixture
def witness(guest, control):
    """What reaches the emulator from now on. Other targets skip."""
    witness = CommandTrace(control)
    yield witness
    if not guest.agent.channel.broken:
        witness.close()


@pytest.fixture
def controller(guest):
    """The controller, reached by ioctl."""
    return Controller(open_path("ioctl", guest.agent))


@pytest.fixture
def ns_of(controller, request):
    """Gives the NVM namespace with an NSID, as a `ProtectedNamespace` if it is one."""

    def find(nsid):
        ns = ProtectedNamespace(controller, nsid, request.node.name)
        return ns if ns.layout.protection else BlockNamespace(controller, nsid, ns.seed)

    return find


@pytest.fixture
def ns(controller, ns_of, request):
    """An NVM namespace that may be overwritten: the first, unless `benches.each` names one."""
    if nsid := getattr(request, "param", None):
        return ns_of(nsid)
    # Asking about every namespace, as `usable` does, takes a while where there are dozens.
    active = (BlockNamespace(controller, n, request.node.name) for n in controller.active_nsids())
    first = next((ns for ns in active if ns.csi == ns.CSI and not ns.obstacle()), None)
    return first or BlockNamespace.first(controller)


@pytest.fixture
def process(guest):
    """A process of root's, which ends with the test."""
    with Process(guest.agent) as process:
        yield process


@pytest.fixture
def faults(guest, faults, process):
    """Adds fault rules. They go before `process` does, which may be waiting for a command."""
    rules = Rules(faults)
    yield rules
    if not guest.agent.channel.broken:
        rules.clear()


@pytest.fixture
def open_disk(guest, process):
    """Opens the block node of a namespace."""
    return functools.partial(Disk, guest, process)


@pytest.fixture
def disk(open_disk, ns):
    """The block node of `ns`, open for direct I/O."""
    return open_disk(ns)


@pytest.fixture
def nodes(guest, ns):
    """The nodes of `ns`, as `generic` and `block`."""
    found = guest.nodes.namespaces().get(ns.nsid)
    assert found, f"Linux made no node for namespace {ns.nsid}"
    size = f"/sys/block/{PurePosixPath(found.block or 'none').name}/size"
    if guest.agent.read_files(size).get(size, "0") == "0":
        pytest.skip(f"this kernel does no block I/O in blocks of {ns.block_size} bytes")
    return found


@pytest.fixture
def storage_warnings(controller):
    """Picks the warnings and errors about storage from a list of kernel messages."""
    has_sgls = controller.id.sgl_support

    def pick(messages):
        """The kernel's warnings about storage."""
        return [
            str(message)
            for message in messages
            if message.is_warning
            and STORAGE.search(message.text)
            and (has_sgls or _NO_SGLS not in message.text)
        ]

    return pick


@pytest.fixture
def new_warnings(guest, storage_warnings):
    """Returns the warnings and errors about storage that the test has caused."""
    log = KernelLog(guest.agent)
    log.read()

    def since_start():
        """The kernel's new warnings about storage."""
        return storage_warnings(log.read())

    yield since_start
    if not guest.agent.channel.broken:
        log.close()


@pytest.fixture
def fio(guest, ns, new_warnings):
    """Runs a job, and checks that it wrote the whole region and read all of it back intact."""
    smallest = max(4096, ns.block_size)
    largest = max(smallest, min(LARGEST_IO, ns.max_blocks * ns.block_size))
    size = min(REGION, ns.blocks * ns.block_size // smallest * smallest)
    offset = ns.place(size // ns.block_size) * ns.block_size // smallest * smallest

    def run(node, *options):
        job = ["--name=verify", f"--filename={node}", f"--offset={offset}", f"--size={size}"]
        load = ["--rw=randwrite", f"--bsrange={smallest}-{largest}", "--iodepth=32"]
        # Each test has its own seed, so what another has left behind cannot pass for its data.
        verify = ["--verify=crc32c", "--verify_fatal=1", f"--randseed={ns.random.getrandbits(31)}"]
        quiet = ["--thread", "--clocksource=clock_gettime", "--verify_state_save=0"]
        argv = ["fio", "--output-format=json", *job, *load, *verify, *quiet, *options]

        output = guest.output(argv)

        (result,) = json.loads(output[output.index("{") :])["jobs"]
        assert result["error"] == 0
        assert result["write"]["io_bytes"] == result["read"]["io_bytes"] == size
        assert new_warnings() == []

    return run
