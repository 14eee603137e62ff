"""One argparse tree for the subcommands of both languages. It is only looked at, never run."""

import argparse
import importlib
from collections.abc import Container, Iterator, Mapping
from typing import Any

from nvmelab.introspection.emulator import Argument, Command, describe


def build(summaries: Mapping[str, str], wanted: Container[str]) -> argparse.ArgumentParser:
    """Only the `wanted` subcommands get their options, since some take long to import."""
    native = {command.name: command for command in describe().program.subcommands}
    root = argparse.ArgumentParser(prog="nvmelab")
    root.add_argument("--version", action="store_true", help="show the version and exit")
    subparsers = root.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in summaries.items():
        parser = subparsers.add_parser(name, help=summary, description=summary)
        if name in wanted and name in native:
            _copy(native[name], parser)
        elif name in wanted:
            importlib.import_module(f"nvmelab.commands.{name}").configure(parser)
    for parser in walk(root):
        _describe_children(parser)
    return root


def children(parser: argparse.ArgumentParser) -> list[argparse.ArgumentParser]:
    groups = [it for it in parser._actions if isinstance(it, argparse._SubParsersAction)]
    return [child for group in groups for child in group.choices.values()]


def walk(parser: argparse.ArgumentParser) -> Iterator[argparse.ArgumentParser]:
    """A parser, and all that are below it."""
    yield parser
    for child in children(parser):
        yield from walk(child)


def arguments(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    """The arguments that a parser shows, without `--help` and its subcommands."""
    return [
        action
        for action in parser._actions
        if action.nargs != argparse.PARSER
        and action.help != argparse.SUPPRESS
        and "--help" not in action.option_strings
    ]


def _describe_children(parser: argparse.ArgumentParser) -> None:
    """A subcommand that has no description gets its line in its parent's help."""
    for group in parser._actions:
        if isinstance(group, argparse._SubParsersAction):
            for line in group._get_subactions():
                child = group.choices[line.dest]
                child.description = child.description or line.help


def _copy(command: Command, parser: argparse.ArgumentParser) -> None:
    parser.description = command.help
    for argument in command.arguments:
        parser.add_argument(*argument.flags or [str(argument.value)], **_details(argument))
    if command.subcommands:
        subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
        for child in command.subcommands:
            _copy(child, subparsers.add_parser(child.name, help=_literal(child.help)))


def _details(argument: Argument) -> dict[str, Any]:
    text = argument.help
    if text and argument.defaults:
        text += f" (default: {' '.join(argument.defaults)})"
    details: dict[str, Any] = {"help": _literal(text)}
    if argument.value is None:
        return details | {"action": "store_true"}
    details |= {"metavar": argument.value, "choices": argument.choices or None}
    if argument.flags:
        nargs = "?" if argument.value_is_optional else None
        return details | {"required": argument.required, "nargs": nargs}
    if argument.takes_the_rest:
        return details | {"nargs": argparse.REMAINDER, "metavar": f"-- {argument.value}..."}
    if argument.repeats:
        return details | {"nargs": "+" if argument.required else "*"}
    return details | {"nargs": None if argument.required else "?"}


def _literal(text: str) -> str:
    """argparse takes a help text for a format."""
    return text.replace("%", "%%")
