"""What Linux logs during a test. A warning about storage that was not foreseen fails the test."""

import re

import pytest

from nvmelab.harness.sessions import UnforeseenWarning

# A busy host makes a guest warn of its clocks and timers, which says nothing about the device.
STORAGE = re.compile(r"nvme|\bblk|I/O error|io_uring|ext4|jbd2|DMA|WARNING|BUG", re.IGNORECASE)
# Linux 6.12 says the first to any controller that lacks optional kinds of SGL.
_HARMLESS = r"using unchecked (meta)?data buffer|callbacks suppressed"

FAILED_IO = r"\(sct 0x| error, dev nvme"
"""What the driver and the block layer say of block I/O that fails, with verbose errors or not."""


def may_log(*patterns):
    """Marks a test that provokes warnings which match these regular expressions."""
    return pytest.mark.may_log(*patterns)


class WatchedLog:
    def __init__(self, messages, allowed):
        self._messages = messages
        self._allowed = [_HARMLESS, *allowed]
        self._judged = 0

    def matching(self, pattern):
        """The kernel messages that match, as text. They are the test's own, of any level."""
        return [message.text for message in self._messages() if re.search(pattern, message.text)]

    def judge(self):
        """Fail on the unforeseen warnings since the last call."""
        fresh = self._messages()[self._judged :]
        self._judged += len(fresh)
        warnings = [
            str(message)
            for message in fresh
            if message.is_warning
            and STORAGE.search(message.text)
            and not any(re.search(pattern, message.text) for pattern in self._allowed)
        ]
        if warnings:
            raise UnforeseenWarning("Linux logged a warning: " + "\n".join(warnings))
