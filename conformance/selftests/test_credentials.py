"""A mirror and a proxy that ask for a password, with real apt and a server on the loopback."""

import base64
import contextlib
import hashlib
import re
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, urlsplit

import pytest
from mock_mirror import isolate, publish
from test_fetch_sources import NEEDS_CURL, SCRIPT, fetch

from nvmelab.bench import cache, debian
from nvmelab.bench.debian import download, lock
from nvmelab.errors import LabError

# Every part of every login here has this in it, so a search finds a fragment too.
MARK = "hush"
USER = "hush@example"
AWKWARD = 'hush@hush:hush/hush %41#hush"[hush]é'
PASSWORDS = {
    "encoded": (AWKWARD, quote(AWKWARD, safe="")),
    "as typed": ("hush@hush:hush hush#hush", "hush@hush:hush hush#hush"),
    "token alone": ("", None),
}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """An archive with the package hello, and another that it depends on."""
    top = tmp_path_factory.mktemp("repository")
    publish(top, "trixie", ("hello", "1", "hello-data"), ("hello-data", "1"))
    return top


@pytest.fixture(scope="module")
def pins(repository):
    (file,) = repository.glob("pool/trixie/hello_*")
    data, name = file.read_bytes(), str(file.relative_to(repository))
    pin = lock.Pin("hello", "1", "trixie", name, len(data), hashlib.sha256(data).hexdigest())
    return lock.PinSet("", (pin,), {"trixie": "20000102T000000Z"})


class Handler(SimpleHTTPRequestHandler):
    """Serves the repository as a mirror, or as a proxy that fetches from nowhere else."""

    def do_GET(self):
        self.server.seen_meanwhile += stored()
        is_proxy = self.path.startswith("http:")
        header = "Proxy-Authorization" if is_proxy else "Authorization"
        if self.headers[header] != f"Basic {base64.b64encode(self.server.login.encode()).decode()}":
            self.send_error(407 if is_proxy else 401)
            return
        self.path = urlsplit(self.path).path
        super().do_GET()

    def log_message(self, *_):
        pass


def stored():
    """The names and contents of all that is in the cache."""
    found = []
    for path in cache.root().rglob("*"):
        found.append(path.name)
        # apt may be at work.
        with contextlib.suppress(OSError):
            found.append(path.read_text(errors="replace"))
    return found


@pytest.fixture(autouse=True)
def settings(tmp_path, monkeypatch):
    """This machine's apt settings are replaced by this file."""
    return isolate(tmp_path, monkeypatch)


@pytest.fixture
def server(repository):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=repository)) as server:
        server.address, server.seen_meanwhile = f"127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(params=["NVMELAB_MIRROR", "http_proxy", "Acquire::http::Proxy"])
def log_in(request, server, settings, monkeypatch):
    """Gives a login, as the user writes it, in one of the places that take one."""

    def log_in(login):
        address = f"http://{login}@{server.address}"
        monkeypatch.setenv("NVMELAB_MIRROR", f"http://{server.address}")
        if "::" in request.param:
            settings.write_text(f'{settings.read_text()}\n{request.param} "{address}";\n')
        else:
            monkeypatch.setenv(request.param, address)

    return log_in


@pytest.mark.parametrize(("password", "written"), PASSWORDS.values(), ids=PASSWORDS)
def test_a_login_works_and_is_kept_nowhere(
    server, log_in, pins, password, written, tmp_path, capfd, monkeypatch
):
    server.login = f"{USER}:{password}"
    log_in(":".join(filter(None, [quote(USER), written])))
    commands = []

    class Recorded(subprocess.Popen):
        def __init__(self, argv, **options):
            commands.append(argv)
            super().__init__(argv, **options)

    monkeypatch.setattr(subprocess, "Popen", Recorded)

    with debian.archive("trixie") as archive:
        archive.unpack(["hello"], tmp_path / "tree")
        server.seen_meanwhile += stored()
    download.fetch(pins, cache.root() / "pinned")

    assert (tmp_path / "tree/hello").read_text() == "1"
    assert ["apt-get", "update"] in commands
    assert MARK not in str([commands, server.seen_meanwhile, stored(), capfd.readouterr()])


@NEEDS_CURL
@pytest.mark.parametrize(("password", "written"), PASSWORDS.values(), ids=PASSWORDS)
def test_the_emulators_build_logs_in_and_keeps_the_login_nowhere(server, log_in, password, written):
    server.login = f"{USER}:{password}"
    log_in(":".join(filter(None, [quote(USER), written])))

    done = fetch(SCRIPT)

    # The repository lacks the suites, which the server says only to one who has logged in.
    assert "404" in done.stderr.replace(server.address, "")
    assert f"from http://{server.address}:" in done.stderr
    assert MARK not in str([done, server.seen_meanwhile, stored()])


