"""Which libvfio-user the emulator is linked with."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from installing import CHECKOUT
from running import nvmelab_run

from nvmelab.bench.process import run_tool

VFIO = CHECKOUT / "emulator/vfio"
RECENT = "LIBVFIO_USER_MAX_DMA_REGIONS"
OLD = "older than March 2026"
# Only the build sees the prefix at /usr/local/include and /usr/local/lib.
AS_INSTALLED = (
    'for d in include lib; do mount --bind "$0/$d" /usr/local/$d || exit; done; exec "$@"'
)

pytestmark = [pytest.mark.package, pytest.mark.slow, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    """A build directory that starts with what the checkout has compiled."""
    target = tmp_path_factory.mktemp("target")
    built = Path(os.environ.get("CARGO_TARGET_DIR", CHECKOUT / "emulator/target"), "debug")
    if built.exists():
        shutil.copytree(built, target / "debug", ignore=shutil.ignore_patterns("incremental"))
    yield target
    shutil.rmtree(target)


def build(target, prefix=None, installed=None, package="nvmelab-server"):
    argv = ["cargo", "build", "--locked", f"--target-dir={target}", f"--package={package}"]
    if installed:
        argv = ["unshare", "--map-root-user", "--mount", "sh", "-c", AS_INSTALLED, installed, *argv]
    env = os.environ | {"LIBVFIO_USER_PREFIX": str(prefix or "")}
    options = {"capture_output": True, "text": True, "check": False}
    return subprocess.run(argv, cwd=VFIO.parent, env=env, **options)


@pytest.fixture(scope="module")
def recent(target, tmp_path_factory):
    """A prefix with shared libraries, of which one needs the other and has no search path."""
    assert (done := build(target, "none", package="nvmelab-vfio")).returncode == 0, done.stderr
    sources = Path(os.fsdecode(run_tool(["bash", VFIO / "fetch-sources.sh"])).rstrip("\n"))
    prefix = tmp_path_factory.mktemp("my prefix")
    shutil.copytree(sources / "libvfio-user/include", prefix / "include/vfio-user")
    (lib := prefix / "lib").mkdir()
    for name, needs in {"json-c": [], "vfio-user": [f"-L{lib}", "-lprefixed-json-c"]}.items():
        archive = max(target.glob(f"debug/build/*/out/lib{name}.a"), key=os.path.getmtime)
        whole = ["-Wl,--whole-archive", archive, "-Wl,--no-whole-archive"]
        library = lib / f"lib{name.replace('json', 'prefixed-json')}.so"
        run_tool(["gcc", "-shared", *whole, *needs, "-o", library])
    return prefix


@pytest.fixture
def old(recent, tmp_path):
    """Only its header is old, so a program that is built with it must not be run."""
    prefix = shutil.copytree(recent, tmp_path / "old")
    header = prefix / "include/vfio-user/libvfio-user.h"
    header.write_text(
        header.read_text().replace(RECENT, "ABSENT").replace("size_t max_regions,", "")
    )
    return prefix


def libraries(target):
    return run_tool(["ldd", target / "debug/nvmelab-emulator"]).decode()


def test_a_named_prefix_gives_a_program_that_serves(target, recent, tmp_path):
    done = build(target, recent)

    assert (done.returncode, OLD in done.stderr) == (0, False), done.stderr
    assert f"{recent}/lib/libvfio-user.so" in libraries(target)
    env = os.environ | {"NVMELAB_EMULATOR": str(target / "debug/nvmelab-emulator")}
    assert nvmelab_run(tmp_path, "test_flush", "--path=direct", env=env).status == 0


def test_an_old_library_that_is_installed_is_reported_and_not_used(target, old):
    done = build(target, installed=old)

    assert (done.returncode, OLD in done.stderr) == (0, True), done.stderr
    assert "libvfio-user" not in libraries(target)


def test_an_old_library_that_is_named_is_reported_and_used(target, old):
    done = build(target, old)

    assert (done.returncode, OLD in done.stderr) == (0, True), done.stderr
    assert f"{old}/lib/libvfio-user.so" in libraries(target)


def test_a_prefix_without_the_library_is_explained(target, tmp_path):
    done = build(target, tmp_path)

    assert done.returncode != 0
    assert "check LIBVFIO_USER_PREFIX" in done.stderr
