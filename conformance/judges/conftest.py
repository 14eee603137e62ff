"""Other people's tests, run unchanged against the emulator. See docs/results/judges.md."""

import pytest

pytest.register_assert_rewrite("judging", "fio_output", "unprivileged")

from unprivileged import place, run  # noqa: E402, F401
