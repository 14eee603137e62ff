"""The block layouts that a device offers, and namespaces that have one for a while."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import product

from nvmelab.device.management import (
    BlockFormat,
    block_formats,
    fixes_storage_tags,
    formatted,
    formatting,
    scratch_namespace,
)
from nvmelab.device.namespace import BlockNamespace
from nvmelab.device.protected import ProtectedNamespace
from nvmelab.errors import DeviceLacks
from nvmelab.wire.blocks import Layout
from nvmelab.wire.identify import Oacs
from nvmelab.wire.management import FormatSetting, SecureErase
from nvmelab.wire.pi import Protection

SCRATCH_BYTES = 64 << 20


@dataclass(frozen=True)
class Offer:
    """A layout that can be had, by formatting `ns` or by creating a namespace beside it."""

    ns: BlockNamespace
    setting: FormatSetting
    layout: Layout
    needs_new_namespace: bool

    @property
    def in_use(self) -> bool:
        return self.layout == self.ns.layout


def offers(ns: BlockNamespace) -> list[Offer]:
    """Every layout that the suite can give this namespace or a new one, each once."""
    controller = ns.controller
    can_format = controller.id.oacs & Oacs.FORMAT and not controller.id.format_affects_all
    can_create = controller.id.oacs & Oacs.NAMESPACE_MANAGEMENT
    formats = block_formats(controller, ns.nsid)
    fixed = fixes_storage_tags(controller)
    tagged = {entry.index for entry in formats if entry.storage_tag and fixed}
    found = {ns.layout: Offer(ns, FormatSetting.of(ns.id), ns.layout, False)}
    for entry in formats:
        # Where Format NVM cannot change to a format with storage tags, it cannot change back.
        new = not can_format or bool(tagged & {entry.index, ns.id.format_index})
        if can_create or not new:
            for setting, layout in _variants(ns, entry):
                found.setdefault(layout, Offer(ns, setting, layout, new))
    return list(found.values())


class Layouts:
    """A kind of layout. `name` completes "the device offers no format with ..."."""

    def __init__(self, name: str, wanted: Callable[[Layout], object]) -> None:
        self.name, self.wanted = name, wanted

    def where(self, name: str, wanted: Callable[[Layout], object]) -> "Layouts":
        return Layouts(name, lambda layout: self.wanted(layout) and wanted(layout))

    def offered(self, ns: BlockNamespace) -> list[Offer]:
        """Each layout once, from the first namespace with it. Raises `DeviceLacks` for none."""
        found: dict[Layout, Offer] = {}
        for each in BlockNamespace.usable(ns.controller, ns.seed):
            for offer in offers(each):
                if self.wanted(offer.layout):
                    found.setdefault(offer.layout, offer)
        if not found:
            raise DeviceLacks(f"the device offers no format with {self.name}")
        return list(found.values())


PROTECTED = Layouts("protection information", lambda layout: layout.protection)


def _variants(ns: BlockNamespace, entry: BlockFormat) -> Iterator[tuple[FormatSetting, Layout]]:
    if not entry.metadata:
        yield FormatSetting(entry.index), Layout(entry.block_size)
        return
    places = [False] * ns.id.supports_separate + [True] * ns.id.supports_extended
    positions = [False] * ns.id.supports_pi_last + [True] * ns.id.supports_pi_first
    protections: list[Protection | None] = [None]
    for kind, first in product(ns.id.protection_types, positions):
        pi = Protection(kind, entry.guard, entry.storage_tag, first)
        if pi.size <= entry.metadata and (entry.guard == 16 or entry.block_size >= 4096):
            protections.append(pi)
    for protection, extended in product(protections, places):
        kind, first = (protection.type, protection.first) if protection else (0, False)
        layout = Layout(entry.block_size, entry.metadata, extended, protection)
        yield FormatSetting(entry.index, kind, extended, first), layout


@contextmanager
def laid_out(offer: Offer) -> Iterator[BlockNamespace]:
    """A namespace with the layout. Afterwards, no block is left with bad PI."""
    with ExitStack() as stack:
        if offer.needs_new_namespace:
            yield stack.enter_context(created(offer))
            return
        if not offer.in_use:
            stack.enter_context(formatted(offer.ns.controller, offer.ns.nsid, offer.setting))
        ns = _open(offer, offer.ns.nsid)
        if offer.in_use:
            stack.enter_context(ns.rewriting())
        yield ns


class LayoutSeries(ExitStack):
    """For many layouts in turn. A namespace is not formatted back between two formats of it."""

    _nsid: int | None = None
    """The namespace that does not have its own format now."""

    def laid_out(self, offer: Offer) -> AbstractContextManager[BlockNamespace]:
        needs_format = not (offer.in_use or offer.needs_new_namespace)
        if not needs_format or offer.ns.nsid != self._nsid:
            self._nsid = None
            self.close()
        if not needs_format:
            return laid_out(offer)
        if self._nsid is None:
            self._format = self.enter_context(formatting(offer.ns.controller, offer.ns.nsid))
            self._nsid = offer.ns.nsid
        self._format(offer.setting, SecureErase.NONE)
        return nullcontext(_open(offer, offer.ns.nsid))


@contextmanager
def created(
    offer: Offer, blocks: int | None = None, storage_tag_mask: int | None = None
) -> Iterator[BlockNamespace]:
    """A new namespace with the layout. Raises `Unsupported` if there cannot be one."""
    blocks = blocks or SCRATCH_BYTES // offer.layout.block_size
    with scratch_namespace(
        offer.ns.controller, blocks, offer.setting, storage_tag_mask=storage_tag_mask
    ) as nsid:
        yield _open(offer, nsid)


def _open(offer: Offer, nsid: int) -> BlockNamespace:
    kind = ProtectedNamespace if offer.layout.protection else BlockNamespace
    ns = kind(offer.ns.controller, nsid, f"{offer.ns.seed} {offer.layout}")
    if ns.layout != offer.layout:
        raise AssertionError(f"asked for {offer.layout}, but Identify says {ns.layout}")
    return ns
