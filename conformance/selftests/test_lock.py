"""Pinned packages: the lock file, and the day that the mirror has moved on."""

import os
import shutil
import tarfile
from pathlib import Path

import pytest
from mock_mirror import build_deb, isolate, publish
from running import call

from nvmelab.bench import cache, inventory
from nvmelab.bench.debian import PinnedEntry, Request, deb, lock, mirrors, pinned
from nvmelab.commands import cache as command
from nvmelab.errors import LabError

SUITE = "trixie-backports"
TOOL = PinnedEntry("tool", "the tool", Request(SUITE, ("tool",), for_dpkg=True))
OLD, NEW = {"tool": "1:1~bpo+1", "library": "1"}, {"tool": "1:2~bpo+1", "library": "1"}


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """The mirror as it was, with a project's lock of that day; and as it is later."""
    top = tmp_path_factory.mktemp("archive")
    publish(top / "mirror", "trixie", ("library", "1"), ("tool", "0.9"))
    shutil.copytree(top / "mirror", top / "later")
    publish(top / "mirror", SUITE, ("tool", OLD["tool"], "library"))
    publish(top / "later", SUITE, ("tool", NEW["tool"], "library"))
    with pytest.MonkeyPatch.context() as patch:
        isolate(top, patch)
        patch.setattr(inventory, "stock_sets", lambda: [TOOL])
        call(command, "refresh")
    return top


@pytest.fixture(autouse=True)
def project(archive, tmp_path, monkeypatch):
    isolate(tmp_path, monkeypatch)
    shutil.copytree(archive / "mirror", tmp_path / "mirror")
    return Path(shutil.copy(archive / lock.NAME, tmp_path))


@pytest.fixture
def moved_on(archive, monkeypatch):
    monkeypatch.setenv("NVMELAB_MIRROR", f"file:{archive}/later")


@pytest.fixture
def no_apt(monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")


def unpacked(entry):
    return {name: (entry / name).read_text() for name in OLD}


def test_nvmelabs_own_lock_answers_each_of_its_requests():
    packaged = lock.read(lock.PACKAGED)

    assert {name: each.request for name, each in packaged.items()} == {
        entry.name: str(entry.request) for entry in inventory.stock_sets()
    }
    assert lock.dumps(packaged) == lock.PACKAGED.read_text()


def test_a_refresh_pins_each_package_in_its_suite_with_the_order_of_installing(project):
    pins = lock.read(project)["tool"]

    assert [(pin.package, pin.version, pin.suite) for pin in pins.pins] == [
        ("library", "1", "trixie"),
        ("tool", "1:1~bpo+1", SUITE),
    ]
    assert pins.steps == ("unpack library.deb tool.deb", "configure library tool")
    assert set(pins.snapshots.values()) == {"20000102T000000Z"}


@pytest.mark.usefixtures("no_apt")
def test_pinned_packages_need_no_programs_and_no_lists_and_then_no_mirror(tmp_path):
    shutil.rmtree(tmp_path / "mirror/dists")
    first = TOOL.get()
    shutil.rmtree(tmp_path / "mirror")

    assert TOOL.get() == first
    assert unpacked(first) == OLD
    assert pinned.versions_in(first) == (OLD, OLD)


@pytest.mark.usefixtures("no_apt")
def test_each_suite_can_have_its_own_mirror(tmp_path, monkeypatch):
    (tmp_path / "other/pool").mkdir(parents=True)
    (tmp_path / "mirror/pool" / SUITE).rename(tmp_path / "other/pool" / SUITE)
    monkeypatch.setenv("NVMELAB_MIRROR_TRIXIE_BACKPORTS", f"file:{tmp_path}/other")

    assert unpacked(TOOL.get()) == OLD


@pytest.mark.parametrize("path", [os.environ["PATH"], "/nowhere"], ids=["apt", "no apt"])
@pytest.mark.usefixtures("moved_on")
def test_a_dropped_file_comes_from_the_snapshot_of_its_day(tmp_path, monkeypatch, path):
    (tmp_path / "mirror").rename(tmp_path / "20000102T000000Z")
    monkeypatch.setenv(mirrors.FALLBACK_VARIABLE, f"file:{tmp_path}/x file:{tmp_path}/{{date}}")
    monkeypatch.setenv("PATH", path)

    assert unpacked(TOOL.get()) == OLD


@pytest.mark.usefixtures("moved_on")
def test_with_no_snapshot_the_mirrors_versions_stand_in_until_one_is_found(
    tmp_path, monkeypatch, capfd
):
    pinned_key = TOOL.key

    substitute = TOOL.get()

    assert "cannot fetch tool 1:1~bpo+1" in capfd.readouterr().err
    assert unpacked(substitute) == NEW
    assert pinned.versions_in(substitute) == (NEW, OLD)
    assert substitute.name == TOOL.key != pinned_key
    monkeypatch.setenv("PATH", "/nowhere")
    assert (TOOL.get(), capfd.readouterr().err) == (substitute, "")
    assert TOOL.get(retry=True) == substitute
    monkeypatch.setenv(mirrors.FALLBACK_VARIABLE, f"file:{tmp_path}/mirror")
    assert TOOL.get(retry=True).name == pinned_key
    assert unpacked(TOOL.get()) == OLD


@pytest.mark.usefixtures("moved_on")
def test_a_new_lock_is_a_new_entry(monkeypatch, capsys):
    monkeypatch.setattr(inventory, "stock_sets", lambda: [TOOL])
    before = TOOL.key

    call(command, "refresh", "Tool")

    assert "tool: tool 1:1~bpo+1 -> 1:2~bpo+1" in capsys.readouterr().out
    assert TOOL.key != before
    assert TOOL.pinned.versions == NEW


@pytest.mark.usefixtures("moved_on", "no_apt")
def test_with_neither_a_snapshot_nor_apt_the_ways_out_are_named():
    with pytest.raises(LabError, match=r"FALLBACK_MIRRORS=.*cache import.*cache refresh"):
        TOOL.get()


def test_a_wrong_file_is_refused_and_is_no_cause_for_drift(tmp_path):
    (file,) = tmp_path.glob("mirror/pool/trixie/library*")
    file.write_bytes(file.read_bytes()[::-1])

    with pytest.raises(LabError, match="cannot fetch library 1 from file:"):
        TOOL.get()

    assert not list(cache.root().glob("*tool-*"))


@pytest.mark.usefixtures("no_apt")
def test_a_wrong_file_is_refused_without_apt(tmp_path):
    (file,) = tmp_path.glob("mirror/pool/trixie/library*")
    file.write_bytes(file.read_bytes()[::-1])

    with pytest.raises(LabError) as refusal:
        TOOL.get()

    assert "does not have the pinned SHA-256" in str(refusal.value.logs)


def test_only_debians_own_mirror_has_fallbacks_that_nobody_named(monkeypatch):
    assert mirrors.fallbacks("trixie") == []
    monkeypatch.delenv("NVMELAB_MIRROR")
    assert mirrors.fallbacks("trixie", "20000102T000000Z")[-1].endswith("/20000102T000000Z")
    monkeypatch.setenv(mirrors.FALLBACK_VARIABLE, "None")
    assert mirrors.fallbacks("trixie") == []


@pytest.mark.parametrize("address", ["mirror.example/debian", "https://hush:hush", "http://"])
def test_what_is_no_address_is_refused_and_not_repeated(monkeypatch, address):
    monkeypatch.setenv("NVMELAB_MIRROR_TRIXIE", address)

    with pytest.raises(LabError, match=r"^NVMELAB_MIRROR_TRIXIE holds") as refusal:
        mirrors.address("trixie")

    assert "hush" not in str(refusal.value)


def test_a_lock_is_found_above_only_within_a_checkout(project, tmp_path, monkeypatch):
    (tmp_path / "tests").mkdir()
    monkeypatch.chdir(tmp_path / "tests")
    assert lock.project_file() is None

    (tmp_path / ".git").mkdir()

    assert lock.project_file() == project


def test_the_pins_of_another_request_are_not_used():
    assert lock.find("tool", Request(SUITE, ("tool", "library"))) is None


def test_a_lock_as_windows_saves_it_is_the_same_lock(project):
    key = TOOL.key

    project.write_text(project.read_text(), encoding="utf-8-sig", newline="\r\n")

    assert TOOL.key == key


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("schema = 1", "schema = 2", "needs `schema = 1`"),
        ('"pool/', '"pool/../../', "has the file 'pool/../"),
        ('"pool/', '"//host/', "has the file '//host"),
        ('package = "tool"', 'package = "../tool"', "has the package"),
        ('package = "tool"', 'package = "library"', "has a package twice"),
        ('sha256 = "', 'sha256 = "0', "has the sha256"),
        ("size = ", "size = -", "has the size"),
        ("size = ", "bytes = ", "unknown key 'bytes'"),
        ("20000102T000000Z", "yesterday", "needs a snapshot"),
        ("unpack library.deb", "unpack --force-all", "has the step"),
        ("},\n]\n", "},\n", "not a lock file"),
    ],
)
def test_a_bad_lock_is_refused_with_its_fault(project, old, new, complaint):
    project.write_text(project.read_text().replace(old, new))

    with pytest.raises(LabError, match=complaint):
        TOOL.get()


