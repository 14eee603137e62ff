"""The pages in Chromium: search, filters, the keyboard, printing and hostile text."""

import io

import pypdf
import pytest
from browser import PATIENCE_MS, chromium
from playwright.sync_api import expect
from reports import HOSTILE, SHOWN, drive_facts, finding, gated, result, run_of

from nvmelab import report
from nvmelab.report.compare import compare
from nvmelab.report.features import TABLE

TESTS = [
    result("test_abort", "passed", "5.1.1"),
    result("test_abort", "skipped", "5.1.1", "uring", "no passthrough here"),
    result("test_flush", "failed", "7.2", text="the first evidence"),
    result("test_flush", "passed", "7.2", "uring"),
    result("test_erase", "failed", "5.1.22", "uring", "the second evidence", kernel="6.12"),
    result("test_hearsay", "passed", "5.1.22", provisional="it rests on a header"),
]
ALL = ["test_abort", "test_erase", "test_hearsay", "test_flush"]


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("browser")) as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """Opens a file. It may ask for nothing else, and may cause no error and no dialog."""
    events, opened = [], []

    def open_file(file, **options):
        opened.append(page := browser.new_page(**options))
        page.set_default_timeout(PATIENCE_MS)
        page.on("request", lambda request: request.url == file.as_uri() or events.append(request))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: events.append(what))
        page.goto(file.as_uri())
        return page

    yield open_file
    for page in opened:
        page.close()
    assert events == []


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    report.write(run_of(TESTS), directory := tmp_path_factory.mktemp("report"))
    return directory / report.PAGE


@pytest.fixture
def page(visit, written):
    return visit(written)


def expect_rows(page, names):
    expect(page.locator("tr code:visible")).to_have_text([f"nvm/test_read.py::{n}" for n in names])


def printed(page):
    pages = pypdf.PdfReader(io.BytesIO(page.pdf(format="A4"))).pages
    return [" ".join(each.extract_text().split()) for each in pages]


def test_search_finds_names_sections_and_reasons(page):
    for words, names in [
        ("FLUSH", ["test_flush"]),
        ("5.1.22", ["test_erase", "test_hearsay"]),
        ("hearsay sanitize", ["test_hearsay"]),
        ("no passthrough", ["test_abort"]),
        ("(.*", []),
    ]:
        page.get_by_label("Search").fill(words)

        expect_rows(page, names)
        expect(page.locator("#shown")).to_contain_text(f"{len(names)} of 4 cases")


def test_filters_must_all_hold_for_one_result(page):
    for choices, names, failures in [
        ({"outcome": "failed"}, ["test_erase", "test_flush"], 2),
        ({"outcome": "failed", "path": "uring"}, ["test_erase"], 1),
        ({"level": "mandatory"}, ["test_abort", "test_flush"], 1),
        ({"level": "provisional"}, ["test_hearsay"], 0),
        ({"kernel": "6.12"}, ["test_erase"], 1),
        ({"kernel": "none", "outcome": "passed"}, ["test_abort", "test_hearsay"], 0),
    ]:
        page.get_by_role("button", name="Clear").click()
        for name, value in choices.items():
            page.select_option(f"[name={name}]", value)

        expect_rows(page, names)
        expect(page.locator(".problem:visible")).to_have_count(failures)


def test_the_keyboard_leads_from_a_search_to_the_evidence(page):
    page.keyboard.type("/erase")
    expect_rows(page, ["test_erase"])
    expect(page.locator("#result-4 .rerun")).to_be_hidden()
    for _ in range(20):
        page.keyboard.press("Tab")
        if page.locator("a[href='#result-4']:focus").count():
            break
    page.keyboard.press("Enter")
    expect(page.locator("#result-4 .rerun")).to_be_in_viewport()

    page.keyboard.press("/")
    page.keyboard.press("Escape")
    expect(page.locator("#shown")).to_be_empty()


def test_a_line_of_the_first_screen_leads_to_its_tests(visit, tmp_path):
    zoned = result("test_append", id="zns/test_append.py::test_append")
    zoned["references"].append({"document": "ZNS 1.1", "section": "3.4.1"})
    report.write(run_of([*TESTS, zoned]), tmp_path)
    page = visit(tmp_path / report.PAGE)

    page.get_by_role("link", name="Zoned Namespaces").click()

    expect(page.locator("tr code:visible")).to_have_text([zoned["id"]] * 2)
    expect(page.locator("#shown")).to_contain_text("1 of 5 cases")


def test_every_feature_is_on_the_first_screen_and_fits_a_phone(visit, tmp_path):
    tests = [
        result("test_a", id=f"{f.folder}/{f.word}.py::test_{n}", conditions=[f.condition])
        for n, f in enumerate(TABLE)
    ]
    drives = {name: drive_facts() for name in ("nvm", "zns", "kv")}
    report.write(run_of(tests) | {"drives": drives}, tmp_path)

    page = visit(tmp_path / report.PAGE, viewport={"width": 1280, "height": 800})
    phone = visit(tmp_path / report.PAGE, viewport={"width": 380, "height": 800})

    expect(page.locator(".status")).to_have_text(["conforms"] * len(TABLE))
    expect(page.locator("#features")).to_be_in_viewport(ratio=0.99)
    assert phone.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_expanding_shows_every_test(page):
    expect_rows(page, [])

    page.get_by_role("button", name="Expand all").click()

    expect_rows(page, ALL)


def test_it_can_be_read_without_its_script(visit, written):
    page = visit(written, java_script_enabled=False)

    page.locator(".section summary").first.click()

    expect_rows(page, ["test_abort"])
    expect(page.locator("form")).to_be_hidden()


def test_print_has_the_verdict_first_and_every_failure_in_full(page):
    sheets = printed(page)

    assert sheets[0].index("Failed plain") < sheets[0].index("by specification")
    text = " ".join(sheets)
    assert "the second evidence" in text
    assert "Controller Memory Buffer" in text
    assert "Expand all" not in text
    assert all("not a certification" in sheet for sheet in sheets)
    expect(page.locator("#result-4 .rerun")).to_be_hidden()


def test_print_says_when_it_is_filtered(page):
    page.get_by_label("Search").fill("abort")
    expect_rows(page, ["test_abort"])

    assert "1 of 4 cases match: abort" in " ".join(printed(page))


def test_hostile_text_stays_text(visit, tmp_path):
    text = f'{HOSTILE}"><img src=x onerror=alert(1)>{"W" * 300}'
    everywhere = dict.fromkeys(("parameters", "kernel", "requirement", "provisional"), text)
    cited = [{"document": text, "section": text}]
    test = result("test_a", "failed", text=text, known=text, references=cited, **everywhere)
    results = gated(run_of([test, *TESTS], text, selectors=[text]), finding("vanished", test, text))
    report.write(results, tmp_path)
    report.write_comparison(compare(run_of(TESTS), results), tmp_path)

    for name, heading in ((report.PAGE, "h1"), (report.COMPARISON, "h3")):
        page = visit(tmp_path / name)
        page.get_by_label("Search").fill("<img")

        expect(page.locator("#shown")).to_contain_text("1 of ")
        expect(page.locator(heading).filter(has_text=SHOWN)).to_have_count(1)
        assert (page.locator("script").count(), page.locator("img").count()) == (1, 0)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
