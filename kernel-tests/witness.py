"""The device's side of a test: what reached the emulator, on which queue, and its interrupts."""

from dataclasses import dataclass

from nvmelab.errors import LabError

ADMIN_QUEUE = 0


@dataclass
class Seen:
    """A command that the controller fetched."""

    sqid: int
    cid: int
    nsid: int
    opcode: int
    name: str
    """As in the trace, such as "Read" or "DatasetManagement"."""
    detail: str
    time_us: float
    status: int | None = None
    """None unless it has completed."""
    completed_us: float | None = None
    controller: int = 0

    @property
    def fields(self):
        """`detail` by key, so "lba=8 blocks=1 fua" is {"lba": 8, "blocks": 1, "fua": True}."""
        words = (word.partition("=") for word in self.detail.split())
        return {key: _value(text) if equals else True for key, equals, text in words}


def _value(text):
    try:
        return int(text, 0)
    except ValueError:
        return text


class Witness:
    """Everything is counted from its making, or from the last `forget`."""

    def __init__(self, control):
        self._control = control
        self.forget()

    def forget(self):
        """Start afresh. Call it between a test's preparations and its subject."""
        self._control("trace", enable=False)
        self._control("trace", enable=True)
        self._before = self._control("counters")

    def close(self):
        self._control("trace", enable=False)

    def commands(self):
        """Every command, in the order fetched."""
        commands, latest = [], {}
        for entry in self._entries():
            controller = entry.get("controller", 0)
            key = controller, entry["sqid"], entry["cid"]
            if entry["event"] == "command":
                words = (entry[name] for name in ("nsid", "opcode", "name", "detail", "time_us"))
                latest[key] = Seen(*key[1:], *words, controller=controller)
                commands.append(latest[key])
            elif command := latest.pop(key, None):
                command.status, command.completed_us = entry["status"], entry["time_us"]
        return commands

    def io(self, opcode=None):
        """The I/O commands, or those with this opcode."""
        return [c for c in self.commands() if c.sqid != ADMIN_QUEUE and opcode in (None, c.opcode)]

    def admin(self, opcode=None):
        """The admin commands, or those with this opcode."""
        return [c for c in self.commands() if c.sqid == ADMIN_QUEUE and opcode in (None, c.opcode)]

    def vectors(self):
        """The interrupt vector of each submission queue that exists now; None if it is polled."""
        return {queue["sqid"]: queue["vector"] for queue in self._control("counters")["queues"]}

    def poll_queues(self):
        """The identifiers of the submission queues that raise no interrupt."""
        return {sqid for sqid, vector in self.vectors().items() if vector is None}

    def interrupts(self):
        """How many were raised, for each vector that had any."""
        return self._growth("interrupts", "vector", "count")

    def counted(self, nsid, counter):
        """How much a namespace's counter, such as "bytes_deallocated", has grown."""
        return self._growth("namespaces", "nsid", counter).get(nsid, 0)

    def _growth(self, section, key, counter):
        before = {row[key]: row[counter] for row in self._before[section]}
        now = {row[key]: row[counter] for row in self._control("counters")[section]}
        return {name: grown for name in now if (grown := now[name] - before.get(name, 0))}

    def _entries(self):
        after = 0
        while True:
            page = self._control("trace", after=after)
            if page["lost"]:
                raise LabError(f"the emulator's trace has lost {page['lost']} entries of the test")
            yield from page["entries"]
            if (after := after + len(page["entries"])) >= page["newest"]:
                return
