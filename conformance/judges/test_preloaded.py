"""Debian's nvme-cli and fio, and liburing's test, under `nvmelab preload` as a plain user."""

import pytest
from sources import OWN_LIBURING, PASSTHROUGH, SHARED
from unprivileged import DATA, answer


def test_identify(run):
    assert answer(run("nvm", "nvme id-ctrl /dev/nvme0 -o json"))["mn"].strip() == "nvmelab"
    assert answer(run("nvm", "nvme id-ns /dev/ng0n1 -o json"))["nsze"] == (1 << 30) // 512


def test_write_and_read(run, place):
    done = run(
        "nvm",
        "nvme write /dev/nvme0n1 --start-block=8 --block-count=7 --data-size=4096 --data=data",
        "nvme read /dev/ng0n1 --start-block=8 --block-count=7 --data-size=4096 --data=back",
        "cmp --bytes=4096 --ignore-initial=4096:0 /dev/nvme0n1 data",
    )

    assert (done.returncode, (place / "back").read_bytes()) == (0, DATA)


def test_format(run):
    done = run(
        "nvm",
        "cat data >/dev/nvme0n1",
        "nvme format /dev/nvme0n1 --lbaf=1 --force >&2",
        "cmp --bytes=4096 /dev/nvme0n1 /dev/zero",
        "nvme id-ns /dev/nvme0n1 -o json",
    )

    assert answer(done)["flbas"] == 1


def test_zones(run):
    done = run(
        "zns",
        *["nvme zns zone-append /dev/nvme0n1 --zslba=0 --data-size=4096 --data=data >&2"] * 2,
        "nvme zns close-zone /dev/nvme0n1 --start-lba=0 >&2",
        "nvme zns report-zones /dev/nvme0n1 --descs=1 -o json",
    )

    (zone,) = answer(done)["zone_list"]
    assert (zone["wp"], zone["state"]) == (2, "CLOSED")


def test_placement(run):
    done = run(
        "fdp",
        "nvme write /dev/ng0n1 --data-size=4096 --data=data --dir-type=2 --dir-spec=0 >&2",
        "nvme fdp configs /dev/nvme0 --endgrp-id=1 >&2",
        "nvme fdp status /dev/ng0n1 >&2",
        "nvme fdp stats /dev/nvme0 --endgrp-id=1 -o json",
    )

    assert int(answer(done)["hbmw"]) == 4096


def test_a_pair(run):
    key = "/dev/ng0n1 --namespace-id=1 --cdw2=0x79656b --cdw11=3 --cdw10=4096 --data-len=4096"

    done = run(
        "kv",
        f"nvme io-passthru {key} --opcode=1 --write --input-file=data >&2",
        f"nvme io-passthru {key} --opcode=2 --read --raw-binary",
    )

    assert (done.returncode, done.stdout) == (0, DATA)


@pytest.mark.parametrize("folder", [SHARED, OWN_LIBURING])
def test_io_uring_passthrough(run, folder):
    """It exits with 77 if it skips everything, and prints a line if it skips a part."""
    done = run("nvm", f"{folder}/{PASSTHROUGH} /dev/ng0n1 2>&1", "head -c8 /dev/nvme0n1 >&2")

    assert (done.returncode, done.stdout) == (0, b"")
    assert done.stderr != bytes(8)


FIO = "fio --name=job --size=1M --rw=randwrite --verify=crc32c --output-format=json --output=back"
BLOCK = "--filename=/dev/nvme0n1 --direct=1 --iodepth=16"
RING = f"{BLOCK} --ioengine=io_uring"
COMMANDS = "--filename=/dev/ng0n1 --iodepth=16 --ioengine=io_uring_cmd"
BATCHES = "--iodepth_batch_submit=8 --iodepth_batch_complete_max=8"
JOBS = {
    "psync": "--filename=/dev/nvme0n1 --direct=1 --ioengine=psync",
    "libaio": f"{BLOCK} --ioengine=libaio --fsync=32",
    "libaio-reaping": f"{BLOCK} --ioengine=libaio --userspace_reap --iodepth_batch_complete=0",
    "io_uring": f"{RING} --nonvectored=0 --fsync=32",
    "io_uring-fixed": f"{RING} --fixedbufs --registerfiles --hipri {BATCHES}",
    "io_uring-sqpoll": f"{RING} --sqthread_poll --thread",
    "io_uring_cmd": f"{COMMANDS} --nonvectored=0",
    "io_uring_cmd-fixed": f"{COMMANDS} --fixedbufs --registerfiles --hipri {BATCHES} --thread",
    "io_uring_cmd-sqpoll": f"{COMMANDS} --sqthread_poll --hipri",
}


@pytest.mark.parametrize("options", JOBS.values(), ids=JOBS)
def test_fio_verifies_what_it_wrote(run, options):
    """A second run reads it back by other calls, so the data has really reached the drive."""
    done = run("nvm", f"{FIO} {options}", "cat back", f"{FIO} {JOBS['psync']} --verify_only")

    (job,) = answer(done)["jobs"]
    assert (job["error"], job["read"]["io_kbytes"], done.stderr) == (0, 1024, b"")


@pytest.mark.parametrize("engine", ["libaio", "io_uring"])
def test_fio_with_zones(run, engine):
    options = "--filename=/dev/nvme0n1 --direct=1 --zonemode=zbd --bs=64k --size=2z --io_size=2M"

    done = run("zns", f"{FIO} {options} --ioengine={engine} --iodepth=8", "cat back")

    (job,) = answer(done)["jobs"]
    assert (job["error"], job["write"]["io_kbytes"], job["read"]["io_kbytes"]) == (0, 2048, 2048)
