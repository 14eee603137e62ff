"""A guest with further Debian packages, and the storage stacks that they bring."""

import os

import pytest

from nvmelab.bench import packages
from nvmelab.errors import LabError
from nvmelab.testbed import Testbed


def test_a_package_that_debian_lacks_is_refused_by_name():
    with pytest.raises(LabError, match=r"cannot provide mdad\.: correct the name"):
        packages.root_with(["mdad."], "latest")


@pytest.fixture(scope="module")
def storage():
    small = {"settings": {"namespace.1.size": "64M"}}
    wide = {"settings": {"namespace.1.block_size": 4096, "namespace.1.size": "64M"}}
    # With zones that cannot be filled, fsck.f2fs miscounts free segments, on QEMU's model too.
    zoned = {"profile": "zns", "settings": {"namespace.1.zone_capacity": "8M"}}
    drives = [small, small, wide, zoned]
    with Testbed(packages=["f2fs-tools", "mdadm"], drives=drives) as testbed:
        yield testbed


@pytest.mark.slow
def test_maintainer_scripts_have_run(storage):
    statuses = storage.run("dpkg-query --show --showformat '${Status}\\n' | sort -u")

    assert statuses == "install ok installed\n"
    assert storage.run("grep -c ^HOMEHOST /etc/mdadm/mdadm.conf") == "1\n"
    assert storage.run("stat -c %U:%G:%a /etc/shadow") == "root:shadow:640\n"
    assert storage.run("su nobody -s /bin/sh -c 'id -u'") == "65534\n"


@pytest.mark.slow
def test_raid_1_survives_pulling_a_drive_in_the_middle_of_writes(storage):
    data = os.urandom(4 << 20)
    (storage.share / "data").write_bytes(data)
    storage.run(
        "mdadm --create /dev/md0 --run --level=1 -n2 --assume-clean /dev/nvme[01]n1 &&"
        "mkfs.ext4 -q /dev/md0 && mount /dev/md0 /mnt"
    )
    with storage.faults.add(command="write", hold=True) as rule:
        storage.run("(cp data /mnt && sync /mnt/data && touch /copied) &>/dev/null &")
        while not rule.held:
            storage.run("sleep 0.1")

        storage.drives[0].remove()

    storage.run("until [ -e /copied ]; do sleep 0.1; done; umount /mnt; mount /dev/md0 /mnt")
    storage.run("cmp data /mnt/data && umount /mnt")
    assert "[_U]" in storage.run("cat /proc/mdstat")
    storage.drives[0].insert()
    storage.run(f"mdadm /dev/md0 --add {storage.block_device()}; mdadm --wait /dev/md0; true")
    assert "[UU]" in storage.run("cat /proc/mdstat")
    assert "timeout" not in storage.run("dmesg | grep nvme")


@pytest.mark.slow
def test_f2fs_spans_a_conventional_drive_and_a_zoned_one(storage):
    conventional, zoned = (drive.block_device() for drive in storage.drives[2:])
    mount = f"mkdir -p /f2fs && mount {conventional} /f2fs"
    storage.run(f"mkfs.f2fs -q -f -m -c {zoned} {conventional} && {mount}", 120)
    storage.run("seq 4000000 >/tmp/data && cp /tmp/data /f2fs && umount /f2fs")

    storage.run(f"fsck.f2fs {conventional} && {mount} && cmp /tmp/data /f2fs/data", 120)

    assert storage.run(f"blkzone report {zoned} | grep -vc 'wptr 0x000000'") != "0\n"
