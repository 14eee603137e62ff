"""About how long things take, to balance shards and to tell the time left.

The unit is a test on the direct path. Only the ratios matter, which are those under TCG.
"""

from collections.abc import Iterable

from nvmelab.harness.routes import DIRECT, KERNEL, Case, SessionKey

BOOT = 200
_PATHS = {DIRECT: 1, KERNEL: 14}
_THROUGH_LINUX = 2


def of_case(path: str) -> float:
    return _PATHS.get(path, _THROUGH_LINUX)


def of_cases(cases: Iterable[tuple[Case, SessionKey]]) -> float:
    """With a boot for each guest that they need."""
    listed = list(cases)
    boots = {key for _, key in listed if key.kernel}
    return BOOT * len(boots) + sum(of_case(case.route.path) for case, _ in listed)