@pytest.mark.parametrize("variable", ["NVMELAB_MIRROR", "NVMELAB_FALLBACK_MIRRORS", "http_proxy"])
@pytest.mark.parametrize("password", [AWKWARD, ""], ids=["encoded", "token alone"])
def test_a_host_without_apt_logs_in_and_keeps_the_login_nowhere(
    server, pins, variable, password, monkeypatch, capfd
):
    server.login = f"{USER}:{password}"
    login = ":".join(filter(None, [quote(USER), quote(password, safe="")]))
    monkeypatch.setenv("PATH", "/nowhere")
    monkeypatch.setenv("NVMELAB_MIRROR", f"http://{server.address}")
    monkeypatch.setenv(variable, f"http://{login}@{server.address}")
    cache.root().mkdir()

    assert download.fetch(pins, cache.root() / "first")
    server.login = "somebody:else"
    with pytest.raises(LabError) as refusal:
        download.fetch(pins, cache.root() / "second")

    assert re.search("Error 40[17]", str(refusal.value.logs))
    assert MARK not in str([refusal.value, refusal.value.logs, stored(), capfd.readouterr()])


def test_a_refused_login_is_explained_without_it(server, log_in, capfd):
    server.login = "somebody:else"
    log_in(f"{MARK}:{quote(AWKWARD, safe='')}")

    with pytest.raises(LabError, match=server.address) as refusal, debian.archive("trixie"):
        pass

    assert re.search("401|407", refusal.value.logs["apt"])
    assert MARK not in str([refusal.value, refusal.value.logs, stored(), capfd.readouterr()])


@pytest.mark.parametrize("scheme", ["http://", ""])
def test_a_proxy_is_whatever_follows_the_last_at_sign(server, monkeypatch, scheme):
    server.login = "hush:hush@hush/hush"
    monkeypatch.setenv("NVMELAB_MIRROR", f"http://{server.address}")
    monkeypatch.setenv("http_proxy", f"{scheme}{server.login}@{server.address}/")

    with debian.archive("trixie") as archive:
        assert archive.dependencies("hello") == ["hello-data"]


def test_a_mirror_whose_host_is_in_doubt_is_refused(monkeypatch):
    monkeypatch.setenv("NVMELAB_MIRROR", "http://hush:hush/hush@127.0.0.1/debian")

    with pytest.raises(LabError, match="%2F") as refusal:
        debian.mirror()
    build = fetch(SCRIPT)

    assert "%2F" in build.stderr
    assert MARK not in str([refusal.value, build])


def test_a_local_mirror_may_have_an_at_sign_in_its_path(repository, server, tmp_path, monkeypatch):
    (tmp_path / "my copy@2").symlink_to(repository)
    monkeypatch.setenv("NVMELAB_MIRROR", f"file:{tmp_path}/my%20copy@2")

    with debian.archive("trixie") as archive:
        assert archive.dependencies("hello") == ["hello-data"]


def test_the_doctor_names_the_mirror_without_its_login(monkeypatch):
    monkeypatch.setenv("NVMELAB_MIRROR", "https://hush:hush@hush hush@127.0.0.1/debian")
    monkeypatch.setenv("NVMELAB_ACCEL", "tcg")

    doctor = [sys.executable, "-m", "nvmelab", "doctor"]
    done = subprocess.run(doctor, capture_output=True, text=True, check=False)

    assert "https://127.0.0.1/debian" in done.stdout
    assert MARK not in done.stdout + done.stderr


def test_what_an_earlier_release_stored_is_removed_from_a_warm_cache(tmp_path):
    old = {
        "trixie/sources.list": "deb http://hush:hush@mirror/debian trixie main",
        "trixie/lists/partial/hush_InRelease": "",
        "bookworm/apt.conf": 'Acquire::http::Proxy "http://hush:hush@proxy";',
        "sid/sources.list": "deb http://mirror/debian sid main",
    }
    for name, text in old.items():
        (tmp_path / "cache/apt" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "cache/apt" / name).write_text(text)
    entry = cache.Entry("x", "x", 1, lambda *_: pytest.fail("the entry was built again"))
    (tmp_path / "cache" / entry.key).mkdir()

    entry.get()

    assert MARK not in str(stored())
    assert (tmp_path / "cache/apt/sid/sources.list").exists()
