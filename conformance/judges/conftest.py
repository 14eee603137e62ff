"""Other people's tests, run unchanged in a guest against the emulator. See docs/judges.md."""

import pytest

pytest.register_assert_rewrite("judging", "fio_output")
