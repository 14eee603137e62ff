"""The benches that test modules share. Each costs a boot of every kernel, so there are few."""

from pathlib import Path

from nvmelab.bench.request import Bench

PROFILES = Path(__file__).with_name("profiles")

MANY = Bench("many", PROFILES / "many.toml")
"""A namespace of every kind and layout."""

PLACEMENT = Bench("fdp", "fdp")
"""FDP allows no namespaces but NVM ones, so it cannot join those."""

BARE = Bench("bare", PROFILES / "bare.toml", kernel_options=("nvme.poll_queues=0",))
"""A controller without the optional commands, in a guest without poll queues."""
