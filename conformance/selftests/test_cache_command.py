"""`nvmelab cache`: listing and pruning, and an archive that nobody vouches for."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from mock_mirror import isolate
from running import NVMELAB, call, finish, nvmelab_run

from nvmelab.bench import cache, rootfs, transfer
from nvmelab.commands import cache as command
from nvmelab.errors import LabError

HOLDER = """
from nvmelab.bench.cache import Entry
print(Entry("busy", "it", 1, lambda *_: None).get().name, flush=True)
input()
"""


@pytest.fixture
def root(tmp_path, monkeypatch):
    isolate(tmp_path, monkeypatch)
    return cache.root()


def fill(output, scratch):
    (output / "bin").mkdir()
    for name in ("bin/program", "same é"):
        (output / name).write_text("contents")
    (output / "bin/program").chmod(0o4700)
    (output / "link").symlink_to("bin/program")
    (output / "host").symlink_to("/etc/passwd")


def made(name, days_ago=0):
    """An entry that no process holds."""
    path = cache.Entry(name, name, 1, fill).get()
    cache.release(path)
    os.utime(path, (then := path.stat().st_mtime - days_ago * 86400, then))
    return path


def test_prune_takes_what_is_old_and_leaves_what_the_lock_calls_for(root, capsys):
    old, recent = made("old", 31), made("recent", 29)
    pinned = made("x", 400).rename(rootfs.ROOT.path)
    (root / "locks" / pinned.name).touch()
    (unfinished := root / f".{recent.name}.abc_123").mkdir()

    call(command, "prune", "--dry-run")
    assert f"would remove {old.name}" in capsys.readouterr().out
    assert old.exists()
    call(command, "prune")

    assert [path.exists() for path in (old, unfinished, recent, pinned)] == [0, 0, 1, 1]
    call(command, "prune", "--all")
    assert [path.name for path in root.iterdir()] == ["locks"]


def test_using_an_entry_makes_it_recent(root):
    old = made("old", 31)

    cache.release(cache.Entry("old", "old", 1, fill).get())
    call(command, "prune")

    assert old.exists()


def test_prune_leaves_what_is_in_use_or_being_built_or_not_ours(root, tmp_path, capsys):
    linked = made("linked")
    linked.symlink_to(linked.rename(tmp_path / "elsewhere"))
    others = ("photos", "backup-0123456789ab", "apt/notes", "bytecode", ".config.d", ".x.building")
    for name in others:
        (root / name).mkdir(parents=True)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}

    with subprocess.Popen([sys.executable, "-c", HOLDER], **pipes) as job, cache.locked("x", "x"):
        busy = root / job.stdout.readline().strip()
        call(command, "list")
        call(command, "prune", "--all")
        assert busy.exists()
        assert all((root / name).exists() for name in others)
        job.communicate("\n")

    output = capsys.readouterr().out
    assert f"kept {busy.name}, which is in use" in output
    assert "photos" not in output
    call(command, "prune", "--all")
    assert not busy.exists()
    assert (linked / "link").exists()


@pytest.fixture
def exported(root, tmp_path, monkeypatch):
    """An archive of two entries, and an empty cache at another path."""
    transfer.export([made("first"), made("second")], file := tmp_path / "cache.zip")
    monkeypatch.setenv("NVMELAB_CACHE", str(tmp_path / "other cache"))
    return file


def test_an_import_is_used_as_it_is_and_any_user_can_read_it(exported):
    umask = os.umask(0o077)
    try:
        added, _ = transfer.import_(exported)
    finally:
        os.umask(umask)

    entry = cache.Entry("first", "first", 1, lambda *_: pytest.fail("it was built again")).get()
    modes = {str(p.relative_to(entry)): p.stat().st_mode & 0o7777 for p in entry.rglob("*")}
    assert modes == {"bin": 0o755, "bin/program": 0o755, "link": 0o755, "same é": 0o644}
    assert (entry / "link").read_text() == (entry / "same é").read_text() == "contents"
    assert transfer.import_(exported) == ([], added)


def rewrite(file, change):
    """`change` is given the last entry's part of the manifest, and all the members."""
    with zipfile.ZipFile(file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members.pop(transfer.MANIFEST))
    change(manifest["entries"], list(manifest["entries"].values())[-1], members)
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in (members | {transfer.MANIFEST: json.dumps(manifest)}).items():
            archive.writestr(name, data)


