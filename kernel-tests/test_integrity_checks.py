"""Which checks Linux asks of the controller, and protection information that a program supplies."""

import errno
import os
import struct

import pytest

from nvmelab.agent.ring import Op, Ring, Sqe
from nvmelab.kernel_tests.benches import MANY, Many, each
from nvmelab.kernel_tests.expectations import ByVersion, since
from nvmelab.kernel_tests.kernel_log import FAILED_IO, may_log
from nvmelab.needs import on_bench
from nvmelab.wire.nvm import NvmOpcode
from nvmelab.wire.pi import ESCAPE, UNCHECKED, Check, Tags

pytestmark = on_bench(MANY)

USER_PI = since("6.14")
CHECKS_WITH_PRACT = ByVersion(True, {"6.14": False})
METADATA_IOCTL = since("6.17")

PRACT = 0x8
USUAL = (Check.GUARD | Check.REFERENCE).value
CHECK_GUARD, CHECK_REFERENCE, CHECK_APPLICATION = 1, 2, 4
"""IO_INTEGRITY_CHK_*."""
ATTRIBUTE_PI = 1
FS_IOC_GETLBMD_CAP = 0xC0101502
BOTH_GUARDS = each(Many.TYPE_1, Many.WIDE_TYPE_1)


@pytest.fixture(autouse=True)
def _leave_no_bad_blocks(ns):
    with ns.rewriting():
        yield


def prinfo_of(commands):
    """The PRINFO of each command that reached the drive."""
    return [command.fields.get("prinfo", 0) for command in commands]


def with_pi(disk, op, lba, data, metadata, *, flags=0, application=0, reserved=0):
    """The answer to a read or write by io_uring with the PI attribute: its result and buffers."""
    process = disk.process
    buffer, beside = process.place(data), process.place(metadata)
    fields = (flags, application, beside.size, beside.address, lba, reserved)
    attribute = process.place(struct.pack("<HHIQQQ", *fields))
    tail = struct.pack("<QQ", attribute.address, ATTRIBUTE_PI)
    sqe = Sqe(op, disk.descriptor, disk.offset(lba), buffer.address, buffer.size, command=tail)
    (cqe,) = Ring(process, 0).run(sqe)
    return cqe.res, process.load(buffer), process.load(beside)


@each(Many.TYPE_1, Many.TYPE_2, Many.TYPE_3, Many.WIDE_TYPE_1, Many.WIDE_TYPE_3)
def test_checks_that_linux_asks_for(ns, disk, witness):
    """Block I/O has the guard checked and, but for type 3, the reference tag; never with PRACT."""
    lba = ns.place(1)

    assert disk.write(lba, ns.pattern(1)) == disk.try_read(lba) == ns.block_size

    assert prinfo_of(witness.io()) == [Check.GUARD.value if ns.pi.type == 3 else USUAL] * 2


@BOTH_GUARDS
def test_deallocated_blocks_pass_the_checks(ns, disk):
    """A block that holds no data can be read, since its tags are all ones."""
    lba, _ = ns.fill(1)

    ns.run(ns.deallocate_command((lba, 1)))

    assert disk.read(lba) == bytes(ns.block_size)


@BOTH_GUARDS
def test_escape_tag_turns_verification_off(ns, disk):
    """With application tag FFFFh, Linux returns a block whose guard is wrong."""
    sample = ns.store(ns.spoil(ns.sample(1, application=ESCAPE), Check.GUARD, index=0))

    assert disk.read(sample.lba) == sample.blocks[0].data


@BOTH_GUARDS
def test_application_tag_is_not_checked(ns, disk):
    """Linux writes application tag 0, and reads a block that has any other."""
    sample = ns.store(ns.sample(1, application=0x1234))

    assert disk.read(sample.lba) == sample.blocks[0].data

    assert disk.write(sample.lba, ns.pattern(1)) == ns.block_size
    assert ns.layout.pi_of(ns.read_blocks(sample.lba, 1)[0]).tags.application == 0


@BOTH_GUARDS
def test_write_generate_off_leaves_it_to_the_controller(linux, ns, disk, witness):
    """With write_generate at 0 a write has PRACT, and what is stored is still valid."""
    lba = ns.place(1)

    with disk.setting("integrity/write_generate", 0):
        assert disk.write(lba, ns.pattern(1)) == ns.block_size

    assert prinfo_of(witness.io()) == [PRACT | USUAL * linux.expects(CHECKS_WITH_PRACT)]
    stored = ns.read_blocks(lba, 1)
    assert stored == ns.layout.protect(stored, Tags(reference=lba))


@may_log(FAILED_IO)
@BOTH_GUARDS
def test_read_verify_off(linux, ns, disk):
    """With read_verify at 0 the controller still finds a wrong guard, until 6.14 stops asking."""
    sample = ns.store(ns.spoil(ns.sample(1), Check.GUARD, index=0))

    with disk.setting("integrity/read_verify", 0):
        result = disk.try_read(sample.lba)

    assert result == (-errno.EILSEQ if linux.expects(CHECKS_WITH_PRACT) else ns.block_size)


