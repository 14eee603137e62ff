"""An image with a damaged key-value pair is refused, until `nvmelab repair` drops that pair."""

import json
import subprocess
import sys

import pytest
from attached import attached
from image_files import fingerprint, refusal
from images import DATA

from nvmelab.device import BlockNamespace
from nvmelab.device.kv import KeyValueNamespace

SETTINGS = ("namespace.2={kind='kv', size='1M', max_value='64K'}",)
PAIRS = {b"first": b"1" * 600, b'a"\x1b[2J': b"2" * 600, b"last": b"3" * 600}
DAMAGED = list(PAIRS)[1]
ENTRIES, ENTRY, KEY_LENGTH, WORD = 4 << 20, 32, 16, 24


def repair(*arguments):
    argv = [sys.executable, "-m", "nvmelab", "repair", *arguments]
    return subprocess.run(argv, capture_output=True, text=True, check=False)


@pytest.fixture
def image(tmp_path):
    with attached("nvm", *SETTINGS, image=tmp_path / "image") as (_, controller):
        BlockNamespace(controller, 1).write(0, DATA)
        for key, value in PAIRS.items():
            KeyValueNamespace(controller, 2).store(key, value)
    return tmp_path / "image"


def damage(image, offset, data):
    """Overwrites part of the second entry."""
    with (image / "store-2.0").open("r+b") as store:
        store.seek(ENTRIES + ENTRY + offset)
        store.write(data)


@pytest.mark.parametrize(
    ("offset", "data", "line", "value"),
    [
        (KEY_LENGTH, b"\xff", "entry 1: its key has an impossible length", PAIRS[DAMAGED].hex()),
        (WORD + 6, b"\xff", r'entry 1, key "a\"\x1b[2J": its value is not where', None),
    ],
    ids=["key", "place"],
)
def test_a_repair_names_and_saves_the_pair_and_keeps_the_rest(image, offset, data, line, value):
    damage(image, offset, data)
    assert "run `nvmelab repair`" in refusal(image, SETTINGS, "nvm")
    before = fingerprint(image)
    assert f"NSID 2, {line}" in repair(image, "--dry-run").stdout
    assert fingerprint(image) == before

    repaired = repair(image)

    assert repaired.returncode == 0
    assert f"NSID 2, {line}" in repaired.stdout
    assert "Dropped 1 pair," in repaired.stdout
    assert json.loads((image / "dropped-pairs.jsonl").read_text())["value"] == value
    with attached("nvm", *SETTINGS, image=image) as (_, controller):
        pairs = KeyValueNamespace(controller, 2)
        kept = {key: pairs.retrieve(key) for key in pairs.listing()}
        assert kept == {key: value for key, value in PAIRS.items() if key != DAMAGED}
        assert BlockNamespace(controller, 1).read(0, 8) == DATA


def test_a_sound_image_is_left_alone(image):
    before = fingerprint(image)

    assert "No pair is damaged" in repair(image).stdout
    assert fingerprint(image) == before


def test_an_image_in_use_and_a_path_that_is_no_image_are_refused(image):
    with attached("nvm", *SETTINGS, image=image):
        assert "another emulator" in repair(image).stderr

    refused = repair(image / "typo")

    assert (refused.returncode, "not an image" in refused.stderr) == (2, True)
    assert not (image / "typo").exists()
