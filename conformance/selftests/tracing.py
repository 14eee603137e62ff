"""Watches a program's syncs with strace."""

import re
import shutil

from nvmelab.bench import cache, debian


def _unpack_strace(output, scratch):
    with debian.archive("trixie") as archive:
        archive.unpack_with_dependencies(["strace"], output)


def strace():
    if found := shutil.which("strace"):
        return [found]
    tree = cache.Entry("strace", "strace", "trixie", _unpack_strace).get()
    return debian.program(tree, "usr/bin/strace")


class Trace:
    """The syncs of a program. strace logs each one before it lets the call return."""

    def __init__(self, directory, *more):
        self._log, self._read = directory / "trace", 0
        options = ["-D", "-f", "-y", "-qq", "-e", "trace=fsync,fdatasync", "-e", "signal=none"]
        self.prefix = [*strace(), *options, *more, "-o", self._log]

    def synced(self):
        """The names of the files that have been synced since the last call."""
        text = self._log.read_text()
        new, self._read = text[self._read :], len(text)
        return set(re.findall(r"sync\(\d+<.*/([^/]+)>\) += 0$", new, re.MULTILINE))
