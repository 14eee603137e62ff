"""Two controllers of one subsystem, and Asymmetric Namespace Access."""
