"""Counts the controller's instructions for each command, with valgrind. It uses no clock."""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import table

ROOT = Path(__file__).resolve().parents[1]
COMMANDS = 3200
TOLERANCE = 0.03
PLAIN = "namespace.1.size = '16M'"
RULE = "fault.far = { command = 'read', lba = 1099511627776, status = 'unrecovered-read-error' }"
CASES = {
    "512 B read": (PLAIN, "read", 1, 32),
    "512 B read, depth 1": (PLAIN, "read", 1, 1),
    "512 B read, beside a rule": (f"{PLAIN}\n{RULE}", "read", 1, 32),
    "512 B write": (PLAIN, "write", 1, 32),
    "4 KiB read": (PLAIN, "read", 8, 32),
    "4 KiB write": (PLAIN, "write", 8, 32),
    "No data moved": (f"{PLAIN}\ncontroller.move_data = false", "read", 1, 32),
}


def counts(tree: Path, scratch: Path) -> list[float]:
    """Of each case, for the source in `tree`. Cargo could confuse two trees in one `target`."""
    manifest, target = tree / "emulator/Cargo.toml", tree / "emulator/target"
    build = ["cargo", "build", "--quiet", "--release", "--locked", "--example=cost"]
    build.append("--package=nvmelab-testkit")
    subprocess.run([*build, f"--manifest-path={manifest}", f"--target-dir={target}"], check=True)
    output = scratch / "counts"
    valgrind = ["valgrind", "--quiet", "--tool=callgrind", "--toggle-collect=cost::measured"]
    valgrind += [f"--callgrind-out-file={output}", str(target / "release/examples/cost")]
    found = []
    for case in CASES.values():
        subprocess.run([*valgrind, *map(str, case), str(COMMANDS)], check=True)
        total = re.search(r"^totals: ([1-9]\d*)", output.read_text(), re.MULTILINE)
        if not total:
            sys.exit("valgrind counted nothing: the program must keep its symbols")
        found.append(int(total[1]) / COMMANDS)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--against", metavar="REVISION", help="exit 1 if a count is over 3%% above this commit's"
    )
    revision = parser.parse_args().against
    if not shutil.which("valgrind"):
        sys.exit("valgrind is missing: sudo apt-get install valgrind")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        now = counts(ROOT, scratch)
        if not revision:
            table("Work | Instructions", zip(CASES, map(round, now), strict=True))
            return
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", revision])
        subprocess.run(["tar", "--extract", "-C", scratch], input=archive, check=True)
        before = counts(scratch, scratch)
    rows = list(zip(CASES, now, before, strict=True))
    table(
        f"Work | Instructions | At {revision} | Change",
        ((work, round(new), round(old), f"{new / old - 1:+.1%}") for work, new, old in rows),
    )
    sys.exit(any(new > old * (1 + TOLERANCE) for _, new, old in rows))


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        sys.exit(f"{error.cmd[0]} failed; its message is above")
