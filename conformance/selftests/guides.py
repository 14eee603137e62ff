"""Reads a guide of the manual, runs its commands as they are written, and compares the output.

docs/reference/manual.md defines the form of a guide.
"""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

SHOWN_DIRECTORY = "/tmp/demo"
"""A guide shows this for the directory in which it runs."""
HOST, GUEST = "$ ", "guest$ "
SHOW_STATUS = "echo $?"
_END = "--- the command ended with status"
_PARTS = re.compile(
    r"^```(?P<kind>[^\n]*)\n(?P<text>.*?)^```$|^(?P<slow><!-- slow -->)$", re.M | re.S
)
_VARIES = re.compile(r"^<!-- varies: (.+) -->$", re.M)
_PROGRESS = re.compile(
    r"DRIFT|\[\d+/\d+\] |booting the guest|.* s so far"
    r"|nvmelab: (setting up|waiting for|fetching|unpacking|indexing|KVM|\d+ of at most) "
    r"|nvmelab: .*(: ready after|the mirror has instead|keeps its substitute)"
)
"""Whether these lines are printed depends on the machine's speed, and on what it has cached."""


@dataclass
class File:
    name: str
    text: str


@dataclass
class Step:
    prompt: str
    command: str
    shown: str = ""


@dataclass
class Guide:
    parts: list[File | Step] = field(default_factory=list)
    quick: int | None = None
    """How many parts come before the mark of what is slow, if there is one."""
    varying: list[str] = field(default_factory=list)

    @classmethod
    def parse(cls, page):
        guide = cls(varying=_VARIES.findall(page))
        for part in _PARTS.finditer(page):
            if part["slow"]:
                guide.quick = len(guide.parts)
            elif title := re.search(r'title="(.+)"', part["kind"]):
                guide.parts.append(File(title[1], part["text"]))
            elif part["kind"] == "console":
                guide.parts += _steps(part["text"])
        return guide

    def quick_part(self):
        return Guide(self.parts[: self.quick], None, self.varying)

    @property
    def steps(self):
        return [part for part in self.parts if isinstance(part, Step)]

    def follow(self, directory, environment):
        """Fails with the whole session if any command does not do what the guide shows."""
        printed = _run(_script(self.parts), directory, environment)
        *pieces, rest = re.split(rf"\n{_END} (\d+)\n", printed)
        outputs, statuses = pieces[::2], pieces[1::2]
        following = [step.command for step in self.steps[1:]] + [""]
        session, problems = [], []
        for step, output, status, then in zip(
            self.steps, outputs, statuses, following, strict=False
        ):
            session.append(f"{step.prompt}{step.command}\n{output}")
            if status != "0" and then != SHOW_STATUS:
                problems.append(f"`{step.command}` ended with status {status}.")
            elif not matches(step.shown, output, self.varying):
                problems.append(f"`{step.command}` did not print this:\n{step.shown}")
        if len(outputs) != len(self.steps):
            problems.append(
                f"The session ended after {len(outputs)} of {len(self.steps)} commands."
            )
        if problems:
            raise AssertionError(
                "\n".join([*problems, "The session was:", "".join(session) + rest])
            )


def matches(shown, printed, varying=()):
    """`...` stands for any text in a line, or alone for any lines. Spacing is not compared."""

    def lines(text):
        kept = (" ".join(line.split()) for line in text.splitlines())
        text = "".join(f"{line}\n" for line in kept if line and not _PROGRESS.match(line))
        for pattern in varying:
            text = re.sub(pattern, "<varies>", text, flags=re.M)
        return text

    pattern = "".join(
        r"(?:.*\n)*?" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + r"\n"
        for line in lines(shown).splitlines()
    )
    return re.fullmatch(pattern, lines(printed)) is not None


def _steps(block):
    steps = []
    for line in block.splitlines():
        if steps and not steps[-1].shown and steps[-1].command.endswith("\\"):
            steps[-1].command += f"\n{line}"
        elif prompt := next(filter(line.startswith, (HOST, GUEST)), None):
            steps.append(Step(prompt, line.removeprefix(prompt)))
        elif steps:
            steps[-1].shown += f"{line}\n"
        else:
            raise ValueError(f"a console block has to start with a prompt, and not with {line!r}")
    return steps


def _script(parts):
    """The commands of a guest are the input of the command before them, which starts it."""
    lines, parts = [], list(parts)
    while parts:
        part, typed = parts.pop(0), []
        while parts and isinstance(parts[0], Step) and parts[0].prompt == GUEST:
            typed.append(_marked(parts.pop(0).command))
        if isinstance(part, File):
            lines.append(f"printf %s {shlex.quote(part.text)} >{shlex.quote(part.name)}")
        elif typed:
            lines += [f"{part.command} <<'{_END}'", "exec 2>&1", _marked(":"), *typed, _END]
        else:
            lines.append(_marked(part.command))
    return "\n".join([*lines, ""])


def _marked(command):
    end = f"ended=$?; printf '\\n%s %d\\n' '{_END}' $ended; (exit $ended)"
    return f"{{ {command}\n}} </dev/null\n{end}"


def _run(script, directory, environment):
    """Whatever the guide leaves running is ended."""
    with tempfile.TemporaryFile() as output:
        shell = subprocess.Popen(
            ["bash", "-c", script],
            cwd=directory,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            shell.wait()
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGTERM)
            shell.wait()
        output.seek(0)
        printed = output.read().decode(errors="replace")
    return printed.replace(str(Path(directory).resolve()), SHOWN_DIRECTORY)
