"""A clock for `limits` that moves only when something sleeps, so no test of it waits or races."""


class VirtualClock:
    """It stands in for the `time` module."""

    def __init__(self):
        self.now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


class Idle:
    """It stands in for `Overload`, on a machine that takes no time away."""

    def __init__(self, limit, own_work):
        pass

    def owed(self):
        return 0
