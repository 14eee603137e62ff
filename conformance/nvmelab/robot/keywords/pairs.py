"""The Key Value Command Set."""

from typing import Literal

from nvmelab.device.kv import KeyValueNamespace, value_of
from nvmelab.explain import require_equal
from nvmelab.explain.values import show
from nvmelab.paths.base import Feature
from nvmelab.robot.keywords.base import OK, Expected, Keywords, keyword
from nvmelab.wire import Status
from nvmelab.wire.kv import StoreOption

_CONDITIONS = {
    None: 0,
    "absent": StoreOption.ONLY_IF_ABSENT,
    "present": StoreOption.ONLY_IF_PRESENT,
}


class Pairs(Keywords):
    def _holder_of(self, *keys: bytes) -> KeyValueNamespace:
        self._case.require(Feature.PASSTHROUGH)
        ns = self._namespace(KeyValueNamespace)
        if new := [key for key in keys if self._first_time(f"key {key!r} of {ns.nsid}")]:
            ns.claim(*new)
        return ns

    @keyword
    def store_pair(
        self,
        key: bytes,
        value: bytes,
        *,
        only_if: Literal["absent", "present"] | None = None,
        expect: Expected = OK,
    ) -> None:
        """Stores a value. *A key is deleted* when a test first names it, and when the test ends."""
        ns = self._holder_of(key)
        self._io(ns, ns.store_command(key, value, _CONDITIONS[only_if]), expect)

    @keyword
    def make_value(self, size: int) -> bytes:
        """Returns so many bytes that no other test stores."""
        return self._holder_of().pattern(size)

    @keyword
    def retrieve_value(self, key: bytes, *, expect: Expected = OK) -> bytes:
        """Returns the whole value."""
        ns = self._holder_of(key)
        if expect == OK:
            return ns.retrieve(key)
        return value_of(self._io(ns, ns.retrieve_command(key, 64), expect))

    @keyword
    def value_should_be(self, key: bytes, value: bytes) -> None:
        """Fails unless Retrieve gives exactly this."""
        require_equal(f"the value of the key {show(key)}", self.retrieve_value(key), value)

    @keyword
    def delete_pair(self, key: bytes, *, expect: Expected = OK) -> None:
        """Sends Delete."""
        ns = self._holder_of(key)
        self._io(ns, ns.delete_command(key), expect)

    @keyword
    def key_should_exist(self, key: bytes) -> None:
        """Fails unless Exist succeeds."""
        ns = self._holder_of(key)
        self._io(ns, ns.exist_command(key))

    @keyword
    def key_should_not_exist(self, key: bytes) -> None:
        """Fails unless Exist gives KV Key Does Not Exist."""
        ns = self._holder_of(key)
        self._io(ns, ns.exist_command(key), Status.KEY_DOES_NOT_EXIST)

    @keyword
    def list_should_start_with(self, key: bytes) -> list[bytes]:
        """Sends List from a key, and fails unless that comes first. Returns the page of keys."""
        page = self._holder_of(key).page(key)
        require_equal("the first key that List returned", next(iter(page), None), key)
        return page
