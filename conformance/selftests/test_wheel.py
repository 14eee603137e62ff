"""The wheel of `tools/wheel`. NVMELAB_WHEEL names one that has been built already."""

import os
import shlex
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from installing import CHECKOUT, install
from running import finish

CHOICES = ("NVMELAB_EMULATOR", "NVMELAB_PRELOAD_LIBRARY", "NVMELAB_AGENT", "PYTHONPATH")
MOST_BYTES = 120 * 10**6
# glibc 2.28 lacks these. Of them, a program finds only closefrom in the preloaded library.
LATER_FUNCTIONS = """
#ifndef __ASSEMBLER__
__attribute__((weak)) void closefrom(int);
__attribute__((weak)) int _Fork(void), pthread_attr_setsigmask_np(void *, const void *);
#endif
"""
NEED_THEM = (
    "block_every_signal or outlasts_children or without_fork_handlers"
    " or (linux_s_own and closing_every)"
)

pytestmark = [pytest.mark.package, pytest.mark.slow, pytest.mark.timeout(1800)]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    if given := os.environ.get("NVMELAB_WHEEL"):
        return Path(given)
    directory = tmp_path_factory.mktemp("my wheel")
    subprocess.run([CHECKOUT / "tools/wheel", directory], check=True)
    (wheel,) = directory.iterdir()
    return wheel


@pytest.fixture(scope="module")
def venv(wheel, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PYTHONPATH", raising=False)
        install(venv := tmp_path_factory.mktemp("venv"), wheel)
    return venv


@pytest.fixture
def nvmelab(venv, tmp_path):
    """Runs the installed command where each compiler fails."""
    for name in ("cc", "gcc", "cargo", "rustc"):
        (tmp_path / name).symlink_to("/bin/false")
    env = {name: value for name, value in os.environ.items() if name not in CHOICES}
    env["PATH"] = f"{tmp_path}:{os.defpath}"
    return lambda *words: finish([venv / "bin/nvmelab", *words], tmp_path, env)


def test_it_is_for_an_old_glibc_and_names_no_directory_of_the_build(wheel):
    assert wheel.name.endswith("-cp311-abi3-manylinux_2_28_x86_64.whl")
    with zipfile.ZipFile(wheel) as archive:
        contents = {name: archive.read(name) for name in archive.namelist()}
    programs = {name: data for name, data in contents.items() if data.startswith(b"\x7fELF")}

    assert sorted(Path(name).name for name in programs) == [
        *("_preload.abi3.so", "liburing.so.2", "nvmelab-agent", "nvmelab-agent"),
        *("nvmelab-emulator", "pread_by_ioctl.so"),
    ]
    assert [name for name, data in programs.items() if bytes(CHECKOUT) in data] == []


def test_it_has_the_licences_of_what_is_linked_in(venv):
    (file,) = venv.glob("lib/*/site-packages/nvmelab-*/licenses/LICENSE-THIRD-PARTY")
    text = file.read_text()

    names = ["libvfio-user, in", "json-c, in", "liburing, in", "crate fuser ", "crate rustix "]
    terms = ["Nutanix", "Eric Haszlakiewicz", "Jens Axboe", "GNU LESSER GENERAL PUBLIC LICENSE"]
    assert [words for words in names + terms if words not in text] == []


def test_the_environment_is_small(venv):
    assert sum(file.lstat().st_blocks * 512 for file in venv.rglob("*")) < MOST_BYTES


def test_every_path_runs_without_a_compiler(nvmelab):
    done = nvmelab("run", "test_flush", "test_probe")

    assert done.status == 0, done.output
    passed = {test["path"] for test in done.results["tests"] if test["outcome"] == "passed"}
    assert passed >= {"direct", "ioctl", "uring", "block"}
    assert nvmelab("doctor").status == 0


def test_the_preloaded_agent_runs_without_a_compiler(nvmelab):
    done = nvmelab("run", "test_flush", "--target=preload")

    assert done.status == 0, done.output
    assert {test["path"] for test in done.results["tests"] if test["outcome"] == "passed"} >= {
        "uring"
    }


def test_a_plot_names_the_extra(nvmelab):
    done = nvmelab("experiment", "fdp-waf")

    assert (done.status, "nvmelab[plots]" in done.output) == (2, True)


def on_glibc(tools, directory):
    """Makes a `gcc` whose programs run on its sysroot's glibc, and returns that glibc's loader."""
    install = [sys.executable, CHECKOUT / "tools/toolchain.py", tools]
    commands = Path(subprocess.check_output(install, text=True).strip())
    libc = commands.parent / "x86_64-conda-linux-gnu/sysroot/lib64"
    (header := directory / "later.h").write_text(LATER_FUNCTIONS if tools == "manylinux" else "")
    options = [
        f"-Wl,--dynamic-linker={libc}/ld-linux-x86-64.so.2",
        f"-Wl,--disable-new-dtags,-rpath,{libc}:{commands.parent}/lib",
        # Coming first, libpthread is loaded furthest from libc, where its calls may be trapped.
        *("-Wl,--no-as-needed", "-lpthread", "-ldl", "-lrt", "-Wl,--as-needed"),
    ]
    gcc = shlex.join([f"{commands}/gcc", f"-include{header}"])
    (script := directory / "gcc").write_text(
        '#!/bin/sh\ncase " $* " in *" -static "* | *" -shared "*)\n'
        f'exec {gcc} "$@" -lpthread ;; esac\n'
        f'exec {gcc} {shlex.join(options)} "$@"\n'
    )
    script.chmod(0o755)
    return [libc / "ld-linux-x86-64.so.2", "--library-path", f"{libc}:{commands.parent}/lib"]


def test_the_emulator_runs_on_the_oldest_glibc(venv, tmp_path):
    loader = on_glibc("manylinux", tmp_path)
    argv = shlex.join(map(str, [*loader, venv / "bin/nvmelab-emulator"]))
    (emulator := tmp_path / "emulator").write_text(f'#!/bin/sh\nexec {argv} "$@"\n')
    emulator.chmod(0o755)

    argv = [venv / "bin/nvmelab", "run", "nvm/test_read_write.py", "--path=direct"]
    done = finish(argv, tmp_path, os.environ | {"NVMELAB_EMULATOR": str(emulator)})

    assert (done.status, done.results["verdict"]) == (0, "passed"), done.output


@pytest.mark.parametrize("tools", ["manylinux", "gcc", None], ids=["2.28", "2.34", "host"])
def test_the_preloaded_library_passes_its_tests_on_each_glibc(tools, venv, tmp_path):
    if tools:
        on_glibc(tools, tmp_path)
    (library,) = venv.glob("lib/*/site-packages/nvmelab/_preload*.so")
    env = os.environ | {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "NVMELAB_CACHE": str(tmp_path / "cache"),
        "NVMELAB_EMULATOR": str(venv / "bin/nvmelab-emulator"),
        "NVMELAB_PRELOAD_LIBRARY": str(library),
    }
    files = [Path(__file__).with_name(f"test_preload_{n}.py") for n in ("calls", "nodes", "traps")]
    options = ["--maxfail=5", "-m", "not slow"]
    options += ["-k", f"not ({NEED_THEM})"] if tools == "manylinux" else []

    done = finish([sys.executable, "-m", "pytest", *files, *options], tmp_path, env)

    assert done.status == 0, done.output
