"""An installed nvmelab does the main job with no checkout in reach."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from installing import CHECKOUT, install
from running import finish

pytestmark = [pytest.mark.package, pytest.mark.timeout(900)]


def wheel(scratch):
    """Built from a source archive, so that both are shown to be complete."""
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", scratch, CHECKOUT]
    subprocess.run(build, check=True)
    return str(next(scratch.glob("*.whl")))


def git_url(scratch):
    return f"git+{CHECKOUT.as_uri()}"


@pytest.fixture(scope="module")
def cargo_target(tmp_path_factory):
    """A build directory with the dependencies that the checkout has compiled, and none of ours."""
    target = tmp_path_factory.mktemp("target")
    if (built := CHECKOUT / "emulator/target/release").exists():
        shutil.copytree(built, target / "release", ignore=shutil.ignore_patterns("*nvmelab*"))
    yield target
    shutil.rmtree(target)


@pytest.fixture(scope="module")
def unoptimised(tmp_path_factory):
    """A compiler for our own crates. Optimising them takes minutes, and tests no packaging."""
    script = tmp_path_factory.mktemp("bin") / "rustc"
    script.write_text('#!/bin/sh\nexec "$@" -C opt-level=0\n')
    script.chmod(0o755)
    return script


@pytest.mark.parametrize("source", [wheel, pytest.param(git_url, marks=pytest.mark.slow)])
def test_an_installed_package_runs_all_four_paths(
    source, tmp_path, cargo_target, unoptimised, monkeypatch
):
    monkeypatch.setenv("CARGO_TARGET_DIR", str(cargo_target))
    monkeypatch.setenv("RUSTC_WORKSPACE_WRAPPER", str(unoptimised))
    monkeypatch.delenv("NVMELAB_EMULATOR", raising=False)
    monkeypatch.delenv("NVMELAB_PRELOAD_LIBRARY", raising=False)
    programs, elsewhere = tmp_path / "venv/bin", tmp_path / "elsewhere"
    install(programs.parent, source(tmp_path / "dist"), "--no-compile")
    shutil.rmtree(tmp_path / "dist", ignore_errors=True)
    elsewhere.mkdir()

    done = finish([programs / "nvmelab", "run", "test_flush", "test_probe"], elsewhere)

    assert done.status == 0, done.output
    passed = {test["path"] for test in done.results["tests"] if test["outcome"] == "passed"}
    assert passed >= {"direct", "ioctl", "uring", "block"}
    assert "<html" in (done.report / "index.html").read_text()
    assert (done.report / "junit.xml").exists()
    preloaded = finish([programs / "nvmelab", "preload", "test", "-b", "/dev/nvme0n1"], elsewhere)
    assert preloaded.status == 0, preloaded.output
    headers = finish([programs / "nvmelab", "program", "include"], elsewhere).output.strip()
    assert {file.name for file in Path(headers).iterdir()} >= {"nvmelab.h", "filter.c"}
    assert Path(headers).is_relative_to(tmp_path.resolve())
    defect = finish([programs / "nvmelab", "defects", "append-returns-zero"], elsewhere)
    assert defect.status == 0, defect.output
