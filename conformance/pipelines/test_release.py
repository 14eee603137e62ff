"""Runs the scripts of the release workflow. Programs that would publish only record their calls."""

import hashlib
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

CHECKOUT = Path(__file__).parents[2]
JOBS = yaml.safe_load((CHECKOUT / ".github/workflows/release.yml").read_text())["jobs"]
STEPS = {step.get("name"): step for job in JOBS.values() for step in job["steps"]}
VERSION = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["version"]
WHEEL = "nvmelab-1.2.3-cp311-abi3-manylinux_2_28_x86_64.whl"


def run(title, directory, **variables):
    env = os.environ | {"PATH": f"{directory}:{Path(sys.executable).parent}:{os.defpath}"}
    bash = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", STEPS[title]["run"]]
    return subprocess.run(bash, cwd=directory, env=env | variables, check=False).returncode


@pytest.fixture
def publish(tmp_path):
    def publish(failing=""):
        for name in ("docker", "gh"):
            script = f'#!/bin/sh\necho "{name} $*" >>calls\n[ "$1" != "{failing}" ]\n'
            (tmp_path / name).write_text(script)
            (tmp_path / name).chmod(0o755)
        (tmp_path / "wheel").mkdir()
        (tmp_path / "wheel" / WHEEL).write_bytes(b"wheel")
        facts = {"GITHUB_REPOSITORY": "Owner/NVMeLab", "GITHUB_REF_NAME": "v1.2.3"}
        status = run("Publish", tmp_path, **facts, GITHUB_ACTOR="actor", GH_TOKEN="secret")
        return status, (tmp_path / "calls").read_text().splitlines()

    return publish


def test_no_script_has_an_expression_in_it():
    assert [name for name, step in STEPS.items() if "${{" in step.get("run", "")] == []


def test_only_a_job_without_the_code_may_write_and_it_waits_for_the_others():
    assert [name for name, job in JOBS.items() if "permissions" in job] == ["publish"]
    assert set(JOBS["publish"]["needs"]) == set(JOBS) - {"publish"}
    assert not any("checkout" in step.get("uses", "") for step in JOBS["publish"]["steps"])


@pytest.mark.parametrize(("tag", "status"), [(f"v{VERSION}", 0), (f"v{VERSION}1", 2), ("v*", 2)])
def test_the_tag_has_to_be_the_version(tag, status):
    assert run("Check the tag", CHECKOUT, GITHUB_REF_NAME=tag) == status


def test_it_publishes_the_image_and_the_wheel_with_its_checksum(publish, tmp_path):
    status, calls = publish()

    assert status == 0
    assert "docker push ghcr.io/owner/nvmelab:1.2.3" in calls, "a registry refuses capitals"
    assert calls[-1].startswith(f"gh release create v1.2.3 wheel/{WHEEL} SHA256SUMS ")
    assert "secret" not in "".join(calls)
    digest = hashlib.sha256(b"wheel").hexdigest()
    assert (tmp_path / "SHA256SUMS").read_text() == f"{digest}  {WHEEL}\n"


def test_there_is_no_release_without_its_image(publish):
    status, calls = publish(failing="push")

    assert status != 0
    assert not any(call.startswith("gh ") for call in calls)
