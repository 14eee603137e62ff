"""Linux generates and verifies protection information for I/O on the block node.

Each test finds or formats a namespace, and looks at what is stored by passthrough, which Linux
neither checks nor changes.
"""

import errno
from contextlib import nullcontext
from pathlib import PurePosixPath

import pytest

from nvmelab.device import BlockNamespace, Controller
from nvmelab.device.layouts import laid_out, offers
from nvmelab.kernel_tests.benches import MANY
from nvmelab.kernel_tests.expectations import PI_AFTER_OTHER_METADATA
from nvmelab.kernel_tests.kernel_log import FAILED_IO, may_log
from nvmelab.needs import by_default_on, on_drive
from nvmelab.paths.kernel import open_path
from nvmelab.wire.blocks import Block
from nvmelab.wire.pi import Check, Tags

pytestmark = [by_default_on(MANY), on_drive("pi")]

BLOCKS = 5
INTEGRITY_ERROR = rf"^\[Errno {errno.EILSEQ}\]"
PROFILES = {16: "T10-DIF-TYPE{}-CRC", 64: "EXT-DIF-TYPE{}-CRC64"}
"""Linux's names. It handles type 2 as type 1."""


def shape(guard, kind=1, spare=False):
    """`spare` is for metadata that is larger than the protection information at its end."""
    return pytest.param((guard, kind, spare), id=f"guard{guard}-type{kind}{'-spare' * spare}")


def on(*shapes):
    return pytest.mark.parametrize("protected", shapes, indirect=True)


EACH_GUARD = [shape(16), shape(64)]
EACH_POSITION = [*EACH_GUARD, shape(16, spare=True), shape(64, spare=True)]
EACH_KIND = [*EACH_POSITION, *(shape(guard, kind) for guard in (16, 64) for kind in (2, 3))]


@pytest.fixture
def protected(controller, request):
    """A namespace with separate metadata and PI of the given shape, reached by ioctl."""
    guard, kind, spare = request.param

    def suits(layout):
        pi = layout.protection
        if not pi or layout.extended or pi.storage_bits or pi.first:
            return False
        return (pi.guard_bits, pi.type, bool(layout.spare_size)) == (guard, kind, spare)

    def candidates():
        """One that needs no format, if there is one."""
        seed = request.node.name
        active = (BlockNamespace(controller, nsid, seed) for nsid in controller.active_nsids())
        yield from (ns for ns in active if ns.csi == ns.CSI and suits(ns.layout))
        yield from BlockNamespace.usable(controller, seed)

    found = (offer for ns in candidates() for offer in offers(ns) if suits(offer.layout))
    if not (offer := next(found, None)):
        pytest.skip(
            f"the device offers no format with type {kind} protection and a {guard}-bit guard "
            f"that {'ends larger' if spare else 'fills'} separate metadata"
        )
    with laid_out(offer) as ns:
        yield ns


@pytest.fixture
def ns(protected):
    return protected


@pytest.fixture
def block(guest, ns, nodes):
    """The same namespace, reached through its block node."""
    return BlockNamespace(Controller(open_path("block", guest.agent)), ns.nsid)


@pytest.fixture
def ignored(linux, ns):
    """Whether the kernel takes this protection information for opaque metadata."""
    return bool(ns.layout.spare_size) and not linux.expects(PI_AFTER_OTHER_METADATA)


def integrity(guest, nodes):
    files = guest.agent.read_files(f"/sys/block/{PurePosixPath(nodes.block).name}/integrity/*")
    return {PurePosixPath(path).name: text for path, text in files.items()}


@on(*EACH_KIND)
def test_linux_generates_protection_information(guest, ns, nodes, block, ignored):
    """The node has an integrity profile, and a write stores the right guard and tags.

    A kernel that ignores the protection information writes zeros in its place.
    """
    profile = integrity(guest, nodes)
    if ignored:
        lba, _ = block.fill(1)
        assert (profile["format"], any(ns.read_blocks(lba, 1)[0].metadata)) == ("nop", False)
        return
    assert profile["format"] == PROFILES[ns.pi.guard_bits].format(3 if ns.pi.type == 3 else 1)
    assert (profile["write_generate"], profile["read_verify"]) == ("1", "1")
    assert int(profile["protection_interval_bytes"]) == ns.block_size
    lba, data = ns.place(BLOCKS), ns.pattern(BLOCKS)

    block.write(lba, data)

    bare = [Block(each, bytes(ns.layout.metadata_size)) for each in ns.split(data)]
    stored = ns.read_blocks(lba, BLOCKS)
    for index, (found, written) in enumerate(zip(stored, bare, strict=True)):
        # A type 3 reference tag is the host's to choose. Linux 6.12 stores zero, and 7.3 does not.
        chosen = ns.layout.pi_of(found).tags.reference
        reference = chosen if ns.pi.type == 3 else ns.pi.reference(lba + index)
        assert [found] == ns.layout.protect([written], Tags(reference=reference))
    assert block.read(lba, BLOCKS) == data


@on(*EACH_POSITION)
@may_log(FAILED_IO)
def test_a_wrong_guard_fails_a_read(ns, block, ignored):
    """Blocks stored by passthrough can be read, but one with a wrong guard gives EILSEQ."""
    sample = ns.store(ns.spoil(ns.sample(3), Check.GUARD, index=1))

    with nullcontext() if ignored else pytest.raises(OSError, match=INTEGRITY_ERROR):
        block.read(sample.lba + 1, 1)

    for index in (0, 2):
        assert block.read(sample.lba + index, 1) == sample.blocks[index].data


@on(*EACH_GUARD)
@may_log(FAILED_IO)
def test_a_wrong_reference_tag_fails_a_read(ns, block):
    """A block whose reference tag is not its address gives EILSEQ."""
    sample = ns.store(ns.spoil(ns.sample(2), Check.REFERENCE, index=1))

    with pytest.raises(OSError, match=INTEGRITY_ERROR):
        block.read(sample.lba + 1, 1)

    assert block.read(sample.lba, 1) == sample.blocks[0].data


@on(*EACH_GUARD)
def test_fio_verifies_with_protection(fio, nodes):
    """Random writes of many sizes, 32 at a time, read back intact and pass every check."""
    fio(nodes.block, "--ioengine=io_uring", "--direct=1")