@each(Many.NO_PI, Many.GUARD_32, Many.STORAGE_TAG)
def test_opaque_metadata_is_zeroed(ns, disk, witness):
    """Metadata that Linux cannot check is written as zeros, and no check is asked for."""
    lba = ns.place(1)
    ns.write(lba, ns.block_pattern(1), UNCHECKED)
    witness.forget()

    assert disk.try_read(lba) == disk.write(lba, ns.pattern(1)) == ns.block_size

    assert prinfo_of(witness.io()) == [0, 0]
    assert ns.read_blocks(lba, 1)[0].metadata == bytes(ns.layout.metadata_size)


@BOTH_GUARDS
def test_a_program_writes_its_own_protection(linux, ns, disk):
    """io_uring's PI attribute is stored. Older kernels ignore it and generate their own."""
    sample = ns.sample(3, application=0x5A5A)
    data, metadata = ns.layout.pack(sample.blocks)

    result, *_ = with_pi(disk, Op.WRITE, sample.lba, data, metadata, flags=CHECK_GUARD)

    generated = ns.layout.protect(sample.blocks, Tags(reference=sample.lba))
    assert result == len(data)
    assert ns.read_blocks(sample.lba, 3) == (sample.blocks if linux.expects(USER_PI) else generated)


@BOTH_GUARDS
def test_a_program_reads_the_protection(linux, ns, disk):
    """A read with the PI attribute fills its buffer. Older kernels succeed and leave it alone."""
    sample = ns.store(ns.sample(3))
    data, metadata = ns.layout.pack(sample.blocks)
    untouched = b"\xee" * len(metadata)

    answer = with_pi(disk, Op.READ, sample.lba, bytes(len(data)), untouched)

    assert answer == (len(data), data, metadata if linux.expects(USER_PI) else untouched)


@may_log(FAILED_IO)
@each(Many.TYPE_1)
@pytest.mark.parametrize(
    ("check", "flag"),
    [
        pytest.param(Check.GUARD, CHECK_GUARD, id="guard"),
        pytest.param(Check.REFERENCE, CHECK_REFERENCE, id="reference"),
        pytest.param(Check.APPLICATION, CHECK_APPLICATION, id="application"),
    ],
)
def test_a_program_chooses_the_checks(linux, ns, disk, witness, check, flag):
    """Each flag of the attribute is a PRCHK bit, and a write that fails it gives EILSEQ."""
    bad = ns.spoil(ns.sample(1), check, index=0)
    data, metadata = ns.layout.pack(bad.blocks)

    result, *_ = with_pi(
        disk, Op.WRITE, bad.lba, data, metadata, flags=flag, application=bad.tags.application
    )

    expected = (-errno.EILSEQ, [check.value]) if linux.expects(USER_PI) else (len(data), [USUAL])
    assert (result, prinfo_of(witness.io(NvmOpcode.WRITE))) == expected


@each(Many.TYPE_1)
@pytest.mark.parametrize(
    ("size", "fields"),
    [
        pytest.param(8, {}, id="short_buffer"),
        pytest.param(16, {"flags": 0x80}, id="unknown_flag"),
        pytest.param(16, {"reserved": 1}, id="reserved_field"),
    ],
)
def test_a_malformed_attribute(linux, ns, disk, witness, size, fields):
    """A kernel that knows the PI attribute refuses a bad one with EINVAL, and sends nothing."""
    data = ns.pattern(2)

    result, *_ = with_pi(disk, Op.WRITE, ns.place(2), data, bytes(size), **fields)

    expected = (-errno.EINVAL, 0) if linux.expects(USER_PI) else (len(data), 1)
    assert (result, len(witness.io())) == expected


@each(Many.PLAIN)
def test_the_attribute_needs_an_integrity_profile(linux, ns, disk):
    """On a namespace without metadata, the PI attribute gives EINVAL."""
    result, *_ = with_pi(disk, Op.READ, 0, bytes(ns.block_size), bytes(8))

    assert result == (-errno.EINVAL if linux.expects(USER_PI) else ns.block_size)


@each(Many.TYPE_1)
def test_the_attribute_needs_direct_io(linux, ns, disk):
    """Through the page cache, the PI attribute gives EOPNOTSUPP."""
    result, *_ = with_pi(disk.reopened(os.O_RDONLY), Op.READ, 0, bytes(ns.block_size), bytes(8))

    assert result == (-errno.EOPNOTSUPP if linux.expects(USER_PI) else ns.block_size)


@each(Many.TYPE_1, Many.WIDE_PI_LAST)
def test_metadata_layout_by_ioctl(linux, ns, disk):
    """FS_IOC_GETLBMD_CAP says where the protection lies. Older kernels give ENOTTY."""
    answer = disk.process.place(bytes(16))

    result = disk.ioctl(FS_IOC_GETLBMD_CAP, answer)

    assert result == (0 if linux.expects(METADATA_IOCTL) else -errno.ENOTTY)
    if result == 0:
        layout = ns.layout
        sizes = (layout.block_size, layout.metadata_size, ns.pi.size, layout.spare_size)
        assert struct.unpack_from("<4xHB2xBB", disk.process.load(answer)) == sizes
