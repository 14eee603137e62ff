"""Looks at an image's files, and serves one from a disk that is easy to fill."""

import contextlib
import subprocess

import pytest
from images import PROFILE, SETTINGS

from nvmelab import native
from nvmelab.bench.emulator import Emulator
from nvmelab.bench.process import RunDirectory
from nvmelab.device import Controller
from nvmelab.errors import LabError
from nvmelab.paths.direct import DirectPath


def fingerprint(directory):
    """Changes with any file's name, size, time or first 64 KiB."""
    files = {}
    for path in sorted(directory.iterdir()):
        with path.open("rb") as file:
            files[path.name] = (path.stat().st_size, path.stat().st_mtime_ns, file.read(65536))
    return files


def refusal(image, settings=SETTINGS, profile=PROFILE):
    before = fingerprint(image)
    with pytest.raises(LabError) as refused:
        Emulator(profile, settings, image=image).close()
    assert fingerprint(image) == before
    return str(refused.value)


def disk_bytes(image):
    return sum(path.stat().st_blocks * 512 for path in image.iterdir())


@contextlib.contextmanager
def serving(prefix, *options, profile="nvm"):
    """An emulator that the command `prefix` starts, and a controller on it."""
    with RunDirectory() as directory:
        socket = directory.path / "s"
        serve = [*prefix, native.executable(), "serve", profile, f"--socket={socket}", *options]
        with subprocess.Popen(serve, stderr=subprocess.PIPE, text=True) as process:
            try:
                assert any("serving" in line for line in process.stderr)
                with contextlib.closing(DirectPath(socket)) as path:
                    yield process, Controller(path)
            finally:
                process.terminate()


@contextlib.contextmanager
def served(prefix, image, *options, profile="nvm"):
    """A controller from an emulator that the command `prefix` starts on an image."""
    with serving(prefix, f"--image={image}", *options, profile=profile) as (_, controller):
        yield controller


def last_words(process):
    """Stops an emulator from `serving`, and returns the rest of its log."""
    process.terminate()
    log = process.stderr.read()
    process.wait()
    return log


def with_mounts(script, argument):
    """A prefix for `serving` that runs a script in a mount namespace, with `argument` as $0."""
    unshare = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*unshare, "true"], check=False).returncode:
        pytest.skip("a private mount needs a user namespace, which this machine forbids")
    return [*unshare, "sh", "-ec", f'{script}; exec "$@"', argument]


def small_disk(image):
    """A prefix for `served` that puts the image on a disk of 1 MiB."""
    image.mkdir()
    return with_mounts('mount -t tmpfs -o size=1M x "$0"', image)
