"""The emulator's fault rules, for the length of a test. docs/faults.md has their keys."""

import time

WAIT_SECONDS = 30


def eventually(condition, what):
    """Wait for something that nothing announces. Each look should be a round trip, not a spin."""
    deadline = time.monotonic() + WAIT_SECONDS
    while not (answer := condition()):
        assert time.monotonic() < deadline, f"{what} did not happen in {WAIT_SECONDS} s"
        time.sleep(0.01)
    return answer


class Faults:
    def __init__(self, control):
        self._control = control
        self._names = []

    def add(self, command, **keys):
        """A rule for the command with this name, such as "read"."""
        if "status" in keys:
            keys["status"] = hex(keys["status"])
        name = f"kernel_test_{len(self._names)}"
        self._control("fault-add", name=name, rule={"command": command, **keys})
        self._names.append(name)

    def await_held(self, count):
        """Wait until the controller holds this many commands."""

        def held():
            return sum(rule["held"] for rule in self._control("faults"))

        eventually(lambda: held() == count, f"the holding of {count} commands")

    def clear(self):
        """Remove the rules, and let the commands that they hold run."""
        while self._names:
            self._control("fault-remove", name=self._names.pop())
