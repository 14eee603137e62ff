"""Namespaces of the Key Value Command Set."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Self

from nvmelab.command import Command, Completion
from nvmelab.device.controller import Controller
from nvmelab.device.management import scratch_from
from nvmelab.device.namespace import Namespace
from nvmelab.errors import DeviceLacks
from nvmelab.wire import Status, kv
from nvmelab.wire.identify import Cns, Csi
from nvmelab.wire.kv import KvFormat, KvNamespace
from nvmelab.wire.text import require_success

PAGE = 4096
"""The usual size of a list's buffer."""


class KeyValueNamespace(Namespace):
    CSI = Csi.KEY_VALUE

    def __init__(self, controller: Controller, nsid: int, seed: str = "") -> None:
        super().__init__(controller, nsid, seed)
        self._issued: list[bytes] = []

    @classmethod
    @contextmanager
    def created(
        cls, controller: Controller, size: int, format_index: int = 0, seed: str = ""
    ) -> Iterator[Self]:
        """A new namespace of this many bytes, which is deleted afterwards."""
        with scratch_from(controller, kv.create_namespace(size, format_index)) as nsid:
            yield cls(controller, nsid, seed)

    @cached_property
    def id(self) -> KvNamespace:
        return self.identify()

    def identify(self) -> KvNamespace:
        """As it is now, unlike `id`."""
        return KvNamespace(self.controller.identify(Cns.SET_NAMESPACE, self.nsid, csi=self.CSI))

    @property
    def format(self) -> KvFormat:
        """The one in use. KV 1.0 has no field for that, so there it is taken to be the first."""
        return self.id.formats[self.id.format_index]

    @property
    def max_value(self) -> int:
        """The longest value that both the format and one command allow."""
        return min(self.format.max_value, self.controller.max_transfer)

    def obstacle(self) -> str | None:
        return "is write protected" if self.id.write_protected else None

    # Seeded keys and values

    def keys(self, count: int, length: int | None = None) -> list[bytes]:
        """Keys that do not exist and were not issued before; by default the longest allowed."""
        length = length or self.format.max_key
        fresh: list[bytes] = []
        while len(fresh) < count:
            if (key := self.random.randbytes(length)) not in (*self._issued, *fresh):
                fresh.append(key)
        return self.claim(*fresh)

    def key(self, length: int | None = None) -> bytes:
        return self.keys(1, length)[0]

    def claim(self, *keys: bytes) -> list[bytes]:
        """Make sure that these keys do not exist, and have `tidying` delete them."""
        if (longest := max(map(len, keys))) > self.format.max_key:
            raise DeviceLacks(
                f"the test needs keys of {longest} bytes, and the most is {self.format.max_key}"
            )
        self._issued += keys
        self._discard(list(keys))
        return list(keys)

    def pattern(self, size: int) -> bytes:
        """A value that no other call, test or path produces, and that is the same in every run."""
        if size > self.max_value:
            raise DeviceLacks(
                f"the test needs a value of {size} bytes, and the most is {self.max_value}"
            )
        return self.random.randbytes(size)

    def fill(self, size: int = 64) -> tuple[bytes, bytes]:
        """Store a pattern under a new key, and return both."""
        key, value = self.key(), self.pattern(size)
        self.store(key, value)
        return key, value

    @contextmanager
    def tidying(self) -> Iterator[Self]:
        """Afterwards, delete every key that was issued or claimed."""
        try:
            yield self
        finally:
            self._discard(self._issued)

    # Commands

    def store_command(self, key: bytes, value: bytes, options: int = 0) -> Command:
        return kv.store(self.nsid, key, value, options)

    def retrieve_command(self, key: bytes, size: int, options: int = 0) -> Command:
        return kv.retrieve(self.nsid, key, size, options)

    def exist_command(self, key: bytes) -> Command:
        return kv.exist(self.nsid, key)

    def delete_command(self, key: bytes) -> Command:
        return kv.delete(self.nsid, key)

    def list_command(self, start: bytes, size: int = PAGE) -> Command:
        return kv.list_keys(self.nsid, start, size)

    def store(self, key: bytes, value: bytes, options: int = 0) -> None:
        self.run(self.store_command(key, value, options))

    def store_all(self, pairs: Mapping[bytes, bytes]) -> None:
        self.run_all([self.store_command(key, value) for key, value in pairs.items()])

    def retrieve(self, key: bytes) -> bytes:
        """The whole value, by a second command if it is longer than a page."""
        answer = self.run(self.retrieve_command(key, PAGE))
        if value_size(answer) > PAGE:
            answer = self.run(self.retrieve_command(key, value_size(answer)))
        return value_of(answer)

    def exists(self, key: bytes) -> bool:
        command = self.exist_command(key)
        return _found(command, self.submit(command))

    def delete(self, key: bytes) -> None:
        self.run(self.delete_command(key))

    def page(self, start: bytes, size: int = PAGE) -> list[bytes]:
        """The keys that one List returns."""
        return kv.listed_keys(self.run(self.list_command(start, size)).data)

    def listing(self, start: bytes = b"", size: int = PAGE) -> list[bytes]:
        """Keys from `start` on, page by page, to the end or until the list comes round again."""
        found = dict.fromkeys(self.page(start, size))
        known = 0
        while len(found) > known:
            known = len(found)
            found |= dict.fromkeys(self.page(next(reversed(found)), size))
        return list(found)

    def _discard(self, keys: list[bytes]) -> None:
        commands = [self.delete_command(key) for key in keys]
        for command, answer in zip(commands, self.submit_all(commands), strict=True):
            _found(command, answer)


def value_size(answer: Completion) -> int:
    """The full size of the value, from the completion of a Retrieve."""
    return answer.result & 0xFFFF_FFFF


def value_of(answer: Completion) -> bytes:
    """The value retrieved, or as much of it as the Retrieve returned."""
    return answer.data[: value_size(answer)]


def _found(command: Command, answer: Completion) -> bool:
    if answer.status == Status.KEY_DOES_NOT_EXIST:
        return False
    require_success(command, answer, admin=False)
    return True
