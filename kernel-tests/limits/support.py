"""How a transfer was cut up, as the controller saw it."""


def sizes_sent(witness, ns, lba, size):
    """The sizes of the I/O commands, by address. Together they have to cover just this range."""
    extents = sorted((seen.fields["lba"], seen.fields["blocks"]) for seen in witness.io())
    at = lba
    for start, blocks in extents:
        assert start == at, f"the commands leave a gap or overlap: {extents}"
        at += blocks
    assert (at - lba) * ns.block_size == size
    return [blocks * ns.block_size for _, blocks in extents]
