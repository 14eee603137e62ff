"""The paths that go through Linux's driver, by way of the agent."""

from nvmelab.agent.client import Agent
from nvmelab.errors import Unsupported
from nvmelab.paths.base import Path
from nvmelab.paths.block import BlockPath
from nvmelab.paths.ioctl import IoctlPath
from nvmelab.paths.kernel_base import RING_ENTRIES
from nvmelab.paths.uring import BIG_ENTRIES, UringPath

_PATHS = {path.name: path for path in (IoctlPath, UringPath, BlockPath)}
_RING_FLAGS = {"uring": BIG_ENTRIES, "block": 0}


def open_path(name: str, agent: Agent) -> Path:
    """The path "ioctl", "uring" or "block". It holds nothing open between commands."""
    return _PATHS[name](agent)


def require_io_uring(name: str, agent: Agent) -> None:
    """Raise `Unsupported` if the path needs io_uring, and a sysctl or a container blocks that."""
    if name in _RING_FLAGS:
        try:
            agent.ring(RING_ENTRIES, _RING_FLAGS[name])
        except OSError as error:
            raise Unsupported(
                f"Linux {agent.release} gives the {name} path no io_uring ({error.strerror})"
            ) from error
