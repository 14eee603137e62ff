"""A run's results as HTML, JSON and JUnit XML."""

import json
from pathlib import Path

from nvmelab.report import files, html, junit
from nvmelab.report.compare import Comparison
from nvmelab.report.reading import DATA, read
from nvmelab.report.results import Results

__all__ = ["COMPARISON", "DATA", "PAGE", "read", "write", "write_comparison"]

PAGE = "index.html"
COMPARISON = "comparison.html"


def write(results: Results, directory: Path) -> None:
    """Replace the three files, each in one step. Nothing else in the directory is touched."""
    texts = {
        DATA: json.dumps(results, indent=1) + "\n",
        "junit.xml": junit.render(results),
        PAGE: html.render(results),
    }
    for name, text in texts.items():
        files.replace(directory / name, text)


def write_comparison(comparison: Comparison, directory: Path) -> None:
    files.replace(directory / COMPARISON, html.render_comparison(comparison))
