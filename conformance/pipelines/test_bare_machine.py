"""The README's commands, as a plain user of a Debian with only Python: `./run-tests -e bare`."""

import subprocess
from pathlib import Path

import pytest
from containers import base_image, output

CHECKOUT = Path(__file__).parents[2]
IMAGE = "nvmelab-test-bare"
DOCKERFILE = """
FROM {base}
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates git python3 \\
    && rm -rf /var/lib/apt/lists/* && useradd --create-home user
USER user
WORKDIR /home/user
"""
# Docker's own filter of system calls refuses io_uring and user namespaces.
OPTIONS = ["--init", "--security-opt=seccomp=unconfined", "--security-opt=apparmor=unconfined"]

pytestmark = [pytest.mark.slow, pytest.mark.timeout(7200)]


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    """Runs a script in the home directory, which has the working tree in `my nvmelab`."""
    recipe = DOCKERFILE.format(base=base_image(tmp_path_factory.mktemp("base")))
    subprocess.run(["docker", "build", "--tag", IMAGE, "-"], input=recipe, text=True, check=True)
    argv = ["docker", "run", "--detach", *OPTIONS, "--device=/dev/fuse", IMAGE, "sleep", "infinity"]
    container = output(*argv).strip()

    def run(script, stdin=b""):
        argv = ["docker", "exec", "--interactive", container, "sh", "-ec", script]
        return subprocess.run(argv, input=stdin, check=False).returncode

    try:
        tree = output("git", "-C", CHECKOUT, "stash", "create").strip() or "HEAD"
        archive = ["git", "-C", CHECKOUT, "archive", "--prefix=my nvmelab/", tree]
        assert run("tar --extract", subprocess.check_output(archive)) == 0
        assert run("command -v cargo || command -v gcc || python3 -c 'import ensurepip'") != 0
        yield run
    finally:
        output("docker", "rm", "--force", container)


def test_the_first_run_sets_up_all_that_it_needs_inside_the_checkout(machine):
    assert machine("cd my*; ./nvmelab run test_flush test_probe") == 0

    assert machine("test -s my*/reports/latest/index.html") == 0
    assert machine("cd my*; ./nvmelab preload test -b /dev/nvme0n1") == 0
    others = "ls -A | grep -vx -e .bash_logout -e .bashrc -e .profile -e .cache -e 'my nvmelab'"
    assert machine(others) == 1


def test_the_tests_set_up_their_own_tools(machine):
    tools = "tools/actionlint && cargo clippy --version && python -c 'import playwright, nvmelab'"

    assert machine(f'cd my*; ./run-tests exec -e lint -- sh -c "{tools}"') == 0
    assert machine("cd my*; ./run-tests exec -e lint -- false") != 0


def test_the_whole_of_both_commands(machine):
    assert machine("cd my*; ./nvmelab run") == 0
    assert machine("cd my*; ./run-tests") == 0
