"""Runs a test on the layouts that a device offers, by formatting or creating namespaces.

The direct path tries every format. A rescan is slow in a guest, so there a test gets one layout,
the current one if that suits it.
"""

import functools
from collections import defaultdict

import pytest

from nvmelab.device.layouts import LayoutSeries, offers
from nvmelab.errors import Unsupported
from nvmelab.needs import lengthy
from nvmelab.paths.base import FEATURES, Feature


def on_layouts(layouts, *, thorough=False):
    """Give the test a namespace of each chosen layout in turn, as `ns`.

    A `thorough` test gets one of every shape in a guest too.
    """

    def decorate(test):
        @functools.wraps(test)
        def wrapper(ns, **others):
            sweep(ns, layouts, functools.partial(test, **others), thorough=thorough)

        return lengthy(wrapper)

    return decorate


def sweep(ns, layouts, test, *, thorough=False):
    """Run `test` on each chosen layout. It is skipped only if it skips on all of them."""
    __tracebackhide__ = True
    chosen, skips = _choose(ns, layouts, thorough), []
    with LayoutSeries() as series:
        for offer in chosen:
            try:
                with series.laid_out(offer) as formatted:
                    test(formatted)
            except (Unsupported, pytest.skip.Exception) as skip:
                skips.append(skip)
            except AssertionError as error:
                error.add_note(f"with {offer.layout}")
                raise
    if len(skips) == len(chosen):
        raise skips[0]


def _choose(ns, layouts, thorough):
    direct = Feature.TRANSPORT in FEATURES[ns.controller.path.name]
    if not (direct or thorough) and layouts.wanted(ns.layout):
        return [offer for offer in offers(ns) if offer.in_use]
    offered = layouts.offered(ns)
    if direct:
        return _every_format(ns, offered)
    return [ns.random.choice(group) for group in _grouped(offered, _shape if thorough else type)]


def _every_format(ns, offered):
    """Of formats that differ only in their storage tag's size, one gets every setting."""
    chosen, covered = [], set()
    for group in _grouped(offered, lambda offer: (offer.ns.nsid, offer.setting.index)):
        shapes = frozenset(map(_shape, group))
        chosen += [ns.random.choice(group)] if shapes in covered else group
        covered.add(shapes)
    return chosen


def _shape(offer):
    layout, pi = offer.layout, offer.layout.protection
    fields = pi and (pi.guard_bits, pi.first, pi.storage_bits > 0, pi.reference_bits > 0)
    return layout.block_size, layout.metadata_size, layout.extended, fields


def _grouped(offered, key):
    groups = defaultdict(list)
    for offer in offered:
        groups[key(offer)].append(offer)
    return groups.values()
