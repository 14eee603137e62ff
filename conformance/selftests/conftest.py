import signal

import pytest


@pytest.fixture(scope="session", autouse=True)
def interruptible_children():
    """A script's background job ignores SIGINT, and so would the children that tests interrupt."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)
