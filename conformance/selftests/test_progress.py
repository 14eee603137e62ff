"""The time left is the time so far, scaled by the cost of what is left."""

import io
from types import SimpleNamespace

import pytest
from reports import result
from rich.console import Console

from nvmelab.harness import costs, progress


@pytest.mark.parametrize("long_wait", [0, 600])
def test_a_log_tells_the_time_left(monkeypatch, long_wait):
    clock = SimpleNamespace(now=100.0)
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock.now)
    plan = {"cases": 8, "cost": 8 * costs.of_case("direct")}
    log = io.StringIO()
    shown = progress.Progress(Console(file=log, width=200), SimpleNamespace(plan=plan, boots=0))

    shown.show("test_a")
    clock.now += 30 + long_wait
    for file, seconds in [("a.py", long_wait), ("a.py", 1), ("b.py", 1)]:
        shown.add(result("test_a", id=f"{file}::test_a", duration=seconds))

    assert log.getvalue() == "[2/8] direct a.py: 2 passed (about 1:30 left)\n"
