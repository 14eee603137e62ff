"""Robot Framework: the keyword library, the acceptance suites and their runner.

See docs/reference/robot.md.
"""

from nvmelab.robot.library import NVMe

__all__ = ["NVMe"]
