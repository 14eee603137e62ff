"""Choosing a target, and the targets that need no machine of their own."""

import argparse
import contextlib
import os
import shlex
import socket

import pytest
from remote import SSHD
from running import nvmelab_run

from nvmelab.bench import debian
from nvmelab.errors import LabError
from nvmelab.harness.options import Options, add_options

SOME_TESTS = "nvm/test_flush.py"


def parse(*arguments):
    """This starts nothing."""
    parser = argparse.ArgumentParser()
    add_options(parser.add_argument)
    return Options.parse(parser.parse_args(arguments))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--target /dev/nvme0", "write --target device:/dev/nvme0"),
        ("--target device", "needs a controller's node"),
        ("--target device:nvme0", "needs a controller's node"),
        ("--target device:/x --path direct", "choose from ioctl, uring, block"),
        ("--target device:/x --kernel 6.12", "--kernel has no effect"),
        ("--target device:/x --profile zns", "--profile sets up the emulator"),
        ("--target device:/x --become 'sudo", "not a command line"),
        ("--target device:/x --allow-destructive all", "also needs --allow-writes"),
        ("--allow-writes S", "is for a device that the run does not start"),
        ("--target device:/x --restart true", "is for the targets vfio-user: and emulator:DIR"),
        ("--target vfio-user:/x --restart=", "--restart is empty"),
        ("--target qemu --become sudo", "is for the targets device: and ssh://"),
        ("--target nvmet --profile kv", "choose nvm or zns"),
    ],
)
def test_options_that_do_not_fit_are_refused(arguments, message):
    with pytest.raises(LabError, match=message):
        parse(*arguments.split())


@pytest.mark.parametrize(
    "address",
    [
        *("//lab", "lab/dev/nvme0", "///dev/nvme0", "//lab:0/dev/nvme0", "//lab:65536/dev/nvme0"),
        *("//-oProxyCommand=x/dev/nvme0", "//-l@lab/dev/nvme0", "//$(x)/dev/nvme0"),
        *("//a b/dev/nvme0", "//lab\n/dev/nvme0", "//me:secret@lab/dev/nvme0"),
    ],
)
def test_an_ssh_address_is_only_names(address):
    with pytest.raises(LabError, match="write the target as ssh://") as caught:
        parse(f"--target=ssh:{address}")

    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("address", "words"),
    [
        ("Lab-7.invalid", ["--", "Lab-7.invalid"]),
        ("me@corp@[2001:db8::1]:2222", ["-l", "me@corp", "-p", "2222", "--", "2001:db8::1"]),
    ],
)
def test_ssh_gets_the_names_as_separate_words(tmp_path, monkeypatch, address, words):
    """The client is a stand-in that connects to nothing."""
    monkeypatch.setenv("NVMELAB_SSH", f"""sh -c 'printf "%s\\n" "$@" >{tmp_path}/words' sh""")
    target = parse(f"--target=SSH://{address}/dev/nvme0").target

    with pytest.raises(LabError, match="cannot start the agent"), contextlib.ExitStack() as stack:
        target.for_host(stack)

    assert (tmp_path / "words").read_text().splitlines()[-len(words) - 1 : -1] == words


def test_an_unreachable_host_gives_status_2(tmp_path):
    ssh = shlex.join([*debian.program(SSHD.get(), "usr/bin/ssh"), "-F", "none"])
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        target = f"--target=ssh://127.0.0.1:{deaf.getsockname()[1]}/dev/nvme0"
        run = nvmelab_run(tmp_path, SOME_TESTS, target, env=os.environ | {"NVMELAB_SSH": ssh})

    assert run.status == 2
    assert "Connection refused" in run.output
    assert not run.report.exists()


def test_a_file_is_not_a_controller(tmp_path):
    (tmp_path / "nvme0").touch()
    target = parse(f"--target=device:{tmp_path}/nvme0").target

    with pytest.raises(LabError, match="not an NVMe controller"), contextlib.ExitStack() as stack:
        target.for_host(stack)


def test_only_a_device_that_exists_once_is_exclusive():
    names = ["emulator", "qemu", "nvmet", "vfio-user:/x", "device:/x", "ssh://lab/x"]

    exclusive = [name for name in names if parse("--target", name).target.exclusive]

    assert exclusive == names[3:]


@pytest.mark.slow
def test_nvmet_is_reached_by_every_path_through_linux(tmp_path):
    run = nvmelab_run(tmp_path, "nvm/test_read_write.py", "--target=nvmet")

    assert run.status == 0, run.output
    assert run.results["device"]["model"] == "Linux"
    passed = {test["path"] for test in run.results["tests"] if test["outcome"] == "passed"}
    assert passed == {"ioctl", "uring", "block"}
