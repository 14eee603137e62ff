"""Measures the figures in docs/results/performance.md. Run it on an otherwise idle machine."""

import argparse
from collections.abc import Callable

from benchmarks import (
    command_sets,
    compute,
    crash,
    fitting,
    flash,
    latency,
    plain,
    preload,
    record,
    shares,
    virtual_time,
)

PARTS: dict[str, Callable[[], None]] = {
    "shares": shares.shares,
    "versus-qemu": plain.versus_qemu,
    "throughput": plain.throughput,
    "protection": plain.protection,
    "start": plain.start,
    "idle": plain.idle,
    "append": command_sets.append,
    "scale": command_sets.scale,
    "depth-1": latency.depth_one,
    "depth-32": latency.depth_many,
    "profiles": latency.profiles,
    "fitted-profile": fitting.fitted_profile,
    "amplification": flash.amplification,
    "flash-cost": flash.flash_cost,
    "virtual-speed": virtual_time.speed,
    "virtual-accuracy": virtual_time.accuracy,
    "virtual-versus-real": virtual_time.versus_real_time,
    "virtual-4tb": virtual_time.large_drive,
    "fdp-waf": virtual_time.fdp_waf,
    "record-cost": record.record_cost,
    "beside-program": compute.beside_program,
    "preload-guest": preload.versus_guest,
    "preload-fio": preload.fio,
    "preload-forwarded": preload.forwarded,
    "preload-files": preload.files,
    "preload-start": preload.start,
    "crash": crash.states,
    "crash-guest": crash.guest_states,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, action="append", help="one part; repeatable")
    for part in parser.parse_args().only or PARTS:
        PARTS[part]()
