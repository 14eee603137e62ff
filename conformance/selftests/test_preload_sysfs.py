"""How a preloaded program finds the drive: the listing of /dev, and sysfs."""

from pathlib import Path

import pytest
from preloading import ENVIRONMENT, command, preload
from running import finish


def words(script, *options):
    done = preload(*options, "--", "sh", "-ec", script)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


@pytest.mark.parametrize(
    ("grants", "generic", "block"),
    [([], "12345", "12"), (["2:ro", "3"], "23", "2"), (["none"], "", "")],
)
def test_only_what_is_granted_is_shown(grants, generic, block):
    options = ["--profile=all", *(f"--grant={grant}" for grant in grants)]
    generic, block = [f"ng0n{n}" for n in generic], [f"nvme0n{n}" for n in block]
    script = "ls /dev /sys/block /sys/class/nvme-generic | grep -E '^(nvme|ng)[0-9]'"
    first = "test -e /sys/class/nvme/nvme0/nvme0n1/size && echo first || :"

    shown = words(f"{script}; {first}", *options)

    assert shown == [*generic, "nvme0", *block, *block, *generic, *([] if grants else ["first"])]


def test_the_machine_s_other_devices_stay():
    others = [it.name for it in Path("/sys/block").iterdir() if not it.name.startswith("nvme")]

    assert sorted(words("ls /sys/block")) == sorted([*others, "nvme0n1"])


def test_a_node_s_number_leads_to_its_directory():
    script = """for node in block:nvme0n1 char:ng0n1 char:nvme0; do
        number=$(printf %d:%d $(stat -c '0x%t 0x%T' /dev/${node#*:}))
        echo $number $(cat /sys/dev/${node%:*}/$number/dev)
        basename $(realpath /sys/dev/${node%:*}/$number)
    done"""

    said = words(script)

    assert said[2::3] == ["nvme0n1", "ng0n1", "nvme0"]
    assert said[0::3] == said[1::3]
    assert len(set(said[0::3])) == 3


def test_the_queue_has_the_drive_s_limits():
    wanted = {
        "zoned": "host-managed",
        "nr_zones": "128",
        "chunk_sectors": str((8 << 20) // 512),
        "max_open_zones": "9",
        "max_active_zones": "14",
        "logical_block_size": "4096",
        "max_hw_sectors_kb": "256",
    }
    drive = [
        "--profile=zns",
        "--set=namespace.1.max_open=9",
        "--set=controller.max_transfer=256KiB",
    ]

    values = words("cat " + " ".join(f"/sys/block/nvme0n1/queue/{it}" for it in wanted), *drive)

    assert dict(zip(wanted, values, strict=True)) == wanted


@pytest.mark.parametrize("profile", ["all", "pi"])
def test_every_attribute_can_be_read_and_every_link_followed(profile):
    script = """
        top=$(realpath /sys/class/nvme/nvme0/device)
        find $top /sys/class/nvme* /sys/class/nvme-subsystem/*/ -xtype l
        find $top /sys/class/nvme-subsystem/*/ -type f -exec cat {} + >/dev/null 2>&1
        find $top -name nsid -exec cat {} +
    """

    assert words(script, f"--profile={profile}") == list("12345" if profile == "all" else "1")


def test_the_machine_s_own_drives_are_hidden(tmp_path):
    """A tmpfs stands for a sysfs that has them."""
    real = "/sys/class/nvme/nvme0 /sys/class/nvme/nvme1 /sys/block/nvme0n1 /sys/block/nvme1n1"
    script = f"""
        mount -t tmpfs none /sys; mkdir -p /sys/devices /sys/block/sda {real}
        echo 1 >/sys/block/nvme0n1/size; exec "$@"
    """
    inside = "cd /sys/block; echo * ../class/nvme/*; cat nvme0n1/size; test ! -e nvme1n1"
    argv = ["unshare", "-rm", "sh", "-c", script, "sh", *command("sh", "-c", inside)]

    done = finish(argv, tmp_path, ENVIRONMENT)

    assert (done.status, done.output) == (0, f"nvme0n1 sda ../class/nvme/nvme0\n{1 << 21}\n")
