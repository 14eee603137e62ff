"""What a running program costs the I/O queues."""

from benchmarks.measure import compare, fill, load, uncut

COMPUTE_NSID = 3


def beside_program() -> None:
    work = ("--size=4k", "--pattern=randread", "--span=256M")
    with uncut("compute", [], "mapped") as emulator:
        fill(emulator, *work)
        compare(
            "4 KiB random reads while a program spins, against the same drive without one",
            lambda: load(emulator, *work, f"--beside-program={COMPUTE_NSID}"),
            lambda: load(emulator, *work),
        )
