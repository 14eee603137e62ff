"""Runs `nvmelab run`, or pytest with the plugin, as a user would."""

import argparse
import json
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

NVMELAB = [sys.executable, "-m", "nvmelab"]
PYTEST = [sys.executable, "-m", "pytest", "-p", "nvmelab.plugin", "-p", "no:cacheprovider"]
PREAMBLE = """
import os, signal
import pytest
from nvmelab.command import Command
from nvmelab.device import Controller
from nvmelab.errors import Unsupported
from nvmelab.needs import *
"""


@dataclass
class Finished:
    status: int
    output: str
    report: Path

    @property
    def results(self):
        return json.loads((self.report / "results.json").read_text())

    @property
    def by_name(self):
        """The results of a run on one path, by function name."""
        return {test["id"].partition("::")[2]: test for test in self.results["tests"]}

    @property
    def outcomes(self):
        return {name: test["outcome"] for name, test in self.by_name.items()}


def finish(argv, directory, env=None):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(argv, cwd=directory, env=env, text=True, check=False, **streams)
    return Finished(done.returncode, done.stdout, directory / "reports/latest")


def call(command, *arguments):
    """Run a module of `nvmelab.commands` in this process, which is far quicker."""
    command.configure(parser := argparse.ArgumentParser())
    return command.main(parser.parse_args(list(map(str, arguments))))


def nvmelab_run(directory, *arguments, env=None):
    return finish([*NVMELAB, "run", *arguments], directory, env)


def write_tests(directory, source):
    (directory / "test_sample.py").write_text(PREAMBLE + textwrap.dedent(source))


def run_tests(directory, source, *arguments):
    write_tests(directory, source)
    return finish([*PYTEST, *arguments], directory)
