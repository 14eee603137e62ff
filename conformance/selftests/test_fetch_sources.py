"""`emulator/vfio/fetch-sources.sh`, with its pins moved to a small mirror of the tests' own."""

import functools
import hashlib
import http.server
import io
import lzma
import re
import shutil
import subprocess
import tarfile
import threading
from pathlib import Path

import pytest

from nvmelab.bench import cache

SCRIPT = Path(__file__).parents[2] / "emulator/vfio/fetch-sources.sh"
PINS = re.findall(r"^\w+=\(\S+ (pool/\S+) (\w{64})\)$", SCRIPT.read_text(), re.M)
QEMU, JSON_C = (path for path, _ in PINS)
LIBRARY = [f"libvfio-user/{name}" for name in ("LICENSE", "include/a.h", "lib/a.c")]
JSON = [f"json-c/{name}" for name in ("COPYING", "a.c", "a.h", "json.h.cmakein")]
MEMBERS = {
    QEMU: ["qemu/LICENSE", *(f"qemu/subprojects/{name}" for name in LIBRARY)],
    JSON_C: ["json-c/tests/b.c", *JSON],
}
NEEDS_CURL = pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")


def pack(file, names, text=b""):
    file.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(file, "w:xz", preset=0) as archive:
        for name in names:
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text))


def sha256(data):
    return hashlib.sha256(data).hexdigest()


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    for path, names in MEMBERS.items():
        pack(tmp_path / "my mirror@2" / path, names)
    for name in ("MIRROR_TRIXIE", "MIRROR_TRIXIE_BACKPORTS", "FALLBACK_MIRRORS"):
        monkeypatch.delenv(f"NVMELAB_{name}", raising=False)
    monkeypatch.setenv("NVMELAB_MIRROR", f"file:{tmp_path}/my%20mirror@2")
    monkeypatch.setenv("NVMELAB_CACHE", str(tmp_path / "my cache"))
    return tmp_path / "my mirror@2"


@pytest.fixture
def script(tmp_path, mirror):
    listing = "".join(f"{sha256(b'')}  ./{name}\n" for name in sorted(LIBRARY + JSON))
    text = re.sub(r"(?m)^contents=.*", f"contents={sha256(listing.encode())}", SCRIPT.read_text())
    for path, checksum in PINS:
        text = text.replace(checksum, sha256((mirror / path).read_bytes()))
    (copy := tmp_path / SCRIPT.name).write_text(text)
    return copy


class Handler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture
def server(mirror, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(Handler, directory=mirror)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.host = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def fetch(script):
    return subprocess.run(["bash", script], capture_output=True, text=True, check=False)


def entries():
    return {path.name for path in cache.root().iterdir()} - {"locks"}


def assert_fetched(done):
    assert done.returncode == 0, done.stderr
    entry = Path(done.stdout.rstrip("\n"))
    assert entries() == {entry.name}
    files = {str(file.relative_to(entry)) for file in entry.rglob("*") if file.is_file()}
    assert files == {*LIBRARY, *JSON}


def assert_refused(done, *words):
    assert (done.returncode, done.stdout, entries()) == (1, "", set())
    assert [word for word in words if word not in done.stderr] == [], done.stderr


def test_it_keeps_only_what_the_build_needs(script, server, monkeypatch):
    monkeypatch.setenv("NVMELAB_MIRROR", f" http://{server.host}/ ")

    assert_fetched(fetch(script))


@NEEDS_CURL
def test_it_needs_no_apt(script, server, monkeypatch):
    script.write_text(script.read_text().replace("/usr/lib/apt/", "/absent/"))
    monkeypatch.setenv("NVMELAB_MIRROR", f"http://{server.host}")

    assert_fetched(fetch(script))


def test_builds_at_once_and_afterwards_share_one_download(mirror, script):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    builds = [subprocess.Popen(["bash", script], **pipes) for _ in range(3)]
    paths, messages = zip(*(build.communicate() for build in builds), strict=True)
    shutil.rmtree(mirror)
    later = fetch(script)

    assert [build.returncode for build in builds] == [0, 0, 0], messages
    assert "".join(messages).count("setting up") == 1
    assert (set(paths), later.stderr) == ({later.stdout}, "")


def test_a_changed_tarball_is_refused(mirror, script):
    pack(mirror / QEMU, MEMBERS[QEMU], b"changed")

    assert_refused(fetch(script), "wrong checksum", "NVMELAB_MIRROR")


@pytest.mark.parametrize(
    "variable", ["NVMELAB_MIRROR_TRIXIE_BACKPORTS", "NVMELAB_FALLBACK_MIRRORS"]
)
def test_a_suite_that_has_left_the_mirror_comes_from_another(mirror, script, variable, monkeypatch):
    date = re.search(r"^date=(\w+)", script.read_text(), re.M)[1]
    pack(mirror.with_name(date) / QEMU, MEMBERS[QEMU])
    (mirror / QEMU).unlink()
    assert_refused(fetch(script), QEMU, "NVMELAB_FALLBACK_MIRRORS")

    monkeypatch.setenv(variable, f"file:{mirror.parent}/{{date}}")
    assert_fetched(fetch(script))


def test_a_later_qemu_will_do_if_it_has_the_same_library(mirror, script):
    (mirror / QEMU).unlink()
    later = (mirror / QEMU).with_name("qemu_99+ds.orig.tar.xz")
    (index := mirror / "dists/trixie-backports/main/source").mkdir(parents=True)
    (index / "Sources.xz").write_bytes(lzma.compress(f" 0 0 {later.name}\n".encode(), preset=0))

    pack(later, MEMBERS[QEMU], b"changed")
    assert_refused(fetch(script), "other sources", "snapshot")

    pack(later, [*MEMBERS[QEMU], "qemu/new"])
    assert_fetched(fetch(script))


def test_a_cache_that_cannot_be_written_is_explained(mirror, script, monkeypatch):
    monkeypatch.setenv("NVMELAB_CACHE", str(mirror / QEMU))

    done = fetch(script)

    assert done.returncode == 1
    assert "set NVMELAB_CACHE" in done.stderr