def file_at(path):
    return lambda _, tree, members: tree["files"].update({path: tree["files"]["same é"]})


def links(**targets):
    return lambda _, tree, members: tree["links"].update(targets)


def under_a_link(entries, tree, members):
    tree["links"]["up"] = "../../.."
    file_at("up/escaped")(entries, tree, members)


def link_that_is_a_directory(entries, tree, members):
    tree["directories"].append("up")
    under_a_link(entries, tree, members)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (file_at("../../../escaped"), "is not within"),
        (file_at("/escaped"), "is not within"),
        (file_at("bin/.."), "is not within"),
        (under_a_link, "is not within"),
        (link_that_is_a_directory, "has a path twice"),
        (links(out="/etc/passwd"), "leads out"),
        (links(out="../first"), "leads out"),
        (links(here=".", out="here/.."), "leads out"),
        (lambda entries, tree, _: entries.update({"../escaped": tree}), "not the name of an entry"),
        (lambda entries, tree, _: entries.update({"locks": tree}), "not the name of an entry"),
        (lambda _, tree, m: tree["files"]["same é"].update(size=1), "its listed size"),
        (lambda _, tree, m: m.update(dict.fromkeys(m, b"CONTENTS")), "its listed SHA-256"),
        (lambda _, tree, m: m.clear(), "it lacks"),
        (lambda _, tree, m: tree.update(devices={}), "unknown field"),
    ],
)
def test_a_bad_archive_adds_nothing(exported, tmp_path, change, complaint):
    rewrite(exported, change)

    with pytest.raises(LabError, match=f"{complaint}.*nothing was imported"):
        transfer.import_(exported)

    assert {path.name for path in cache.root().glob("*")} <= {"locks"}
    assert not (tmp_path / "escaped").exists()


def test_an_archive_that_is_cut_short_is_refused(exported):
    os.truncate(exported, exported.stat().st_size - 30)

    with pytest.raises(LabError, match="is damaged"):
        transfer.import_(exported)


def test_an_archive_that_would_fill_the_disk_is_refused_before_it_is_unpacked(
    exported, monkeypatch
):
    usage = shutil.disk_usage(exported)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=100))

    with pytest.raises(LabError, match="nvmelab cache prune"):
        transfer.import_(exported)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_an_exported_cache_runs_every_path_with_no_network_and_no_programs(tmp_path):
    assert finish([*NVMELAB, "cache", "export", "cache.zip"], tmp_path).status == 0
    selectors = ["nvm/test_flush.py", "kernel/permissions/test_selinux.py"]
    assert nvmelab_run(tmp_path, *selectors).status == 0
    assert finish([*NVMELAB, "baseline", "update", "online.toml"], tmp_path).status == 0
    (programs := tmp_path / "bin").mkdir()
    (programs / "rm").symlink_to(shutil.which("rm"))
    offline = ["unshare", "--map-current-user", "--net", "env", f"PATH={programs}"]
    offline += [f"NVMELAB_CACHE={tmp_path}/imported", *NVMELAB]

    imported = finish([*offline, "cache", "import", "cache.zip"], tmp_path)
    run = finish([*offline, "run", *selectors, "--baseline=online.toml"], tmp_path)

    assert (imported.status, run.status) == (0, 0), imported.output + run.output
    assert "drift" not in run.results["gate"]
    passed = {test["path"] for test in run.results["tests"] if test["outcome"] == "passed"}
    assert passed == {"direct", "ioctl", "uring", "block", "kernel"}
    shutil.rmtree(tmp_path)
