"""One command and one result, whatever the path."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Command:
    """An NVMe command without the fields that a driver owns: identifier and data pointers."""

    opcode: int
    nsid: int = 0
    cdw2: int = 0
    cdw3: int = 0
    cdw10: int = 0
    cdw11: int = 0
    cdw12: int = 0
    cdw13: int = 0
    cdw14: int = 0
    cdw15: int = 0
    data: bytes = b""
    """Sent to the controller."""
    metadata: bytes = b""
    """Sent to the controller in a separate buffer."""
    receive: int = 0
    """Size of the buffer for data from the controller."""
    receive_metadata: int = 0
    """Size of the separate buffer for metadata from the controller."""
    cdw4: int = 0
    """For a command that uses the metadata pointer's place. Only the direct path carries it."""
    estimate: float = field(default=0, compare=False, kw_only=True)
    """The seconds that the drive says it may take, if it says. They are not sent."""


@dataclass(frozen=True)
class Completion:
    """What came back."""

    status: int
    """Status code type in bits 10:8, status code in bits 7:0."""
    result: int = 0
    """Dword 0, with dword 1 in the upper half."""
    more: bool = False
    do_not_retry: bool = False
    data: bytes = b""
    metadata: bytes = b""
    arrival: int = field(default=0, compare=False, kw_only=True)
    """Orders the completions of commands that were in flight together: the lower came first."""

    @classmethod
    def from_status_field(
        cls, word: int, result: int = 0, data: bytes = b"", metadata: bytes = b""
    ) -> "Completion":
        """Decode the 15-bit status field: completion dword 3, bits 31:17."""
        more, do_not_retry = bool(word & 1 << 13), bool(word & 1 << 14)
        return cls(word & 0x7FF, result, more, do_not_retry, data, metadata)
