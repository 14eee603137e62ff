"""A guest and its drives, for `shell`, the fixture and Robot. See docs/reference/machines.md."""
