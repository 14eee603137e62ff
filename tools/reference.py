#!/usr/bin/env python3
"""Writes the manual's reference of commands and of profile keys, from the programs themselves.

Run it with the checkout's Python after you change an option or a key. A test fails until you do.
"""

import argparse
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from nvmelab.cli import COMMANDS
from nvmelab.introspection import keys, parsers

FOLDER = Path(__file__).parents[1] / "docs/reference"
LONGEST_REPEAT = 4
COMMANDS_HEAD = """\
# Commands

<!-- tools/reference.py writes this page from the options' help. -->

`nvmelab COMMAND --help` prints the same as this page. In a checkout, the command is `./nvmelab`.
[`nvmelab completion`](#nvmelab-completion) makes a shell complete commands, options, profiles
and their keys.
"""
KEYS_HEAD = """\
# Profile keys

<!-- tools/reference.py writes this page from the doc comments in emulator/config. -->

These are all the keys of a [profile](profiles.md). On a command line, a key follows its table and
a dot, as in `--set namespace.1.size=4G`. A table in double brackets is one entry of a list.
"""


def commands_page() -> str:
    root = parsers.build(COMMANDS, wanted=COMMANDS)
    summaries = [[_link(f"nvmelab {name}"), _capital(text)] for name, text in COMMANDS.items()]
    parts = [COMMANDS_HEAD.strip(), _table(["Command", "Does"], summaries)]
    for parser in parsers.children(root):
        parts += _command(parser, [], {})
    return "\n\n".join(parts) + "\n"


def _command(
    parser: argparse.ArgumentParser, inherited: list[list[str]], earlier: dict[str, str]
) -> Iterator[str]:
    """A subcommand does not repeat its parent's options, or a long table of an `earlier` one."""
    yield f"{'#' * len(parser.prog.split())} `{parser.prog}`"
    yield f"{_capital(parser.description or '').removesuffix('.')}."
    yield f"```text\n{_usage(parser)}\n```"
    rows = [[_spelling(action), _help(action)] for action in parsers.arguments(parser)]
    if own := [row for row in rows if row not in inherited]:
        table = _table(["Argument", "Meaning"], own)
        first = earlier.setdefault(table, parser.prog)
        is_repeat = first != parser.prog and len(own) > LONGEST_REPEAT
        yield f"It takes the options of {_link(first)}." if is_repeat else table
    notes = [*(group.description for group in parser._action_groups), parser.epilog]
    yield from (_escape(note) for note in notes if note)
    for child in parsers.children(parser):
        yield from _command(child, rows, earlier)


def _link(command: str) -> str:
    return f"[`{command}`](#{command.replace(' ', '-')})"


def _usage(parser: argparse.ArgumentParser) -> str:
    """argparse's own usage differs between versions of Python, and between terminals."""
    if parser.usage:
        return parser.usage % {"prog": parser.prog}
    arguments = parsers.arguments(parser)
    options = [action for action in arguments if action.option_strings]
    words = [parser.prog]
    words += [f"{it.option_strings[-1]} {_value(it)}" for it in options if it.required]
    words += ["[OPTIONS]"] if any(not it.required for it in options) else []
    words += [_value(action) for action in arguments if not action.option_strings]
    return " ".join([*words, "COMMAND"] if parsers.children(parser) else words)


def _value(action: argparse.Action) -> str:
    name = str(action.metavar or action.dest.upper())
    shapes: dict[object, str] = {"?": f"[{name}]", "*": f"[{name}...]", "+": f"{name}...", 0: ""}
    return shapes.get(action.nargs, name)


def _spelling(action: argparse.Action) -> str:
    if not action.option_strings:
        return f"`{action.metavar or action.dest.upper()}`"
    *others, last = action.option_strings
    return ", ".join(f"`{text}`" for text in [*others, f"{last} {_value(action)}".strip()])


def _help(action: argparse.Action) -> str:
    text = re.sub(r"\[(default[^]]*)\]", r"(\1)", (action.help or "") % vars(action))
    choices = [str(choice) for choice in action.choices or ()]
    if all(choice in f"{text} {action.metavar}" for choice in choices):
        return _plain(text)
    return (
        f"{_plain(text).removesuffix('.')}. One of {', '.join(f'`{choice}`' for choice in choices)}"
    )


def _escape(text: str) -> str:
    """Help is plain text, apart from what it has in backquotes."""
    pieces = " ".join(text.split()).split("`")
    pieces[::2] = [re.sub(r"[\\*\[]", r"\\\g<0>", it).replace("<", "&lt;") for it in pieces[::2]]
    return "`".join(pieces)


def _plain(text: str) -> str:
    """Help that starts with a name or a list of values, as in `direct, ioctl`, keeps its case."""
    return _capital(text) if re.match(r"[a-z]+( |$)", text) else _escape(text)


def _capital(text: str) -> str:
    return _escape(text[:1].upper() + text[1:])


def keys_page() -> str:
    parts = [KEYS_HEAD.strip()]
    for table in keys.tables():
        brackets = "[[{}]]" if table.is_list else "[{}]"
        title = f"`{brackets.format('.'.join(table.path))}`" if table.path else "The top level"
        parts += [f"## {title}", _linked(table.description)]
        for kinds in dict.fromkeys(tuple(key.kinds) for key in table.keys):
            if kinds:
                parts.append(f"### With `kind` {' or '.join(f'`{kind}`' for kind in kinds)}")
            rows = [_key(key) for key in table.keys if tuple(key.kinds) == kinds]
            parts.append(_table(["Key", "Type", "Default", "Meaning"], rows))
    types = sorted([name, text] for name, text in keys.value_types().items())
    parts += ["## Types", _table(["Type", "How it is written"], types)]
    return "\n\n".join(filter(None, parts)) + "\n"


def _key(key: keys.Key) -> list[str]:
    if key.choices:
        kind = ", ".join(f'`"{choice}"`' for choice in key.choices)
    else:
        kind = f"[{key.type}](#types)" if key.type in keys.value_types() else key.type
    default = "" if key.default is None else f"`{json.dumps(key.default)}`"
    return [
        f"`{key.name}`",
        f"list of {kind}" if key.is_list else kind,
        "required" if key.is_required else default,
        _linked(key.description),
    ]


def _linked(text: str) -> str:
    """A doc comment names a page by its path in the repository. That becomes a link."""

    def link(match: re.Match[str]) -> str:
        title = (FOLDER.parent / match[1]).read_text().partition("\n")[0].removeprefix("# ")
        return f"[{title}]({('../' + match[1]).removeprefix('../reference/')})"

    return re.sub(r"\bdocs/([\w/-]+\.md)", link, text)


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def cell(text: str) -> str:
        """Forges and MkDocs disagree on a bar between backquotes, but not on one in HTML."""
        pieces = text.split("`")
        pieces[1::2] = [f"<code>{it}</code>" if "|" in it else f"`{it}`" for it in pieces[1::2]]
        return "".join(pieces).replace("|", "&#124;")

    head, *body = (f"| {' | '.join(map(cell, row))} |" for row in [headings, *rows])
    return "\n".join([head, "|---" * len(headings) + "|", *body])


PAGES = {FOLDER / "commands.md": commands_page, FOLDER / "profile-keys.md": keys_page}

if __name__ == "__main__":
    for file, make in PAGES.items():
        file.write_text(make())
