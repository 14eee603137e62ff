"""How large, scattered and unaligned a transfer may be."""
