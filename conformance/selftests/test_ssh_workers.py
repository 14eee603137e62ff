"""One run, spread by real ssh over two containers. It needs Docker, but no image or registry.

The containers borrow this machine's /usr and Python. Each has nvmelab at its own path, and runs it
as a plain user with a read-only home and cache, on a network that leads nowhere else.
"""

import io
import os
import shlex
import shutil
import subprocess
import sys
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from remote import SSHD
from running import NVMELAB, finish, nvmelab_run

from nvmelab import native
from nvmelab.bench import cache, debian, inventory
from nvmelab.bench.debian import lock

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(900),
    pytest.mark.skipif(not shutil.which("docker"), reason="the workers are containers"),
]

CHECKOUT = Path(__file__).parents[2]
TESTS = ("nvm/test_flush.py", "pcie/test_prp.py", "--path=direct,uring")
WORKERS = [f"--worker=ssh={host}//python=/opt/bin/python" for host in ("one", "two")]
SSH = Path("/opt/ssh")
FILES = {
    "etc/passwd": "root:x:0:0::/:\nsshd:x:99:99::/:/bin/false\nlab:*:1234:1234::/home:/bin/sh",
    "etc/group": "root:x:0:\nlab:x:1234:",
    "etc/ssh/ssh_config": "UserKnownHostsFile /keys/hosts\nIdentityFile /keys/key",
    "etc/ssh/sshd_config": (
        "HostKey /keys/key\nAuthorizedKeysFile /keys/key.pub\nStrictModes no\nPidFile none\n"
        "SshdSessionPath /opt/bin/sshd-session\nSshdAuthPath /opt/bin/sshd-auth"
    ),
    # The home of each worker's nvmelab has the name of its host.
    "opt/bin/python": (
        "#!/bin/sh\nhome=/opt/$(uname -n)\nexport PYTHONPATH=$home/conformance\n"
        "export NVMELAB_CACHE=$home-cache NVMELAB_EMULATOR=/opt/emulator\n"
        f'exec {shlex.quote(sys.executable)} "$@"'
    ),
    **{
        f"opt/bin/{Path(p).name}": f'#!/bin/sh\nexec {shlex.join(debian.program(SSH, p))} "$@"'
        for p in (
            *("usr/bin/ssh", "usr/sbin/sshd"),
            *("usr/lib/openssh/sshd-session", "usr/lib/openssh/sshd-auth"),
        )
    },
}


def docker(*arguments, feed=None):
    argv = ["docker", *map(str, arguments)]
    return subprocess.run(argv, input=feed, stdout=subprocess.PIPE, check=True).stdout.decode()


def image():
    """A tar archive of all that the containers do not borrow."""
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:

        def add(name, text="", **fields):
            member = tarfile.TarInfo(name)
            for field, value in ({"mode": 0o755, "size": len(text)} | fields).items():
                setattr(member, field, value)
            archive.addfile(member, io.BytesIO(text.encode()))

        for name in ("bin", "lib", "lib64", "sbin"):
            add(name, type=tarfile.SYMTYPE, linkname=f"usr/{name}")
        for name in ("home", "run/sshd"):
            add(name, type=tarfile.DIRTYPE)
        add("tmp", type=tarfile.DIRTYPE, mode=0o1777)
        for name, text in FILES.items():
            add(name, f"{text}\n")
    return data.getvalue()


@pytest.fixture(scope="module")
def spread(tmp_path_factory):
    """A function that runs `nvmelab run` in a third container, and in a directory of this host."""
    inventory.fetch(["latest"], [])
    name, top = f"nvmelab-test-{os.getpid()}", tmp_path_factory.mktemp("ssh")
    (keys := top / "keys").mkdir(mode=0o755)
    keygen = debian.program(SSHD.get(), "usr/bin/ssh-keygen")
    subprocess.run([*keygen, "-q", "-ted25519", "-N", "", "-f", keys / "key"], check=True)
    (keys / "hosts").write_text(f"one,two {(keys / 'key.pub').read_text()}")
    # ssh and sshd refuse a key that others can read only if it is their own user's.
    if os.getuid() == 0:
        os.chown(keys / "key", 1234, 1234)
    else:
        (keys / "key").chmod(0o644)
    emulator = shutil.copy(native.executable(), top / "emulator")

    def options(host):
        mounts = {path: path for path in ("/usr", sys.base_prefix, sys.prefix)}
        mounts |= {f"/opt/{host}": CHECKOUT, f"/opt/{host}-cache": cache.root()}
        mounts |= {SSH: SSHD.get(), "/keys": keys, "/opt/emulator": emulator}
        volumes = [f"--volume={here}:{there}:ro" for there, here in mounts.items()]
        return ["--rm", f"--network={name}", f"--hostname={host}", *volumes]

    def run(directory, *arguments):
        directory.chmod(0o777)
        argv = ["docker", "run", *options("first"), f"--volume={directory}:/project", "-w/project"]
        argv += ["--user=lab", "--env=PATH=/opt/bin:/usr/bin", name]
        return finish([*argv, "python", "-mnvmelab", "run", *arguments], directory)

    docker("import", "-", name, feed=image())
    docker("network", "create", "--internal", name)
    servers = []
    try:
        for host in ("one", "two"):
            started = ["--detach", f"--network-alias={host}", *options(host), name]
            servers.append(server := docker("run", *started, "/opt/bin/sshd", "-De").strip())
            while ":0016 " not in docker("exec", server, "cat", "/proc/net/tcp"):
                time.sleep(0.1)
        run.servers = servers
        yield run
    finally:
        for server in servers:
            docker("rm", "--force", server)
        docker("network", "rm", name)
        docker("image", "rm", name)