def test_unpacking_gives_what_dpkg_gives(tmp_path):
    def fill(tree):
        (tree / "bin").mkdir()
        (tree / "bin/su").write_text("a program")
        (tree / "bin/su").chmod(0o4755)
        (tree / "bin/same").hardlink_to(tree / "bin/su")
        (tree / "bin/link").symlink_to("/etc/alternatives/link")
        (tree / ("long" * 40)).mkdir(mode=0o700)

    def contents(tree):
        return {
            path.relative_to(tree): (s.st_mode, s.st_nlink, s.st_size)
            for path in tree.rglob("*")
            if (s := path.lstat())
        }

    build_deb(tmp_path / "a.deb", "all", "1", fill=fill)
    (tmp_path / "plain").mkdir()
    deb.write_uncompressed([tmp_path / "a.deb"], tmp_path / "plain")

    deb.unpack([tmp_path / "a.deb"], tmp_path / "ours")

    (tmp_path / "theirs").mkdir()
    assert os.system("dpkg-deb --fsys-tarfile plain/a.deb | tar -xp -C theirs") == 0
    assert contents(tmp_path / "ours") == contents(tmp_path / "theirs")


@pytest.mark.parametrize("name", ["../escaped", "link/escaped", "{outside}/escaped"])
def test_a_package_cannot_write_outside_its_tree(tmp_path, name):
    with tarfile.open(tmp_path / "data.tar", "w") as data:
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
        data.addfile(link)
        data.addfile(tarfile.TarInfo(name.format(outside=tmp_path)))
    member = (tmp_path / "data.tar").read_bytes()
    header = f"!<arch>\n{'data.tar':48}{len(member):<10}`\n"
    (tmp_path / "bad.deb").write_bytes(header.encode() + member)

    with pytest.raises(LabError, match="leads out of its tree"):
        deb.unpack([tmp_path / "bad.deb"], tmp_path / "tree")

    assert not (tmp_path / "escaped").exists()
