"""Faults and power cuts on a running emulator. docs/reference/faults.md explains the keys."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from nvmelab import durations
from nvmelab.bench.control import request
from nvmelab.bench.process import Closing


class Rule(Closing):
    """A rule that is in force until it is closed, or its `with` block ends."""

    def __init__(self, control: Callable[..., Any], name: str) -> None:
        self._control = control
        self.name = name

    @property
    def matched(self) -> int:
        return self._count("matched")

    @property
    def fired(self) -> int:
        return self._count("fired")

    @property
    def held(self) -> int:
        """How many commands it is holding now."""
        return self._count("held")

    def release(self) -> int:
        """Run the commands that it holds, and return how many there were."""
        return int(self._control("fault-release", name=self.name))

    def close(self) -> None:
        """Remove it, which releases what it holds."""
        if self._status():
            self._control("fault-remove", name=self.name)

    def _status(self) -> dict[str, Any] | None:
        return next((r for r in self._control("faults") if r["name"] == self.name), None)

    def _count(self, what: str) -> int:
        if not (status := self._status()):
            raise LookupError(f"the rule {self.name} has been removed: ask before closing it")
        return int(status[what])


class Faults:
    """The faults of the emulator that has this control socket. Refusals raise `ControlRefused`."""

    def __init__(self, control: Path | str | Callable[..., Any]) -> None:
        """`control` is the socket, or a function that sends it a command."""
        self._control = control if callable(control) else partial(request, Path(control))

    def add(self, name: str | None = None, **keys: object) -> Rule:
        """Put a rule in force, with the keys of a `[fault.NAME]` table. `lba` may be a range."""
        if isinstance(blocks := keys.get("lba"), range):
            if blocks.step != 1:
                raise ValueError(f"lba={blocks} has gaps: add a rule for each stretch")
            keys["lba"] = f"{blocks.start}-{blocks.stop - 1}"
        # Where rules disagree, the first by name decides. Among unnamed ones, that is the oldest.
        name = name or f"rule_{time.monotonic_ns():020}"
        return Rule(self._control, self._control("fault-add", name=name, rule=keys))

    def rules(self) -> list[Rule]:
        return [Rule(self._control, rule["name"]) for rule in self._control("faults")]

    def longest_delay(self) -> float:
        """The most seconds that the rules can add to one command."""
        delays = (status["rule"].get("delay") for status in self._control("faults"))
        return sum(durations.seconds_in(delay) or 0 for delay in delays if delay)

    def clear(self) -> None:
        """Remove every rule."""
        self._control("fault-remove")

    def set_condition(self, **keys: object) -> dict[str, Any]:
        """Change keys of `[condition]`, and return the table as it was."""
        before: dict[str, Any] = self._control("condition")
        self._control("condition", replace=before | keys)
        return before

    @contextmanager
    def condition(self, **keys: object) -> Iterator[None]:
        """Change keys of `[condition]` for the length of a `with` block."""
        before = self.set_condition(**keys)
        try:
            yield
        finally:
            self.set_condition(**before)

    def fatal(self, controller: int = 0) -> None:
        """Set a controller's fatal status."""
        self._control("fatal", controller=controller)

    def zone(self, nsid: int, zone: int, become: str) -> None:
        """Make a zone "read-only", "offline" or "finished", or "new" again."""
        self._control("zone", nsid=nsid, zone=zone, become=become)

    def power_cut(
        self, seed: int = 1, keep: str = "50%", stay_off: bool = False
    ) -> list[dict[str, int]]:
        """Returns `nsid`, `kept` and `lost` for each namespace that had something in its cache."""
        return list(self._control("power-cut", seed=seed, keep=keep, stay_off=stay_off))

    def lost(self) -> list[dict[str, Any]]:
        """The `nsid` of each piece that the last cut has taken, and the `piece` in words."""
        return list(self._control("lost"))

    def power_on(self) -> None:
        self._control("power-on")

    def is_powered(self) -> bool:
        return bool(self._control("power")["on"])

    def remove(self, seed: int = 1, keep: str = "50%") -> list[dict[str, int]]:
        """Pull the drive out of its slot by surprise. It is a `power_cut` that stays off."""
        return list(self._control("remove", seed=seed, keep=keep))

    def insert(self) -> None:
        """Put the drive back. The host has to find it and set it up again."""
        self._control("insert")
