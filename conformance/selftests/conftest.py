import signal

import pytest

from nvmelab import limits


@pytest.fixture(autouse=True)
def usual_limits(monkeypatch):
    """A run in this process sets the limits of its target, which must not outlast its test."""
    monkeypatch.setattr(limits, "current", limits.Limits())


@pytest.fixture(scope="session", autouse=True)
def interruptible_children():
    """A script's background job ignores SIGINT, and so would the children that tests interrupt."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(autouse=True)
def own_undo_journals(tmp_path_factory, monkeypatch):
    """No test reads or leaves a journal in the user's state directory."""
    monkeypatch.setenv("NVMELAB_STATE", str(tmp_path_factory.mktemp("state")))