def outcomes(results):
    return [(t["id"], t["parameters"], t["path"], t["outcome"]) for t in results["tests"]]


def test_two_workers_give_one_report_like_a_plain_runs(spread, tmp_path):
    plain = nvmelab_run(tmp_path, *TESTS, "--out=plain")
    plain.report = tmp_path / "plain"
    assert finish([*NVMELAB, "baseline", "update", "base.toml", "plain"], tmp_path).status == 0

    run = spread(tmp_path, *TESTS, *WORKERS, "--baseline=base.toml")

    assert run.status == 0, run.output
    assert outcomes(run.results) == outcomes(plain.results)
    assert run.results["run"]["software"]["QEMU"] == plain.results["run"]["software"]["QEMU"]


def test_a_profile_is_sent_along_and_a_failure_has_a_command_for_this_machine(spread, tmp_path):
    fault = '[fault.lie]\ncommand = "flush"\noutcome = "error"\nstatus = "success"\n'
    (tmp_path / "my drive.toml").write_text(
        finish([*NVMELAB, "profiles", "nvm"], tmp_path).output + fault
    )
    tests = ("nvm/test_errors.py", "pcie/test_prp.py", "--path=direct")

    run = spread(tmp_path, *tests, *WORKERS, "--profile=my drive.toml")
    elsewhere = spread(tmp_path, *tests, *WORKERS, "--profile=/project/my drive.toml")

    assert run.status == 1, run.output
    assert "'--profile=my drive.toml'" in run.output
    assert elsewhere.status == 2
    assert "/project/my drive.toml is absent there" in elsewhere.output


def test_the_projects_lock_reaches_the_workers(spread, tmp_path):
    pins = lock.PACKAGED.read_text().replace(
        '"qemu-system-x86", version = "', '"qemu-system-x86", version = "9'
    )
    (tmp_path / lock.NAME).write_text(pins)

    run = spread(tmp_path, "nvm/test_flush.py", "--path=direct", "--target=qemu", *WORKERS)

    assert "DRIFT QEMU differs from the lock's: qemu-system-x86 9" in run.output


@pytest.mark.parametrize(
    ("worker", "complaint"),
    [
        ("ssh=one//python=/absent", "python= names a Python there"),
        ("ssh=stranger@one//python=/opt/bin/python", "ssh could not log in"),
        (f"ssh=one//python={sys.executable} -S", "No module named 'nvmelab'. Install"),
    ],
)
def test_a_worker_that_cannot_start_is_named_with_the_cause(spread, tmp_path, worker, complaint):
    run = spread(tmp_path, *TESTS, WORKERS[1], f"--worker={worker}")

    assert (run.status, run.report.exists()) == (2, False)
    assert f"could not be started: {worker}: " in run.output
    assert complaint in run.output, run.output


def test_a_worker_whose_container_ends_leaves_an_incomplete_report(spread, tmp_path):
    """It comes last, since it uses up a container."""
    with ThreadPoolExecutor() as pool:
        running = pool.submit(spread, tmp_path, "nvm", "admin", "--path=direct", *WORKERS)
        while not (running.done() or (tmp_path / "reports/latest/results.json").exists()):
            time.sleep(0.05)
        docker("rm", "--force", spread.servers.pop())
    run = running.result()

    assert run.status == 2, run.output
    assert "worker gw1 on two was lost" in run.results["run"]["stopped"]
