"""The flash model: its write amplification and its memory."""

import math

from benchmarks.measure import (
    PAGE,
    overwrite,
    resident_mebibytes,
    table,
    uncut,
    watch_amplification,
)

SPARES = (7, 28)
NO_DATA = "controller.move_data=false"
LARGE = 16 << 30


def closed_form(spare: float) -> float:
    """For uniform writes and large units, a victim's valid share v is exp(-(1 + spare)(1 - v))."""
    valid = 0.0
    for _ in range(1000):
        valid = math.exp(-(1 + spare) * (1 - valid))
    return 1 / (1 - valid)


def amplification() -> None:
    rows = []
    for spare in SPARES:
        with uncut("fdp", [f"flash.spare={spare}%"]) as emulator:
            overwrite(emulator, 3, seed=1)
            since = watch_amplification(emulator)
            overwrite(emulator, 2, seed=2)
            measured, expected = since(), closed_form(spare / 100)
        error = measured / expected - 1
        rows.append((f"{spare}%", f"{measured:.2f}", f"{expected:.2f}", f"{error:+.1%}"))
    table("Spare | Write amplification | Closed form | Difference", rows)


def _aged_mebibytes(*settings: str) -> float:
    with uncut("nvm", [f"namespace.1.size={LARGE}", NO_DATA, *settings]) as emulator:
        overwrite(emulator, 1, seed=1, size=128 << 10)
        return resident_mebibytes(emulator.pid)


def flash_cost() -> None:
    plain = _aged_mebibytes()
    added = {spare: _aged_mebibytes(f"flash.spare={spare}%") - plain for spare in SPARES}
    table(
        f"Spare | Added memory for {LARGE >> 30} GiB | For each 4 KiB",
        (
            (f"{spare}%", f"{mebibytes:.1f} MiB", f"{mebibytes * 2**20 / (LARGE / PAGE):.2f} B")
            for spare, mebibytes in added.items()
        ),
    )
