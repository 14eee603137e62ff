"""Builds the image and runs docker compose for real: `./run-tests -e compose`.

COMPOSE names the tool, and NVMELAB_BASE the base image. Without that, one is made from Debian's
archive, so no registry is needed.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

import pytest
from containers import base_image, output, succeeds

DOCKER = Path(__file__).parents[2] / "docker"
DEFECT = {"defect": "append-returns-zero", "select": "zns/test_append.py", "path": "direct"}
QUICK = {"select": "test_flush", "path": "direct"}

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return base_image(tmp_path_factory.mktemp("base"))


class Project:
    """A user's directory, and compose run on it."""

    def __init__(self, directory, base):
        self.directory, self.report = directory, directory / "reports/compose"
        usual = "docker compose" if succeeds("docker", "compose", "version") else "docker-compose"
        self._tool = shlex.split(os.environ.get("COMPOSE", usual))
        self._tool += ["--project-name", "nvmelab-test", "--file", DOCKER / "compose.yaml"]
        self._settings = {"base": base, "project": directory}

    def compose(self, *arguments, **settings):
        named = {f"NVMELAB_{k.upper()}": str(v) for k, v in (self._settings | settings).items()}
        done = subprocess.run(
            [*self._tool, *arguments],
            env=os.environ | named,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        print(done.stdout)
        return done

    def up(self, *files, **settings):
        """The manual's one command."""
        return self.compose(*files, "up", "--build", "--exit-code-from", "bench", **settings)

    def inspect(self, service):
        container = self.compose("ps", "--all", "--quiet", service).stdout.split()[-1]
        return json.loads(output("docker", "inspect", container))[0]

    @property
    def results(self):
        return json.loads((self.report / "results.json").read_text())

    def passed(self):
        """The folders and paths on which a test passed."""
        tests = self.results["tests"]
        return {(t["id"].partition("/")[0], t["path"]) for t in tests if t["outcome"] == "passed"}


@pytest.fixture(scope="module")
def _volumes(tmp_path_factory, base):
    """The tests share the bench's cache, which is fetched anew each time that they are run."""
    project = Project(tmp_path_factory.mktemp("unused"), base)
    project.compose("down", "--volumes")
    yield
    project.compose("down", "--volumes")


@pytest.fixture
def project(tmp_path, base, _volumes):
    """Nobody but its owner, who is not root, can enter reports/."""
    tmp_path.chmod(0o755)
    (tmp_path / "reports").mkdir(mode=0o700)
    if os.getuid() == 0:
        os.chown(tmp_path / "reports", 4321, 8765)
    return Project(tmp_path, base)


def owner(path):
    return path.stat().st_uid, path.stat().st_gid


def test_one_command_gives_each_area_its_drive_directly_and_through_a_guest(project):
    others = "zns/test_append.py kv/test_delete.py kernel/multipath/test_heads.py"

    done = project.up(select=f"test_flush power {others}")

    assert done.returncode == 0
    assert project.passed() >= {("nvm", path) for path in ("direct", "ioctl", "uring", "block")}
    assert project.passed() >= {(a, p) for a in ("zns", "kv") for p in ("direct", "ioctl", "uring")}
    assert project.passed() >= {("power", "direct"), ("kernel", "kernel")}
    assert "serving kv" in project.compose("logs", "emulator").stdout
    files = [project.report / name for name in ("index.html", "junit.xml", "results.json")]
    assert set(map(owner, [project.report, *files])) == {owner(project.report.parent)}
    assert project.inspect("emulator")["State"]["ExitCode"] == 0


def test_a_seeded_defect_fails_until_a_baseline_knows_it(project):
    assert project.up(**DEFECT).returncode == 1
    assert project.results["verdict"] == "failed"
    assert "test_append" in (project.report / "index.html").read_text()

    baseline = project.directory / "known failures.toml"
    update = ["baseline", "update", baseline, project.report, "--reason=seeded"]
    output(sys.executable, "-m", "nvmelab", *update)
    assert project.up(baseline=baseline.name, **DEFECT).returncode == 0


def test_a_profile_and_its_settings_choose_the_drive(project):
    profile = output(sys.executable, "-m", "nvmelab", "profiles", "nvm", "--set=controller.model=M")
    (project.directory / "my drive.toml").write_text(profile)

    chosen = {"profile": "my drive.toml", "set": "controller.serial=S", "path": "direct"}

    assert project.up(select="test_flush power test_sanitize", **chosen).returncode == 0
    assert [project.results["device"][key] for key in ("model", "serial")] == ["M", "S"]
    assert project.passed() >= {(area, "direct") for area in ("nvm", "power", "admin")}
    assert [t["id"] for t in project.results["tests"] if t.get("skip") == "no permit"] == []


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"profile": "no-such-profile"}, "no-such-profile"),
        ({"profile": "zns", "defect": "append-returns-zero"}, "brings its own profile"),
        ({"select": "identfy"}, "did you mean identify"),
    ],
)
def test_bad_input_is_explained_and_keeps_the_last_report(project, settings, message):
    project.report.mkdir()
    os.chown(project.report, *owner(project.report.parent))
    (project.report / "results.json").write_text('"last"')

    done = project.up(**settings)

    assert done.returncode != 0
    assert message in done.stdout + project.compose("logs", **settings).stdout
    assert project.results == "last"


@pytest.mark.parametrize("profile", ["", "nvm"])
def test_nothing_is_privileged_and_a_stop_reports_the_results_so_far(project, profile):
    started = project.compose("up", "--build", "--detach", profile=profile, path="direct")
    assert started.returncode == 0
    emulator, bench = project.inspect("emulator"), project.inspect("bench")
    while not succeeds(
        "docker", "exec", bench["Id"], "test", "-e", "/tmp/reports/compose/junit.xml"
    ):
        assert project.inspect("bench")["State"]["Running"]
        time.sleep(0.5)

    for container in (emulator, bench):
        assert not container["HostConfig"]["Privileged"]
        # The first process is the only one that could have started as root.
        status = Path(f"/proc/{container['State']['Pid']}/status").read_text()
        assert re.search(r"^Uid:(\t10001){4}$", status, re.M)
        assert re.search(r"^CapPrm:\t0+$", status, re.M)
        assert re.search(r"^NoNewPrivs:\t1$", status, re.M)
    project.compose("stop")

    # Docker's kill, after ten seconds, would make either 137.
    assert project.inspect("emulator")["State"]["ExitCode"] == 0
    assert project.inspect("bench")["State"]["ExitCode"] == 143
    assert project.results["verdict"] == "incomplete"


def test_the_sockets_of_a_killed_emulator_do_not_trouble_the_next(project):
    assert project.compose("up", "--build", "-d", "emulator", profile="multipath").returncode == 0
    second = ["docker", "exec", project.inspect("emulator")["Id"], "test", "-S"]
    while not succeeds(*second, "/run/nvmelab/cntrl.1"):
        time.sleep(0.5)
    project.compose("kill", "emulator")

    assert project.up(**QUICK).returncode == 0
    # The launcher's socket outlives it, and must not make the bench ignore the chosen drive.
    assert project.up(set="controller.serial=S", **QUICK).returncode == 0
    assert project.results["device"]["serial"] == "S"


def test_the_whole_suite(project):
    assert project.up().returncode == 0
    assert {path for _, path in project.passed()} == {"direct", "ioctl", "uring", "block", "kernel"}
