"""Which parts of the package may import which, as docs/reference/architecture.md draws them."""

import ast
from pathlib import Path

import pytest

import nvmelab

PACKAGE = Path(nvmelab.__file__).parent
TESTS = {"suite", "kernel_tests"}
FORBIDDEN = {
    "harness": {"plugin", "robot", "commands"},
    "report": {"harness", "device"},
    "gate": {"harness", "device"},
    "device": {"harness", "plugin", "robot"},
    "wire": {"harness", "plugin", "robot", "device"},
}
PARTS = sorted(
    path.stem
    for path in PACKAGE.iterdir()
    if path.suffix == ".py" or (path / "__init__.py").exists()
)


def imported_parts(source, package):
    """The parts of nvmelab that a module of `package` imports, at its top or in a function."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else ()
            module = ".".join([*base, *filter(None, [node.module])])
            names += [f"{module}.{alias.name}" for alias in node.names]
    return {name.split(".")[1] for name in names if name.startswith("nvmelab.")}


@pytest.mark.parametrize("part", PARTS)
def test_a_part_imports_no_tests_and_nothing_above_it(part):
    forbidden = FORBIDDEN.get(part, set()) | TESTS - {part}
    files = list((PACKAGE / part).rglob("*.py")) or [PACKAGE / f"{part}.py"]

    found = {
        str(file): imported_parts(file.read_text(), file.relative_to(PACKAGE.parent).parent.parts)
        for file in files
    }

    assert {file: parts & forbidden for file, parts in found.items() if parts & forbidden} == {}


def test_every_part_that_has_a_rule_exists():
    assert set(FORBIDDEN).union(TESTS, *FORBIDDEN.values()) <= set(PARTS)


@pytest.mark.parametrize(
    "source",
    [
        "import nvmelab.suite.nvm",
        "from nvmelab import suite",
        "from ..suite.nvm import support",
        "def late():\n    from nvmelab.suite import sweep",
    ],
)
def test_each_form_of_import_is_seen(source):
    assert imported_parts(source, ("nvmelab", "robot")) == {"suite"}
