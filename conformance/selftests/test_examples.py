"""The manual's examples do what they say.

In a page's "Examples" section, a first block of `nvmelab shell ...` starts a guest for the other
blocks. Every command must succeed, and what follows "# prints" must be in the output since the
previous such line. The machine files in `examples` are only loaded, since their commands need
other projects' sources.
"""

import re
import shlex
import subprocess
from pathlib import Path

import pytest
from running import NVMELAB

from nvmelab import native
from nvmelab.machine.description import Machine
from nvmelab.machine.drives import USUAL_PROFILE

ROOT = Path(__file__).parents[2]
PROMISE = re.compile(r"# prints (.+)")
MARK = "--- next line ---"
MACHINES = sorted(ROOT.glob("examples/*/machine.toml"))


def examples(page):
    section = re.search(r"^## Examples\n(.*?)(?=^## |\Z)", page.read_text(), re.M | re.S)
    return re.findall(r"^```sh\n(.*?)^```", section[1], re.M | re.S) if section else []


PAGES = [
    page
    for page in sorted(ROOT.glob("docs/**/*.md"))
    if "".join(examples(page)).startswith("nvmelab shell")
]


def test_the_command_sets_have_examples():
    assert {page.stem for page in PAGES} >= {"kv", "zns"}


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_examples_run_and_print_what_they_promise(page):
    start, *blocks = examples(page)
    script = "".join(blocks)
    marked = PROMISE.sub(f"; echo '{MARK}'", script)
    argv = [*NVMELAB, *shlex.split(start)[1:], "--", "bash", "-eo", "pipefail", "-c"]

    done = subprocess.run(
        [*argv, f"exec 2>&1\n{marked}"], cwd=ROOT, stdin=subprocess.DEVNULL, capture_output=True
    )

    output = (done.stdout + done.stderr).decode(errors="replace")
    assert done.returncode == 0, output
    for promised, printed in zip(PROMISE.findall(script), output.split(MARK)[:-1], strict=True):
        assert promised in printed


def test_the_machine_files_are_found():
    assert "blktests" in {file.parent.name for file in MACHINES}


@pytest.mark.parametrize("file", MACHINES, ids=lambda file: file.parent.name)
def test_a_machine_file_loads_and_the_emulator_accepts_its_drives(file):
    machine = Machine.load(file)

    for drive in machine.drives:
        if drive.target != "emulator" or drive.socket:
            continue
        settings = [f"--set={setting}" for setting in drive.settings]
        argv = [native.executable(), "profiles", drive.profile or USUAL_PROFILE, *settings]
        done = subprocess.run(argv, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
