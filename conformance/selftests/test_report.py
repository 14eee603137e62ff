"""What the report files and the summary say, and that a device's text stays text."""

import io
import json
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from nvmelab import report
from nvmelab.report import terminal
from nvmelab.report.results import verdict

HOSTILE = '<script>&"]]>[red]\x1b[2J\x00\x9b\u202e\udc80{{7*7}}'
SHOWN = r'<script>&"]]>[red]\x1b[2J\x00\x9b\u202e\udc80{{7*7}}'


def result(name, outcome, section, path="direct", text="plain"):
    evidence = {"traceback": text, "commands": [text], "logs": {"console": text}, "rerun": text}
    return {
        "id": f"nvm/test_read.py::{name}",
        "parameters": "",
        "path": path,
        "kernel": None if path == "direct" else "6.1",
        "outcome": outcome,
        "reason": "" if outcome == "passed" else text,
        "spec": f"Base 2.2, {section}",
        "references": [{"document": "Base 2.2", "section": section}],
        "requirement": f"Requirement of {name}.",
        "provisional": None,
        "duration": 0.5,
        "evidence": evidence if outcome in ("failed", "error") else None,
    }


def results(text="plain", stopped=None):
    tests = [
        result("test_late", "passed", "5.10"),
        result("test_early", "failed", "5.2", text=text),
        result("test_late", "skipped", "5.10", "uring", text),
        result("test_early", "error", "5.2", "uring", text),
    ]
    run = {
        "nvmelab": "1",
        "started": "2026-01-01T00:00:00+00:00",
        "duration": 2.0,
        "host": "Linux",
        "target": text,
        "target_options": {"set": [text]},
        "paths": ["direct", "uring"],
        "guests": [{"kernel": "6.1", "release": text, "accelerator": "tcg", "qemu": "11"}],
        "planned": 4,
        "stopped": stopped,
    }
    device = {"model": text, "serial": text, "firmware": text, "version": "2.2"}
    outcome = verdict(tests, stopped)
    return {"schema": 1, "verdict": outcome, "device": device, "run": run, "tests": tests}


class Page(HTMLParser):
    def __init__(self, directory):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed((directory / "index.html").read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def values(self, attribute):
        return [attributes[attribute] for _, attributes in self.tags if attribute in attributes]


@pytest.fixture
def hostile(tmp_path):
    report.write(results(HOSTILE), tmp_path)
    return tmp_path


def test_hostile_text_changes_no_markup_in_the_page(hostile):
    report.write(results(), hostile / "plain")
    page, plain = Page(hostile), Page(hostile / "plain")

    assert [(t, list(a)) for t, a in page.tags] == [(t, list(a)) for t, a in plain.tags]
    assert page.text == plain.text.replace("plain", SHOWN)


def test_hostile_text_leaves_the_xml_well_formed(hostile):
    root = ElementTree.parse(hostile / "junit.xml")

    assert root.find(".//failure").get("message") == SHOWN
    assert SHOWN in root.find(".//system-out").text


def test_the_json_keeps_text_exactly(hostile):
    assert json.loads((hostile / "results.json").read_text()) == results(HOSTILE)


def test_hostile_text_cannot_steer_the_terminal(tmp_path):
    screen = io.StringIO()

    terminal.summarise(results(HOSTILE + "\r\n"), tmp_path, terminal.console(screen))

    assert f"Device: {SHOWN}\\r\\n, serial" in screen.getvalue()
    assert screen.getvalue().replace("\n", "").isprintable()


def test_the_page_stands_alone_and_its_links_lead_somewhere(hostile):
    page = Page(hostile)

    assert not page.values("src")
    assert set(page.values("href")) == {f"#{id}" for id in page.values("id")}


def test_the_matrix_has_sections_in_numeric_order_and_a_cell_for_each_path(hostile):
    cells = [name for name in Page(hostile).values("class") if name.startswith("cell ")]

    assert cells == ["cell failed", "cell error", "cell passed", "cell skipped"]


@pytest.mark.parametrize(("stopped", "extra"), [(None, 0), ("interrupted", 1)])
def test_junit_counts_every_result_and_an_unfinished_run_as_an_error(tmp_path, stopped, extra):
    report.write(results(stopped=stopped), tmp_path)
    root = ElementTree.parse(tmp_path / "junit.xml").getroot()

    totals = [int(root.get(name)) for name in ("tests", "failures", "errors", "skipped")]
    assert totals == [4 + extra, 1, 1 + extra, 1]
    assert len(root.findall(".//testcase")) == 4 + extra


def test_kernels_stand_side_by_side_with_what_differs(tmp_path):
    written = results()
    for kernel, answer in (("6.1", "no"), (HOSTILE, HOSTILE)):
        test = result("test_atomic", "passed", "1", "kernel")
        expected = {"ATOMIC_WRITES": answer, "THE_SAME": "yes"}
        written["tests"].append(test | {"kernel": kernel, "expected": expected})

    report.write(written, tmp_path)

    table = (tmp_path / "index.html").read_text().partition("Linux, by kernel")[2]
    assert table.count("::test_atomic") == 1
    assert table.index("atomic writes: no") < table.index("atomic writes: &lt;script&gt;")
    assert "the same" not in table
    assert "<script>" not in table


def test_kernel_tests_are_grouped_by_folder(tmp_path):
    written = results()
    for file in ("uring/test_b", "polling/test_c", "test_z", "polling/test_a"):
        test = result("test_it", "passed", "1", "kernel")
        written["tests"].append(test | {"id": f"kernel/{file}.py::test_it", "kernel": "6.1"})

    report.write(written, tmp_path)

    table = (tmp_path / "index.html").read_text().partition("Linux, by kernel")[2]
    places = [table.index(f">{topic}<") for topic in ("z", "polling: a", "polling: c", "uring: b")]
    assert places == sorted(places)
