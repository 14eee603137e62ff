"""The ssh:// target against a guest's own sshd. The drive has two controllers, and so a head."""

import contextlib
import os
import re
import shlex

import pytest
from remote import remote
from running import nvmelab_run, run_tests

from nvmelab import targets
from nvmelab.bench import agent_binary
from nvmelab.device import BlockNamespace, Controller
from nvmelab.errors import LabError
from nvmelab.safety import claim
from nvmelab.safety.permit import Permit

SERIAL = "SELFTEST42"
SHARED, PRIVATE = 1, 3


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    settings = (f"controller.serial={SERIAL}", "namespace.1.size=16M", "namespace.3.size=16M")
    with (
        remote(tmp_path_factory.mktemp("keys"), "multipath", *settings) as started,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("NVMELAB_SSH", started.ssh)
        patch.setattr(claim, "SETTLE_SECONDS", 0)
        yield started


@contextlib.contextmanager
def connected(url, serial=None, become=()):
    with contextlib.ExitStack() as resources:
        target = targets.choose(url, None, [], None, Permit.parse(serial), become)
        resources.callback(target.release)
        yield target.for_host(resources)


@contextlib.contextmanager
def meanwhile(machine, begin, end, nsid=SHARED):
    """The commands have the namespace's block node in $disk."""
    disk = f"disk={machine.guest.nodes.namespace(nsid).block}; "
    machine.guest.output(disk + begin)
    try:
        yield
    finally:
        machine.guest.output(disk + end)


def refusal(*arguments, **options):
    with pytest.raises(LabError) as caught, connected(*arguments, **options):
        pass
    return str(caught.value)


def writes(machine):
    return sum(each["writes"] for each in machine.emulator.control("counters")["namespaces"])


SAMPLES = """
    from nvmelab.device import BlockNamespace

    @pytest.fixture
    def ns(path):
        return BlockNamespace(Controller(path), 1)

    @pytest.fixture
    def tidied(ns):
        yield ns
        ns.flush()

    def test_reads(tidied):
        assert len(tidied.read(0, 1)) == 512

    def test_writes(ns):
        ns.write(0, bytes(512))
        pytest.fail("after a write")

    def test_fails_before_tidying(ns):
        try:
            assert ns.blocks == 0
        finally:
            ns.flush()

    def test_fails_reading(ns):
        assert ns.blocks == 0

    def test_formats(path):
        path.admin(Command(0x80, 1))

    def test_of_linux(guest):
        guest.run("false")
"""


def test_by_default_a_drive_is_only_read(machine, tmp_path):
    before, files = writes(machine), machine.guest.output("ls -A /tmp")

    run = run_tests(tmp_path, SAMPLES, f"--target={machine.url()}")

    tests = run.results["tests"]
    assert {(test["id"].partition("::")[2], test["outcome"]) for test in tests} == {
        ("test_reads", "passed"),
        ("test_writes", "skipped"),
        ("test_fails_before_tidying", "failed"),
        ("test_fails_reading", "failed"),
        ("test_formats", "skipped"),
    }
    assert {test["path"] for test in tests} == {"ioctl", "uring", "block"}
    assert run.by_name["test_writes"]["reason"].endswith("needs --allow-writes SERIAL")
    assert run.results["device"]["linux"] == machine.guest.release
    assert writes(machine) == before
    assert machine.guest.output("ls -A /tmp") == files


def test_the_serial_allows_writes_and_no_rerun_carries_it(machine, tmp_path):
    before = writes(machine)

    run = run_tests(
        tmp_path, SAMPLES, f"--target={machine.url()}", "--path=block", f"--allow-writes={SERIAL}"
    )

    assert writes(machine) == before + 1
    assert run.by_name["test_formats"]["reason"].endswith("needs --allow-destructive format")
    wrote, read = (
        shlex.split(run.by_name[name]["evidence"]["rerun"].partition("nvmelab run ")[2])[1:-1]
        for name in ("test_writes", "test_fails_reading")
    )
    assert wrote == [f"--target={machine.url()}", "--allow-writes=SERIAL", "--path=block"]
    assert read == [f"--target={machine.url()}", "--path=block"]


def test_a_wrong_serial_stops_the_run_and_is_not_corrected(machine, tmp_path):
    arguments = ["nvm/test_flush.py", "--target", machine.url(), "--allow-writes", SERIAL[:-1]]

    run = nvmelab_run(tmp_path, *arguments)

    assert run.status == 2
    assert "whose serial number is not" in run.output
    assert SERIAL not in run.output


ALIAS = "mknod /dev/xvda b $(tr : ' ' </sys/block/${disk#/dev/}/dev)"
CONFIGFS = "mount -t configfs config /sys/kernel/config && cd /sys/kernel/config"
NO_CONFIGFS = "cd / && umount /sys/kernel/config"
EXPORT = "nvmet/subsystems/own/namespaces/1"
NVMET = (
    f"modprobe nvmet && {CONFIGFS} && mkdir -p {EXPORT} && {ALIAS} && "
    f"printf /dev/xvda >{EXPORT}/device_path && echo 1 >{EXPORT}/enable"
)
NO_NVMET = (
    f"cd /sys/kernel/config && rmdir {EXPORT} nvmet/subsystems/own && {NO_CONFIGFS} && "
    "rmmod nvmet && rm -f /dev/xvda"
)
BACKSTORE = "target/core/fileio_0/own"
USES = {
    "a disk that is open under another name": (
        f"{ALIAS}; exec 5</dev/xvda; rm /dev/xvda; sleep 600 &>/dev/null & echo $! >/run/holder",
        "kill $(cat /run/holder)",
        r"/dev/nvme.n. is open in process \d+ .* as /dev/xvda",
    ),
    "an export by nvmet": (NVMET, NO_NVMET, "is exported by .*/subsystems/own/namespaces/1;"),
    "an export whose node is gone": (f"{NVMET} && rm /dev/xvda", NO_NVMET, "may be this drive"),
    "exports that cannot be seen": (
        f"{NVMET} && {NO_CONFIGFS}",
        f"{CONFIGFS} && {NO_NVMET}",
        "may export it by nvmet; mount configfs",
    ),
    "an export by the SCSI target": (
        f"modprobe target_core_file && {CONFIGFS} && mkdir -p {BACKSTORE} && "
        f"echo fd_dev_name=$disk >{BACKSTORE}/control && echo 1 >{BACKSTORE}/enable",
        f"cd /sys/kernel/config && rmdir {BACKSTORE} target/core/fileio_0 && {NO_CONFIGFS} && "
        "rmmod target_core_file",
        "is exported by .*/fileio_0/own;",
    ),
    "an export as a USB disk": (
        f"modprobe usb_f_mass_storage && {CONFIGFS} && mkdir usb_gadget/own && cd usb_gadget/own "
        "&& mkdir functions/mass_storage.0 && echo $disk >functions/mass_storage.0/lun.0/file",
        "cd /sys/kernel/config/usb_gadget && rmdir own/functions/mass_storage.0 own && "
        f"{NO_CONFIGFS} && rmmod usb_f_mass_storage",
        "is exported by .*/lun.0;",
    ),
    "a disk that is mounted under another name": (
        f"{ALIAS} && mkfs.ext4 -qF /dev/xvda && mount /dev/xvda /mnt",
        "umount /mnt && rm /dev/xvda",
        "/dev/nvme.n. is mounted on /mnt",
    ),
    "a mounted partition": (
        "echo ,8M | sfdisk -q $disk && mkfs.ext4 -qF ${disk}p1 && mount ${disk}p1 /mnt",
        "umount /mnt && sfdisk -q --delete $disk",
        "p1 is mounted on /mnt",
    ),
    "swap": ("mkswap -qf $disk && swapon $disk", "swapoff $disk", "is swap space"),
    "an open generic node": (
        "exec 5<${disk/nvme/ng}; sleep 600 &>/dev/null & echo $! >/run/holder",
        "kill $(cat /run/holder)",
        r"/dev/ng.n. is open in process \d+",
    ),
    "an open controller": (
        "exec 5</dev/nvme1; sleep 600 &>/dev/null & echo $! >/run/holder",
        "kill $(cat /run/holder)",
        r"/dev/nvme1 is open in process \d+",
    ),
    "a loop device": (
        f"modprobe loop && {ALIAS} && losetup /dev/loop0 /dev/xvda && rm /dev/xvda",
        "losetup -d /dev/loop0",
        "backs loop0",
    ),
    "an array": (
        "modprobe md_mod && echo md7 >/sys/module/md_mod/parameters/new_array && cd /sys/block && "
        "echo none >md7/md/metadata_version && cat ${disk#/dev/}/dev >md7/md/new_dev",
        "echo clear >/sys/block/md7/md/array_state",
        "is part of md7",
    ),
    "a node of another device": (
        "mv $disk /dev/aside && cp -a /dev/null $disk",
        "mv /dev/aside $disk",
        "is not the device that Linux calls so",
    ),
    "a node that is missing": ("mv $disk /dev/aside", "mv /dev/aside $disk", "cannot be checked"),
}
MOUNTED = ("mkfs.ext4 -qF $disk && mount $disk /mnt", "umount /mnt")


@pytest.mark.parametrize(
    "use",
    [pytest.param(use, marks=[pytest.mark.slow] * (n > 2)) for n, use in enumerate(USES)],
)
def test_a_drive_in_use_is_not_written(machine, use):
    begin, end, message = USES[use]
    with meanwhile(machine, begin, end):
        assert re.search(message, refusal(machine.url(), SERIAL))


@pytest.mark.slow
def test_an_export_that_is_disabled_is_no_use(machine):
    disabled = meanwhile(machine, f"{NVMET} && echo 0 >{EXPORT}/enable", NO_NVMET)
    with disabled, connected(machine.url(), SERIAL) as host:
        assert Controller(host.path("ioctl")).identity()["serial"] == SERIAL


@pytest.mark.slow
def test_a_namespace_of_the_other_controller_counts(machine):
    """A sanitize operation would erase it."""
    with meanwhile(machine, *MOUNTED, nsid=PRIVATE):
        for node in ("/dev/nvme0", "/dev/nvme1"):
            assert "is mounted on /mnt" in refusal(machine.url(node), SERIAL)


@pytest.mark.slow
def test_either_controller_can_be_rescanned(machine):
    for node in ("/dev/nvme0", "/dev/nvme1"):
        with connected(machine.url(node)) as host:
            host.nodes.rescan()
            assert SHARED in host.nodes.namespaces()


@pytest.mark.slow
def test_a_mounted_drive_can_be_read(machine):
    with meanwhile(machine, *MOUNTED), connected(machine.url()) as host:
        superblock = BlockNamespace(Controller(host.path("block")), SHARED).read(2, 1)

    assert superblock[0x38:0x3A] == b"\x53\xef"


@pytest.mark.slow
def test_a_drive_is_held_for_the_whole_run(machine, monkeypatch, tmp_path):
    disk = machine.guest.nodes.namespace(SHARED).block
    machine.guest.output(f"mkfs.ext4 -qF {disk}")

    with connected(machine.url(), SERIAL):
        assert machine.guest.run(f"mount {disk} /mnt").status
        assert "another run is changing" in refusal(machine.url(), SERIAL)
        monkeypatch.setenv("NVMELAB_STATE", str(tmp_path))  # As for a run on another machine.
        assert "is open in process" in refusal(machine.url(), SERIAL)

    assert machine.guest.run(f"mount {disk} /mnt && umount /mnt").status == 0


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("/dev/null", "is not an NVMe controller"),
        ("/dev/$(touch /run/ran);'", "controllers: /dev/nvme0, /dev/nvme1"),
    ],
)
@pytest.mark.slow
def test_a_wrong_node_is_explained(machine, node, message):
    assert message in refusal(machine.url(node))
    assert machine.guest.run("test -e /run/ran").status


