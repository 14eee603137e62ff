"""What a test has sent to a device, for the report of a failure."""

import re
from collections import deque
from enum import IntEnum

LINES = 40
MOST_COMMANDS = 50_000
"""`kinds` goes back this far, so that a long-lived driver does not grow without end."""
_COMMAND = re.compile(r"(\w+ \(\w+h\))([^[]*)(?:\[(\w+ \(\w+h\))\])?")


class History(deque[str]):
    """The last commands and completions, as `wire.text` describes them."""

    def __init__(self) -> None:
        super().__init__(maxlen=LINES)
        self._commands: deque[str] = deque(maxlen=MOST_COMMANDS)

    def append(self, line: str) -> None:
        super().append(line)
        if command := line.partition(" -> ")[2]:
            self._commands.append(command)

    def clear(self) -> None:
        super().clear()
        self._commands.clear()

    def kinds(self) -> set[str]:
        """Each opcode so far, and each log, feature or structure that a command named.

        An opcode is also paired with what it named, and with each field that it set, both with
        and without the value.
        """
        kinds: set[str] = set()
        for command in filter(None, map(_COMMAND.match, self._commands)):
            opcode, text, subject = command.groups()
            subjects, fields = [subject] if subject else [], text.split()
            details = [*subjects, *fields, *(field.partition("=")[0] for field in fields)]
            kinds.update([opcode, *subjects], (f"{opcode} {detail}" for detail in details))
        return kinds


def kind(*parts: IntEnum | str) -> str:
    """As `History.kinds` has it."""
    return " ".join(p if isinstance(p, str) else f"{p.name} ({p:02X}h)" for p in parts)
