"""`tools/spdk-target`, with a program that only listens in place of SPDK's."""

import socket
import subprocess
import sys
from pathlib import Path

from nvmelab.bench.process import RunDirectory

TOOL = Path(__file__).parents[2] / "tools/spdk-target"
LISTENER = """
import signal, socket, os
server = socket.socket(socket.AF_UNIX)
server.bind("new")
server.listen()
os.rename("new", "cntrl")
client, _ = server.accept()
client.send(b"!")
signal.pause()
"""


def program(directory, source):
    (file := directory / "nvmf_tgt").write_text(f"#!{sys.executable}\n{source}")
    file.chmod(0o755)
    return file


def connected(directory):
    client = socket.socket(socket.AF_UNIX)
    client.settimeout(60)
    client.connect(str(directory / "cntrl"))
    assert client.recv(1) == b"!"
    return client


def test_a_second_start_replaces_the_server_and_stop_ends_it(tmp_path):
    with RunDirectory() as place:
        start = [TOOL, "start", place.path, program(tmp_path, LISTENER)]
        try:
            subprocess.run(start, check=True)
            with connected(place.path) as first:
                subprocess.run(start, check=True)
                assert first.recv(1) == b""
            second = connected(place.path)
        finally:
            subprocess.run([TOOL, "stop", place.path], check=True)

        with second:
            assert second.recv(1) == b""


def test_a_server_that_does_not_start_is_quoted(tmp_path):
    start = [TOOL, "start", tmp_path, program(tmp_path, "raise SystemExit('no memory')")]

    done = subprocess.run(start, capture_output=True, text=True, check=False)

    assert (done.returncode, done.stderr) == (1, "no memory\n")
