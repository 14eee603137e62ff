"""The bench that a test asks for, when the run's own device or guest will not do."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Bench:
    """Tests with equal benches share a boot."""

    name: str
    """One word, for the report."""
    profile: str | Path | None = None
    """A stock profile or a file, in place of the run's device."""
    settings: tuple[str, ...] = ()
    """As for `--set`, on top of `profile`."""
    kernel_options: tuple[str, ...] = ()
    """For Linux's command line. A module's parameter is written as `nvme.poll_queues=0`."""

    def __post_init__(self) -> None:
        if self.settings and not self.profile:
            raise ValueError(f"the bench {self.name} has settings, so it needs a profile")
