"""What a test has sent to a device, for the report of a failure."""

import re
from collections import deque

LINES = 40
_COMMAND = re.compile(r" -> (\w+) \(\w+h\)(?:[^[]*\[(\w+) \(\w+h\)\])?")


class History(deque[str]):
    """The last commands and completions, as `wire.text` describes them."""

    def __init__(self) -> None:
        super().__init__(maxlen=LINES)
        self.kinds: set[str] = set()
        """The name of each command so far, of the log, feature or structure in it, and of both."""

    def append(self, line: str) -> None:
        super().append(line)
        if command := _COMMAND.search(line):
            names = [name for name in command.groups() if name]
            self.kinds.update(names, [" ".join(names)])

    def clear(self) -> None:
        super().clear()
        self.kinds.clear()
