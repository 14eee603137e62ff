"""Runs the suite on drives that are known to be wrong, to see whether it notices."""
