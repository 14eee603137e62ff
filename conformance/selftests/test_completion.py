"""Tab completes nvmelab's command lines in a real, interactive shell."""

import contextlib
import os
import pty
import shlex
import shutil
import subprocess
import sys

import pytest
from running import NVMELAB

SET_UP = {
    "bash": (["--norc", "-i"], 'eval "$(nvmelab completion bash)"'),
    "zsh": (["-f", "-i"], 'autoload compinit; compinit -D -u; eval "$(nvmelab completion zsh)"'),
    "fish": (["--no-config", "-i"], "nvmelab completion fish | source"),
}
LINES = {
    "nvmelab bas\tup\t": "baseline update",
    "nvmelab run --dry\t--path direct,ur\tzn\t": "run --dry-run --path direct,uring zns",
    "nvmelab serve datac\t--doorb\tm\t": "serve datacenter --doorbells mapped",
    "nvmelab preload --profile mi\t--profile ow\t": "preload --profile mixed --profile own.toml",
    "nvmelab profiles --set controller.pcie.pi\tt\t": "profiles --set controller.pcie.pin=true",
    "nvmelab perf --set=namespace.12.ki\tz\t": "perf --set=namespace.12.kind=zoned",
    "nvmelab ctl fau\ta\tx corr\tgu\t": "ctl fault add x corrupt=guard",
}


@contextlib.contextmanager
def typing_into(shell, folder):
    """The shell's `nvmelab` completes as the real one does, but then only notes its arguments."""
    (folder / "nvmelab").write_text(
        "#!/bin/sh\n"
        f'[ -z "$_ARGCOMPLETE" ] && [ "$1" != completion ] || exec {shlex.join(NVMELAB)} "$@"\n'
        'echo "$*" >ran\n'
    )
    (folder / "nvmelab").chmod(0o755)
    (folder / "own.toml").touch()
    options, set_up = SET_UP[shell]
    variables = {"PATH": f"{folder}:{os.environ['PATH']}", "HOME": str(folder), "TERM": "dumb"}
    keyboard, terminal = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    argv = ["setsid", "--ctty", shell, *options]
    process = subprocess.Popen(argv, cwd=folder, env=os.environ | variables, **streams)
    os.close(terminal)

    def enter(line):
        os.write(keyboard, f"{line}\nprintf 'line %s\\n' ended\n".encode())
        screen = b""
        while b"line ended" not in screen:
            screen += os.read(keyboard, 4096)

    try:
        enter(set_up)
        yield enter
    finally:
        process.kill()
        process.wait()
        os.close(keyboard)


@pytest.mark.timeout(120)
@pytest.mark.parametrize("shell", SET_UP)
def test_tab_completes_commands_options_profiles_and_keys(shell, tmp_path):
    if shell != "bash" and not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    completed = {}

    with typing_into(shell, tmp_path) as enter:
        for typed in LINES:
            enter(typed)
            completed[typed] = (tmp_path / "ran").read_text().strip()

    assert completed == LINES


def test_the_emulators_commands_start_without_loading_completion():
    argv = [sys.executable, "-X", "importtime", "-m", "nvmelab", "profiles"]

    done = subprocess.run(argv, capture_output=True, text=True, check=True)

    assert "nvmelab.cli" in done.stderr
    assert [name for name in ("argcomplete", "argparse") if name in done.stderr] == []


def test_a_command_whose_reader_has_left_ends_quietly():
    reader, writer = os.pipe()
    os.close(reader)

    done = subprocess.run([*NVMELAB, "completion", "bash"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)

    assert (done.returncode, done.stderr) == (141, b"")
