"""From what a drive says of itself to a profile like it. See docs/reference/clone.md."""
