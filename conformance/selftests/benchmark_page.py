"""Measures how large a page is, and how long it takes to write, open and search."""

import statistics
import tempfile
import time
from pathlib import Path

from browser import chromium
from reports import result, run_of

from nvmelab import report
from nvmelab.report.outline import specifications

PATHS = ("direct", "ioctl", "uring", "block")
SECTIONS = list(specifications()["Base 2.2"].areas)
COMMAND = "sq 1 cid 22 -> READ (02h) nsid=0x1 cdw10=0xc5aa1 receive=512B [LBA 809633, 1 block]"
SIZES = ((100, 1), (10_000, 100), (10_000, 10_000))
ROUNDS = 5
PAINTED = """async () => {
    for (const _ of "12") await new Promise(requestAnimationFrame);
    return performance.now();
}"""
SEARCH = """() => {
    form.elements.words.value = "test_7";
    const began = performance.now();
    filter();
    return began;
}"""


def made_up(count, failures):
    tests = []
    for n in range(count):
        case, path = divmod(n, len(PATHS))
        outcome = "failed" if n % (count // failures) == 0 else ("passed", "skipped")[case % 2]
        tests.append(result(f"test_{case}", outcome, SECTIONS[case % len(SECTIONS)], PATHS[path]))
        if outcome == "failed":
            tests[-1]["evidence"]["commands"] = [COMMAND] * 20
    return run_of(tests)


def visit(browser, file):
    """Seconds until the loaded page is painted, and until its first search is."""
    with browser.new_page() as page:
        page.goto(file.as_uri(), timeout=0)
        opened = page.evaluate(PAINTED)
        began = page.evaluate(SEARCH)
        return opened / 1000, (page.evaluate(PAINTED) - began) / 1000


def main(scratch):
    print("results  failures     MB  write s  open s  search s  open, to the first")
    first = None
    with chromium(scratch) as browser:
        for count, failures in SIZES:
            results, file = made_up(count, failures), scratch / report.PAGE
            began = time.perf_counter()
            report.write(results, scratch)
            written = time.perf_counter() - began
            rounds = [visit(browser, file) for _ in range(ROUNDS)]
            opened, searched = map(statistics.median, zip(*rounds, strict=True))
            first = first or opened
            print(
                f"{count:7} {failures:9} {file.stat().st_size / 1e6:6.1f} {written:8.2f} "
                f"{opened:7.2f} {searched:9.2f} {opened / first:8.1f}x"
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(directory))
