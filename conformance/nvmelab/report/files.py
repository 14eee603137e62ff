"""Reads and writes the files of reports and baselines."""

import os
from pathlib import Path

_CHUNK = 1 << 20


def read_at_most(file: Path, limit: int) -> bytearray:
    """Raises ValueError for a larger file, or for a pipe that gives more."""
    data = bytearray()
    with file.open("rb") as stream:
        size = os.fstat(stream.fileno()).st_size
        while size <= limit and (chunk := stream.read(_CHUNK)):
            data += chunk
            size = len(data)
    if size > limit:
        raise ValueError(f"it is larger than {limit >> 20} MiB")
    return data


def replace(file: Path, text: str) -> None:
    """Write the file in one step, so that no reader sees a part of it."""
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f".{file.name}.{os.getpid()}")
    try:
        draft.write_text(text, encoding="utf-8")
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
