"""The emulator's fault rules, for the length of a test. docs/reference/faults.md has their keys."""

import time

from nvmelab.limits import Deadline

WAIT_SECONDS = 30


def eventually(condition, what):
    """Wait for something that nothing announces. Each look should be a round trip, not a spin."""
    deadline = Deadline(WAIT_SECONDS)
    while not (answer := condition()):
        assert not deadline.passed(), f"{what} did not happen in {WAIT_SECONDS} s"
        time.sleep(0.01)
    return answer


class Rules:
    """A test's own rules among the bench's `Faults`."""

    def __init__(self, faults):
        self._faults = faults
        self._rules = []

    def add(self, command, **keys):
        """A `Rule` for the command with this name, such as "read"."""
        if "status" in keys:
            keys["status"] = hex(keys["status"])
        self._rules.append(rule := self._faults.add(command=command, **keys))
        return rule

    def await_held(self, count):
        """Wait until the controller holds this many commands."""
        what = f"the holding of {count} commands"
        eventually(lambda: sum(rule.held for rule in self._rules) == count, what)

    def clear(self):
        """Remove the rules, and let the commands that they hold run."""
        while self._rules:
            self._rules.pop().close()
