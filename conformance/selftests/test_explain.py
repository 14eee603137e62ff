"""A failure is told in the specification's words, wherever it is shown."""

import html
import importlib
import pkgutil
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from robot.api.parsing import ModelVisitor, get_model
from robots import nvmelab_robot, write_suite
from running import run_tests

import nvmelab
from nvmelab import wire
from nvmelab.explain import glossary, require_equal
from nvmelab.wire.layout import Structure, Word
from nvmelab.wire.text import Mismatch

PACKAGE = Path(nvmelab.__file__).parent
PYTHON_TEXT = re.compile(r"\\x[0-9a-f]{2}|\bb['\"]|set\(\)|<\w+[ .>]|\bassert |\bwhere ")
FIXTURES = """
from nvmelab.device import BlockNamespace
from nvmelab.device.expect import expect
from nvmelab.device.layouts import Layouts
from nvmelab.suite.sweep import sweep
from nvmelab.wire import Status, admin

@pytest.fixture
def ns(path):
    return BlockNamespace.first(Controller(path))
"""
CASES = {
    "field": (
        "assert ns.id.nuse > ns.id.nsze",
        r"It holds\. But NUSE of Identify Namespace \(bytes 23:16\) is .*, and should be more "
        r"than .*, which is NSZE of Identify Namespace \(bytes 7:0\)",
    ),
    "counter": (
        "before = ns.controller.smart().host_writes\n"
        "assert ns.controller.smart().host_writes > before",
        r"It holds\. But Host Write Commands of .* stayed at \d+, and should have risen",
    ),
    "empty_set": (
        "assert set(ns.controller.active_nsids()[9:])",
        r"It holds\. But a part of the Active Namespace ID list is empty, and should not be",
    ),
    "zeros": (
        "ns.write(8, bytes(ns.block_size))\nassert ns.read(8, 1) == ns.pattern(1)",
        r"The data read from LBA 8 is wrong in \d+ of \d+ bytes: from byte 0 it holds zeros",
    ),
    "misplaced": (
        "first, second = ns.pattern(1), ns.pattern(1)\n"
        "ns.write(8, first + first)\n"
        "assert ns.read(8, 2) == first + second",
        r"The data read from LBA 8 is wrong in 1 of 2 blocks: from byte 0 of block 1 it holds "
        r"what belongs in block 0",
    ),
    "stale": (
        "old, new = ns.pattern(1), ns.pattern(1)\nns.write(8, old)\nassert ns.read(8, 1) == new",
        r'The data read from LBA 8 is wrong .* it holds the test\'s data "old"',
    ),
    "status": (
        "assert ns.submit(ns.read_command(ns.blocks, 1)).status == Status.INVALID_FIELD",
        r"It holds\. But the status is LBA_OUT_OF_RANGE \(080h\), and should be INVALID_FIELD .*",
    ),
    "sentence": (
        "assert ns.controller.id.nn == 0, 'the controller has namespaces'",
        r"The controller has namespaces: NN of Identify Controller .* and should be 0",
    ),
    "layout": (
        "def check(ns):\n    assert ns.id.nsze == 0\n"
        "sweep(ns, Layouts('any', lambda layout: layout == ns.layout), check)",
        r"with \d+\+0: It holds\. But NSZE of Identify Namespace .*",
    ),
    "no_refusal": (
        "with pytest.raises(OSError):\n    ns.flush()",
        r"It holds\. But the call succeeded, and should have failed",
    ),
    "one_command": (
        "assert ns.controller.run(admin.get_features(1)).status",
        r"It holds\. But the status is SUCCESS \(000h\), and should be an error",
    ),
    "picked": (
        "io = ns.controller.effects().io\n"
        "assert [opcode for opcode in (1, 0x70) if not io[opcode].supported] == []",
        r"It holds\. But for 112, CSUPP of the Commands Supported and Effects entry .* is 0",
    ),
    "helper": (
        "def attached():\n    'The Controller List, sorted.'\n    return [0]\n"
        "assert attached() == [1]",
        r"It holds\. But the Controller List is \[0\], and should be \[1\]",
    ),
    "question": (
        "def comes():\n    'Whether the interrupt comes.'\nassert comes()",
        r"It holds\. But it is not so that the interrupt comes",
    ),
    "output": ("assert not ns.nsid, 'it broke\\nthe second line'", r"It broke: .*"),
}
CRASHES = {
    "unpacking": (
        "(only,) = ns.controller.active_nsids()[9:]",
        "a part of the Active Namespace ID list has fewer than 1 entry (ValueError)",
    ),
    "subscript": (
        "assert ns.controller.active_nsids()[9] == 10",
        "the Active Namespace ID list has no entry 9 (IndexError)",
    ),
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    source = FIXTURES
    for name, (body, _) in (CASES | CRASHES).items():
        lines = [f"def test_{name}(ns):", '"""It holds."""', *body.splitlines()]
        source += "\n    ".join(lines) + "\n"
    return run_tests(tmp_path_factory.mktemp("explain"), source, "--path=direct", "--tb=short")


@pytest.mark.parametrize("name", CASES)
def test_the_reason_names_what_was_wrong(run, name):
    test = run.by_name[f"test_{name}"]

    assert test["outcome"] == "failed"
    assert re.fullmatch(CASES[name][1], test["reason"])
    assert not PYTHON_TEXT.search(test["evidence"]["expected"] + test["evidence"]["actual"])


@pytest.mark.parametrize("name", CRASHES)
def test_an_error_names_the_part_that_the_answer_lacked(run, name):
    test = run.by_name[f"test_{name}"]

    assert test["outcome"] == "error"
    assert test["reason"] == f"The test could not go on, since {CRASHES[name][1]}"


def test_every_output_has_the_reason_and_none_of_pytests_text(run):
    junit = ElementTree.parse(run.report / "junit.xml")
    outputs = [
        run.output,
        "\n".join(failure.text for failure in junit.iter("failure")),
        html.unescape((run.report / "index.html").read_text()),
    ]

    for output in outputs:
        raised = [line for line in output.splitlines() if line.startswith("E  ")]
        assert any(run.by_name["test_zeros"]["reason"] in line for line in raised)
        assert [line for line in raised if PYTHON_TEXT.search(line)] == []
        assert any("the second line" in line for line in raised)


def test_explaining_sends_no_command(run):
    commands = run.by_name["test_one_command"]["evidence"]["commands"]

    assert sum("GET_FEATURES" in line for line in commands) == 1


@pytest.mark.parametrize(
    ("actual", "said"),
    [
        (bytes(range(20)) + b"\x10" + bytes(range(21, 64)), "one bit flipped: bit 2 of byte 20"),
        (b"\xa5" * 64, "the A5h that the host's buffer held before"),
        (bytes(range(32)), "is 32 bytes long, and should be 64 bytes long; the rest agrees"),
        (bytes(range(8, 64)) + bytes(range(56, 64)), "what belongs at byte 8"),
        (b"\xa5" + bytes(range(63)), "the right data, 1 byte too far on"),
    ],
    ids=["bit", "untouched", "short", "early", "late"],
)
def test_data_is_described_by_what_it_looks_like(actual, said):
    with pytest.raises(Mismatch, match=re.escape(said)):
        require_equal("the data", actual, bytes(range(64)))


def test_the_glossary_names_only_what_exists():
    defined = set()
    parts = ("agent", "bench", "device", "direct", "kernel_tests", "wire")
    for file in [PACKAGE / "command.py", *(f for p in parts for f in (PACKAGE / p).glob("*.py"))]:
        for name, body in re.findall(
            r"^(?:class|def) (\w+)(.*?)^(?=\w|\Z)", file.read_text(), re.M | re.S
        ):
            members = re.findall(r"(?:self\.|\n    (?:def )?)(\w+)", body)
            defined |= {name, *(f"{name}.{member}" for member in members)}

    assert {*glossary.PARTS, *glossary.VALUES, *glossary.CLAIMS} - defined == set()


def test_every_structure_has_a_title_of_its_own():
    for module in pkgutil.iter_modules(wire.__path__, "nvmelab.wire."):
        importlib.import_module(module.name)
    kinds = [Structure, Word]
    for kind in kinds:
        kinds += kind.__subclasses__()

    ours = [kind for kind in kinds[2:] if kind.__module__.startswith("nvmelab.wire.")]
    untitled = [kind.__name__ for kind in ours if "TITLE" not in vars(kind)]
    assert ours
    assert untitled == []


def test_robot_has_the_same_words(tmp_path):
    tests = """
        Stale
            ${lost} =    Write Blocks    8
            Write Zeroes    8
            Blocks Should Contain    8    ${lost}
    """

    (test,) = nvmelab_robot(tmp_path, write_suite(tmp_path, tests), "--path=direct").results[
        "tests"
    ]

    assert re.fullmatch(CASES["zeros"][1], test["reason"])
    assert "which is zeros" in test["evidence"]["actual"]


def test_the_robot_suites_give_each_builtin_check_a_sentence():
    checks = []

    class Checks(ModelVisitor):
        def visit_KeywordCall(self, call):
            if call.keyword.startswith("Should "):
                checks.append(call.args)

    for file in (PACKAGE / "robot/suites").glob("*.robot"):
        Checks().visit(get_model(file))

    assert checks
    assert [check for check in checks if not any(" should " in each for each in check)] == []
