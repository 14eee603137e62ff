"""The pinned versions of Python's packages and of the tools from conda-forge."""

import io
import json
import subprocess
import sys
import tarfile
import tomllib
from hashlib import sha256

import pytest
from installing import CHECKOUT, CONSTRAINTS
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
INSTALL = """
import pathlib, os, sys
import rattler, toolchain
here = pathlib.Path.cwd()
toolchain.LOCK, toolchain.HOME = here / "lock", here / "my tools"
toolchain.CHANNEL = rattler.Channel(here.as_uri())
os._exit(toolchain.main())
"""


def test_every_requirement_has_a_pin_that_fits():
    lines = CONSTRAINTS.read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    lists = [
        PROJECT["build-system"]["requires"],
        PROJECT["project"]["dependencies"],
        *PROJECT["project"]["optional-dependencies"].values(),
        *PROJECT["dependency-groups"].values(),
    ]
    wanted = [Requirement(text) for each in lists for text in each if isinstance(text, str)]

    def fits(requirement):
        pin = pins.get(canonicalize_name(requirement.name))
        return pin and pin in requirement.specifier

    assert [str(each) for each in wanted if not fits(each)] == [], "run tools/lock"


def test_the_group_that_builds_a_checkout_is_the_build_system():
    assert PROJECT["dependency-groups"]["backend"] == PROJECT["build-system"]["requires"]


def test_the_pinned_rust_is_the_oldest_that_is_supported():
    workspace = tomllib.loads((CHECKOUT / "emulator/Cargo.toml").read_text())["workspace"]
    package = f"/rust-{workspace['package']['rust-version']}."

    assert package in (CHECKOUT / "tools/toolchain.lock").read_text()


@pytest.mark.parametrize("is_changed", [False, True])
def test_a_tool_is_installed_only_with_its_pinned_checksum(tmp_path, is_changed):
    index = {"name": "actionlint", "version": "1", "build": "0", "build_number": 0}
    files = {
        "bin/actionlint": '#!/bin/sh\necho "linted $1"\n',
        "info/index.json": json.dumps(index),
        "info/files": "bin/actionlint\n",
    }
    (package := tmp_path / "linux-64/actionlint-1-0.tar.bz2").parent.mkdir()
    with tarfile.open(package, "w:bz2") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(text), 0o755
            archive.addfile(member, io.BytesIO(text.encode()))
    digest = sha256(b"" if is_changed else package.read_bytes()).hexdigest()
    (tmp_path / "lock").write_text(f"actionlint linux-64/{package.name} {digest}\n")

    done = subprocess.run(
        [sys.executable, "-c", INSTALL, "actionlint"],
        cwd=tmp_path,
        env={"PYTHONPATH": CHECKOUT / "tools", "HOME": tmp_path},
        capture_output=True,
        text=True,
        check=False,
    )

    if is_changed:
        assert (done.returncode, done.stdout) == (1, "")
        assert digest in done.stderr
    else:
        command = [f"{done.stdout.strip()}/actionlint", "a b"]
        assert subprocess.check_output(command, text=True) == "linted a b\n", done.stderr
