"""Reads a recording into steps. The emulator has said what is atomic, and when it is safe."""

import json
import os
import stat
from collections import defaultdict, deque
from collections.abc import Hashable
from pathlib import Path
from typing import Any

from nvmelab.crash.files import Attributes, Edit, File, Naming, read_base
from nvmelab.crash.steps import NEVER, Kind, Span, State, Step
from nvmelab.errors import LabError

EVENTS, OUTPUT, BASE, INODES = "events", "output", "base", "inodes.json"
"""What a recording's directory holds. The last two are for a served directory."""
MOST_OUTPUT = 64 << 20
_NAMES = "names"
"""The chain of the changes to directories, which a journal keeps in order."""

Event = dict[str, Any]


class Recording:
    def __init__(self, directory: Path, lose_names: bool = False) -> None:
        self.directory = directory
        self.steps: list[Step] = []
        self.root: File | None = None
        self.has_zones = False
        if (directory / OUTPUT).stat().st_size > MOST_OUTPUT:
            raise LabError("the workload has printed over 64 MiB: have it print less")
        self.output = (directory / OUTPUT).read_bytes()
        self._lose_names = lose_names
        self._files: dict[int, File] = {}
        self._at_risk: dict[int, Step] = {}
        self._chains: defaultdict[Hashable, deque[Step]] = defaultdict(deque)
        self._line = self._printed = 0
        if (directory / INODES).exists():
            numbers = json.loads((directory / INODES).read_text())
            self._files = read_base(directory / BASE, numbers)
            self.root = self._files[numbers["."]]
        self._read()

    def output_in(self, state: State) -> bytes:
        return self.output[: self.steps[state.point - 1].printed] if state.point else b""

    def address(self, state: State) -> tuple[int, list[tuple[int, int]]]:
        """The line before which the power is cut, and the line and start of each lost piece."""
        line = self.steps[state.point].line if state.point < len(self.steps) else self._line
        return line, sorted((piece.step.line, piece.start) for piece in state.lost)

    def _read(self) -> None:
        has_started = False
        with (self.directory / EVENTS).open("rb") as stream:
            for self._line, text in enumerate(iter(stream.readline, b"")):
                event = json.loads(text)
                data, name = stream.read(event["length"]), event["event"].replace("-", "_")
                if has_started:
                    self._follow_output(min(event["printed"], len(self.output)))
                    if name == "end":
                        return
                    getattr(self, f"_on_{name}")(event, data)
                has_started |= name == "start"
        raise LabError(f"{self.directory / EVENTS} is cut short: record the workload again")

    def _add(self, kind: Kind, action: str, place: str = "", unit: str = "") -> Step:
        label = (self.steps[-1].label if self.steps else 0) + (kind != "safe")
        self.steps.append(
            Step(len(self.steps), label, self._line, self._printed, kind, action, place, unit)
        )
        return self.steps[-1]

    def _add_change(self, action: str, place: str, unit: str = "", chain: Hashable = None) -> Step:
        step = self._at_risk[self._line] = self._add("change", action, place, unit)
        if chain is not None:
            step.chain = chain
            self._chains[chain].append(step)
        return step

    def _follow_output(self, printed: int) -> None:
        if printed > self._printed:
            text, self._printed = self.output[self._printed : printed], printed
            self._add("output", text.decode(errors="replace"))

    def _settle_chain(self, chain: Hashable, through: int) -> None:
        """The newest step puts a chain on the media, as far as one of its steps."""
        waiting = self._chains[chain]
        while waiting and waiting[0].number <= through:
            waiting.popleft().safe_at = len(self.steps) - 1

    def _on_safe(self, event: Event, data: bytes) -> None:
        if step := self._at_risk.pop(event["change"], None):
            if self.steps[-1].kind not in ("flush", "safe"):
                self._add("safe", "")
            step.safe_at = min(step.safe_at, len(self.steps) - 1)
            self._settle_chain(step.chain, step.number)

    def _on_flush(self, event: Event, data: bytes, action: str = "") -> None:
        if event.get("nsid"):
            self._add("flush", "flush", f"namespace {event['nsid']}")
        elif event["file"] is None:
            self._add("flush", "sync")
            self._settle_chain(_NAMES, NEVER)
        else:
            file = self._file(event["file"])
            self._add("flush", action or "fsync", file.path)
            self._settle_chain(_NAMES, file.last_naming)

    def _on_fua(self, event: Event, data: bytes) -> None:
        if event["file"] is None:
            self._add("flush", "FUA")
        else:
            self._on_flush(event, data, "write through")

    def _on_blocks(self, event: Event, data: bytes) -> None:
        nsid, zone = event["nsid"], event["zone"]
        action = "deallocate" if event["deallocates"] else "write"
        place, chain = f"namespace {nsid}", None
        if zone is not None:
            place, chain, self.has_zones = f"{place} zone {zone}", (nsid, zone), True
        step = self._add_change(action, place, "blocks", chain)
        for start, end, value in event["pieces"]:
            # A zone's write also moves its pointer, so it is like no other write.
            step.add_piece(Span(nsid, (value, chain and step.number), start, end))

    def _on_zone(self, event: Event, data: bytes) -> None:
        nsid, zone, self.has_zones = event["nsid"], event["zone"], True
        action = {"Empty": "reset", "Full": "finish"}.get(event["state"], "change")
        step = self._add("change", action, f"namespace {nsid} zone {zone}")
        step.certain.append(Span((nsid, zone), step.number))
        self._settle_chain((nsid, zone), NEVER)

    def _on_pair(self, event: Event, data: bytes) -> None:
        key = bytes(event["key"])
        place = f"namespace {event['nsid']} key {repr(key).removeprefix('b')}"
        step = self._add_change("delete" if event["deletes"] else "store", place)
        step.add_piece(Span((event["nsid"], key), event["sum"]))

    def _on_namespaces(self, event: Event, data: bytes) -> None:
        raise LabError("the workload has formatted or changed a namespace: do that in the set-up")

    def _on_power_cut(self, event: Event, data: bytes) -> None:
        raise LabError("the power was cut during the workload: remove the rule that does that")

    def _file(self, number: int) -> File:
        if number not in self._files:
            raise LabError("the workload has used a file that it did not make in the directory")
        return self._files[number]

    def _on_bytes(self, event: Event, data: bytes) -> None:
        file, first = self._file(event["file"]), event["pieces"][0][0]
        step = self._add_change("write", file.path, "bytes")
        size = max(file.size, first + len(data))
        step.certain.append(Span((file, "size"), size))
        for start, end, value in event["pieces"]:
            piece = step.add_piece(Span(file, value, start, end))
            part = data[start - first : end - first]
            file.edits.append(Edit(step.number, size, start, end, part, piece))

    def _on_truncate(self, event: Event, data: bytes) -> None:
        self._resize(event, f"truncate (to {event['size']} bytes)", event["size"], NEVER)

    def _on_allocate(self, event: Event, data: bytes) -> None:
        self._resize(event, "fallocate", *event["zeroed"] or (0, 0))

    def _resize(self, event: Event, action: str, start: int, end: int) -> None:
        """From `start` to `end` the file becomes zeroes."""
        file = self._file(event["file"])
        step = self._add("change", action, file.path)
        step.certain += [Span((file, "size"), event["size"]), Span(file, None, start, end)]
        file.edits.append(Edit(step.number, event["size"], start, end))

    def _on_file(self, event: Event, data: bytes) -> None:
        attributes = Attributes(*event["attributes"])
        if event["is_new"]:
            file = File([(-1, attributes)], "(no name)", bytes(event["target"]))
            self._files[event["file"]] = file
        else:
            file = self._file(event["file"])
            step = self._add("change", f"set mode {stat.S_IMODE(attributes.mode):o} of", file.path)
            step.certain.append(Span((file, "attributes"), attributes))
            file.attributes.append((step.number, attributes))

    def _on_names(self, event: Event, data: bytes) -> None:
        step = self._add_change(event["call"], "", chain=_NAMES)
        piece, paths = step.add_piece(), []
        for parent_number, letters, number in event["names"]:
            parent, name = self._file(parent_number), bytes(letters)
            file = None if number is None else self._file(number)
            paths.append(str(Path(parent.path, os.fsdecode(name))))
            parent.namings.append(Naming(piece, name, file))
            piece.spans.append(Span((parent, name), file))
            parent.last_naming = step.number
            if file:
                file.path, file.last_naming = paths[-1], step.number
        step.place = " to ".join(paths)
        if not self._lose_names and event["call"] != "rename":
            self._settle_chain(_NAMES, step.number)