@pytest.mark.slow
def test_a_user_has_to_become_root(machine):
    """The controller is named by a link, and /tmp does not run programs."""
    url, become = machine.url("/dev/mine", "user"), ["/run/as root", "--reuid=0"]
    begin = "install -m 4755 /usr/bin/setpriv '/run/as root' && ln -s nvme1 /dev/mine"
    with meanwhile(machine, f"{begin} && mount -t tmpfs -o noexec tmp /tmp", "umount /tmp"):
        assert "no permission" in refusal(url)
        with connected(url, become=become) as host:
            assert host.nodes.name == "nvme1"
            assert Controller(host.path("uring")).identity()["serial"] == SERIAL


@pytest.mark.slow
def test_another_architecture_is_named(machine):
    shim = "/usr/local/bin/uname"
    with meanwhile(machine, f"echo 'echo Linux aarch64' >{shim}; chmod +x {shim}", f"rm {shim}"):
        assert "that machine is Linux aarch64" in refusal(machine.url())


def test_a_refused_login_is_explained(machine):
    message = refusal(machine.url(user="stranger"))

    assert "Permission denied" in message
    assert "has to work without asking anything" in message


@pytest.mark.slow
def test_paths_skip_where_io_uring_is_turned_off(machine, tmp_path):
    switch = "/proc/sys/kernel/io_uring_disabled"
    # Given the agent, a run needs nothing of the cache: no QEMU, kernel or root.
    env = os.environ | {
        "NVMELAB_AGENT": str(agent_binary.for_host()),
        "NVMELAB_CACHE": str(tmp_path / "cache"),
    }
    with meanwhile(machine, f"echo 2 >{switch}", f"echo 0 >{switch}"):
        run = nvmelab_run(
            tmp_path,
            "admin/test_identify.py::test_controller_type",
            "--target",
            machine.url(),
            env=env,
        )

    assert run.status == 0, run.output
    outcomes = {test["path"]: (test["outcome"], test["reason"]) for test in run.results["tests"]}
    assert outcomes["ioctl"] == ("passed", "")
    assert "no io_uring" in outcomes["uring"][1]
    assert not (tmp_path / "cache").exists()
