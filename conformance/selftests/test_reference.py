"""The manual's generated pages are current, and leave no option or key undescribed."""

import runpy
import subprocess
import tomllib
from pathlib import Path

import pytest

from nvmelab import native
from nvmelab.cli import COMMANDS, NATIVE
from nvmelab.introspection import keys, parsers
from nvmelab.introspection.emulator import describe

PAGES = runpy.run_path(str(Path(__file__).parents[2] / "tools/reference.py"))["PAGES"]


@pytest.mark.parametrize("file", PAGES, ids=lambda file: file.name)
def test_a_generated_page_is_current(file):
    assert file.read_text() == PAGES[file](), "run tools/reference.py"


def test_every_command_and_option_is_described():
    commands = list(parsers.walk(parsers.build(COMMANDS, wanted=COMMANDS)))[1:]

    bare = [parser.prog for parser in commands if not parser.description]
    for parser in commands:
        bare += [f"{parser.prog} {it.dest}" for it in parsers.arguments(parser) if not it.help]

    assert {"nvmelab run", "nvmelab ctl fault add"} <= {parser.prog for parser in commands}
    assert bare == []


def test_every_subcommand_of_the_emulator_is_handed_to_it():
    assert {command.name for command in describe().program.subcommands} == NATIVE


def test_every_table_key_and_type_is_described():
    tables = keys.tables()

    bare = [table.path for table in tables[1:] if not table.description]
    bare += [(*it.path, key.name) for it in tables for key in it.keys if not key.description]
    bare += [name for name, text in keys.value_types().items() if not text]

    assert bare == []


def undocumented(values, path, tables):
    """The keys of a table, and of those within it, that the reference does not have."""
    names = {key.name for key in tables[path].keys} if path in tables else set()
    for name, value in values.items():
        if name in names:
            continue
        parts = [
            part for part in (name, keys.NUMBER, keys.NAME) if (*path, part) in prefixes(tables)
        ]
        if not parts:
            yield (*path, name)
            continue
        for entry in value if isinstance(value, list) else [value]:
            yield from undocumented(entry, (*path, parts[0]), tables)


def prefixes(tables):
    return {path[:length] for path in tables for length in range(len(path) + 1)}


def test_the_reference_has_every_key_that_a_stock_profile_shows():
    tables = {table.path: table for table in keys.tables()}
    shown = [
        tomllib.loads(subprocess.check_output([native.executable(), "profiles", name], text=True))
        for name in describe().profiles
    ]
    invented = {"namespace": {"1": {"colour": "red"}}}

    missing = [key for values in [*shown, invented] for key in undocumented(values, (), tables)]

    assert missing == [("namespace", keys.NUMBER, "colour")]
