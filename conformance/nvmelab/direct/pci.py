"""Configuration space, by register name."""

from nvmelab.direct.link import Link
from nvmelab.errors import DeviceLacks
from nvmelab.wire.pci import Config


class ConfigSpace:
    def __init__(self, link: Link) -> None:
        self._link = link
        self.capabilities: dict[int, int] = {}
        """The offset of each capability, by its identifier."""
        visited = {0}
        offset = self.read(Config.CAP) & 0xFC
        while offset not in visited:
            visited.add(offset)
            following, identifier = divmod(link.read_config(offset, 2), 256)
            self.capabilities.setdefault(identifier, offset)
            offset = following & 0xFC

    def read(self, register: Config) -> int:
        return self._link.read_config(self._locate(register), register.size)

    def write(self, register: Config, value: int) -> None:
        self._link.write_config(self._locate(register), register.size, value)

    def _locate(self, register: Config) -> int:
        if register.capability is None:
            return register.offset
        if register.capability not in self.capabilities:
            raise DeviceLacks(f"the device has no {register.capability.name} capability")
        return self.capabilities[register.capability] + register.offset
