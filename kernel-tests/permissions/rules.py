"""What each kernel lets a process without CAP_SYS_ADMIN do."""

from nvmelab.agent.outcome import Errno
from nvmelab.kernel_tests.expectations import ByVersion
from nvmelab.kernel_tests.passthrough import OK

USER = 1000

UNPRIVILEGED = ByVersion(Errno.EACCES, {"6.2": OK})
"""The outcome of a command that is harmless, or that the open mode covers."""
MALFORMED = ByVersion(Errno.EACCES, {"6.2": Errno.EINVAL})
"""Of one that nobody may send. At first the privilege was checked before anything else."""
UNCHECKED_SUBMIT_IO = ByVersion(OK, {"6.12.110": Errno.EACCES, "6.13": OK, "7.3": Errno.EACCES})
"""Of a SUBMIT_IO that any other interface would refuse."""
OLD_IOCTL_ON_A_PARTITION = ByVersion(Errno.EACCES, {"6.2": OK, "7.3.6": Errno.EACCES})
DRIVER_FEATURES_ARE_RESERVED = ByVersion(False, {"6.12.110": True, "6.13": False, "7.3": True})
"""Whether Set Features is refused, even to root, for what the driver manages."""
