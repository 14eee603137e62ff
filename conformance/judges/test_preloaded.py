"""Debian's nvme-cli and fio, and liburing's test, under `nvmelab preload` as a plain user."""

import pytest
from sources import PASSTHROUGH, SHARED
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


def test_io_uring_passthrough(run):
    """It exits with 77 if it skips. Its last part calls io_uring_enter itself, and is refused."""
    done = run("nvm", f"{SHARED}/{PASSTHROUGH} /dev/ng0n1", "head -c8 /dev/nvme0n1 >&2")

    assert done.returncode == 0
    assert done.stdout == b"Device doesn't support polled IO\n"
    assert done.stderr != bytes(8)


FIO = "fio --name=job --size=1M --rw=randwrite --verify=crc32c --output-format=json --output=back"


def test_fio_with_plain_calls(run):
    done = run("nvm", f"{FIO} --filename=/dev/nvme0n1 --ioengine=psync --direct=1", "cat back")

    (job,) = answer(done)["jobs"]
    assert (job["error"], job["read"]["io_kbytes"]) == (0, 1024)


@pytest.mark.parametrize(("engine", "node"), [("io_uring", "nvme0n1"), ("io_uring_cmd", "ng0n1")])
def test_fio_with_its_own_ring_is_told_why_it_fails(run, engine, node):
    done = run("nvm", f"{FIO} --filename=/dev/{node} --ioengine={engine}")

    assert done.returncode != 0
    assert b"not made by a shared liburing" in done.stderr
