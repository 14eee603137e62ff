"""Who else uses a device. A node can have any name, as in a container, so numbers decide."""

import os
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import PurePosixPath

from nvmelab.agent.batch import Batch
from nvmelab.agent.client import Agent
from nvmelab.agent.protocol import Operation, request

Devices = dict[str, str]
"""Linux's own name for each node, by its device as sysfs has it: "block/259:0"."""

_STATX, _AT_FDCWD, _AT_STATX_DONT_SYNC, _STATX_TYPE = 332, -100, 0x4000, 1
_STATUS = struct.Struct("<28xH98x2I120x")
"""The mode, and the major and minor number of the device, in struct statx."""
_KINDS = {0o02: "char", 0o06: "block"}
_LOOP_GET_STATUS64 = 0x4C05
_LOOP_STATUS = struct.Struct("<16xQ208x")
"""The backing file's device number in struct loop_info64."""
_EXPORTS = {
    "nvmet": {
        "nvmet/subsystems/*/namespaces/*/device_path": "(.+)",
        "nvmet/subsystems/*/passthru/device_path": "(.+)",
    },
    "target_core_file": {"target/core/fileio_*/*/info": "File: (.+?)  Size: "},
    "usb_f_mass_storage": {"usb_gadget/*/functions/mass_storage.*/lun.*/file": "(.+)"},
}
"""The modules that open a device without excluding others. Each has files in configfs, and a
pattern finds the device's path in their text."""


def sharing(agent: Agent, devices: Devices) -> str | None:
    """A use that an open with O_EXCL would overlook, such as a virtual machine's."""
    finders = (_processes, _loops, _exports)
    return next((use for finder in finders for use in finder(agent, devices)), None)


def excluding(agent: Agent, devices: Devices) -> str:
    """Why O_EXCL was refused for a disk, the first of these, as far as can be told."""
    for number, place, _ in _mounts(agent):
        if node := devices.get(f"block/{number}"):
            return f"{node} is mounted on {place}; unmount it first"
    swaps = re.findall(r"^/\S+", "".join(agent.read_files("/proc/swaps").values()), re.MULTILINE)
    for device in _devices_at(agent, [_unescape(swap) for swap in swaps]):
        if device in devices:
            return f"{devices[device]} is swap space; turn that off first"
    for device, node in devices.items():
        for holder in agent.read_links(f"/sys/dev/{device}/holders/*"):
            return f"{node} is part of {PurePosixPath(holder).name}; take that apart first"
    disk = next(iter(devices.values()))
    return f"{disk} is mounted or held by something else; see `lsblk {disk}`"


def _processes(agent: Agent, devices: Devices) -> Iterator[str]:
    own = agent.read_links("/proc/self").values()
    files = {
        path: name
        for path, name in agent.read_links("/proc/[0-9]*/fd/*").items()
        if name.startswith("/") and PurePosixPath(path).parts[2] not in own
    }
    for (path, name), device in zip(files.items(), _devices_at(agent, list(files)), strict=True):
        if device in devices:
            process = PurePosixPath(path).parents[1]
            program = "".join(agent.read_files(f"{process}/comm").values())
            alias = "" if name == devices[device] else f" as {name}"
            yield (
                f"{devices[device]} is open in process {process.name} ({program}){alias}; "
                "stop that first"
            )


def _loops(agent: Agent, devices: Devices) -> Iterator[str]:
    for path, file in agent.read_files("/sys/block/loop*/loop/backing_file").items():
        loop = PurePosixPath(path).parts[3]
        if node := devices.get(_backing_device(agent, loop) or "") or _named(agent, file, devices):
            yield f"{node} backs {loop}; detach that first"


def _backing_device(agent: Agent, loop: str) -> str | None:
    """The name of its file may be gone, or be that of another mount namespace."""
    with suppress(OSError), agent.opened(f"/dev/{loop}", os.O_RDONLY) as descriptor:
        batch = Batch(agent)
        status = batch.buffer_filled(_LOOP_STATUS.size, 0)
        batch.ioctl(descriptor, _LOOP_GET_STATUS64, status)
        loaded = batch.load(status)
        (number,) = _LOOP_STATUS.unpack(batch.run()[loaded].data)
        return f"block/{os.major(number)}:{os.minor(number)}"
    return None


def _exports(agent: Agent, devices: Devices) -> Iterator[str]:
    roots = [place for _, place, kind in _mounts(agent) if kind == "configfs"]
    for module, patterns in _EXPORTS.items():
        if not roots and agent.read_files(f"/sys/module/{module}/initstate"):
            yield f"Linux may export it by {module}; mount configfs, so that this can be checked"
        for pattern, expression in patterns.items() if roots else ():
            for path, text in agent.read_files(f"{_literal(roots[0])}/{pattern}").items():
                export = path.rpartition("/")[0]
                switch = agent.read_files(f"{_literal(export)}/enable")
                if "0" in switch.values() or not (file := re.search(expression, text)):
                    continue
                if node := _named(agent, file[1], devices):
                    yield f"{node} is exported by {export}; disable that first"
                elif not _exists(agent, file[1]):
                    yield f"{export} exports {file[1]}, which is not here and so may be this drive"


def _named(agent: Agent, path: str, devices: Devices) -> str | None:
    """The node that a path leads to, if it is one of these."""
    return devices.get(_devices_at(agent, [path])[0] or "")


def _exists(agent: Agent, path: str) -> bool:
    with suppress(OSError), agent.opened(path, os.O_PATH):
        return True
    return False


def _devices_at(agent: Agent, paths: Sequence[str]) -> list[str | None]:
    """It opens nothing, and waits for no network file system. Other files give None."""
    status, name = agent.arena.start, agent.arena.start + _STATUS.size
    call = struct.pack("<6q", _AT_FDCWD, name, _AT_STATX_DONT_SYNC, _STATX_TYPE, status, 0)
    steps = [request(Operation.SYSCALL, _STATX, data=call)]
    steps.append(request(Operation.LOAD, status, _STATUS.size))
    stores = (request(Operation.STORE, name, data=os.fsencode(path) + b"\0") for path in paths)
    replies = agent.channel.exchange([step for store in stores for step in (store, *steps)])
    found: list[str | None] = []
    for called, loaded in zip(replies[1::3], replies[2::3], strict=True):
        mode, major, minor = _STATUS.unpack(loaded.data)
        kind = None if called.result else _KINDS.get(mode >> 12)
        found.append(kind and f"{kind}/{major}:{minor}")
    return found


def _mounts(agent: Agent) -> list[tuple[str, str, str]]:
    """The device number, the place and the type of each."""
    with agent.opened("/proc/self/mountinfo", os.O_RDONLY) as file:
        table = os.fsdecode(agent.drain(file))
    rows = re.findall(r"^\S+ \S+ (\S+) \S+ (\S+) .*? - (\S+)", table, re.MULTILINE)
    return [(number, _unescape(place), kind) for number, place, kind in rows]


def _unescape(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path)


def _literal(path: str) -> str:
    """As a shell pattern that matches only itself."""
    return re.sub(r"[][*?{},\\]", r"\\\g<0>", path)
