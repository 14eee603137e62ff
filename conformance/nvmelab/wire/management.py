"""Builders of the commands that format, create, attach and delete namespaces."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Self

from nvmelab.command import Command
from nvmelab.wire.admin import AdminOpcode
from nvmelab.wire.identify import IDENTIFY_SIZE, IdentifyNamespace


@dataclass(frozen=True)
class FormatSetting:
    """What a host chooses when it formats or creates a namespace."""

    index: int = 0
    protection: int = 0
    """The type of protection information; 0 for none."""
    extended: bool = False
    pi_first: bool = False

    @classmethod
    def of(cls, namespace: IdentifyNamespace) -> Self:
        """The setting in use."""
        extended, pi_first = bool(namespace.extended), bool(namespace.pi_first)
        return cls(namespace.format_index, namespace.protection, extended, pi_first)


class SecureErase(IntEnum):
    NONE = 0
    USER_DATA = 1
    CRYPTOGRAPHIC = 2


def format_nvm(nsid: int, setting: FormatSetting, erase: int = SecureErase.NONE) -> Command:
    """Figure 190; NVM 1.2, Figure 90."""
    upper, lower = divmod(setting.index, 16)
    protection = setting.pi_first << 8 | setting.protection << 5
    cdw10 = upper << 12 | erase << 9 | protection | setting.extended << 4 | lower
    return Command(AdminOpcode.FORMAT_NVM, nsid, cdw10=cdw10)


def create_namespace(
    blocks: int,
    setting: FormatSetting,
    *,
    capacity: int | None = None,
    storage_tag_mask: int = 0,
    endurance_group: int = 0,
    csi: int = 0,
    handles: Sequence[int] = (),
    shared: bool = False,
    ana_group: int = 0,
) -> Command:
    """NVM 1.2, Figure 125. `capacity` is NCAP, by default the same as the size.

    `handles` is the Placement Handle List.
    """
    upper, lower = divmod(setting.index, 16)
    data = bytearray(IDENTIFY_SIZE)
    struct.pack_into("<QQ", data, 0, blocks, blocks if capacity is None else capacity)
    data[26] = upper << 5 | setting.extended << 4 | lower
    data[29] = setting.pi_first << 3 | setting.protection
    data[30] = shared
    struct.pack_into("<I", data, 92, ana_group)
    struct.pack_into("<H", data, 102, endurance_group)
    struct.pack_into("<Q", data, 384, storage_tag_mask)
    struct.pack_into("<H", data, 392, len(handles))
    struct.pack_into(f"<{len(handles)}H", data, 512, *handles)
    return Command(AdminOpcode.NAMESPACE_MANAGEMENT, cdw11=csi << 24, data=bytes(data))


def delete_namespace(nsid: int) -> Command:
    return Command(AdminOpcode.NAMESPACE_MANAGEMENT, nsid, cdw10=1)


def attach(nsid: int, controllers: Sequence[int]) -> Command:
    return Command(AdminOpcode.NAMESPACE_ATTACHMENT, nsid, data=_controller_list(controllers))


def detach(nsid: int, controllers: Sequence[int]) -> Command:
    data = _controller_list(controllers)
    return Command(AdminOpcode.NAMESPACE_ATTACHMENT, nsid, cdw10=1, data=data)


def _controller_list(controllers: Sequence[int]) -> bytes:
    """Figure 138."""
    entries = struct.pack(f"<{1 + len(controllers)}H", len(controllers), *controllers)
    return entries.ljust(IDENTIFY_SIZE, b"\0")
