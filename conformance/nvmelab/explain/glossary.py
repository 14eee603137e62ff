"""What messages call the results of the methods that tests use most.

A key is a class and its attribute, or the name of a function. A part in brackets shows an argument,
and is left out if that is not known. Fields need no entry, since `nvmelab.wire` names them.
"""

from nvmelab.wire.features import Fid
from nvmelab.wire.identify import Cns
from nvmelab.wire.logs import Lid

PARTS = {
    "ZoneStatus.state": "Zone State",
    "ZoneStatus.written": "write pointer's offset",
    "ReservationStatus.kind": "RTYPE",
    "ReservationStatus.keys": "set of registered keys",
    "ReservationStatus.holders": "set of holders' keys",
    "Tags.application": "Application Tag",
    "Tags.storage": "Storage Tag",
    "Tags.reference": "Reference Tag",
    "Pi.guard": "Guard",
}
"""The parts of records whose attributes are not named in the specification's words."""

VALUES = {
    "Completion.status": "the status",
    "Completion.result": "Dword 0 of the completion",
    "Completion.data": "the data returned",
    "Completion.metadata": "the metadata returned",
    "Completion.more": "the More bit of the completion",
    "Completion.do_not_retry": "the Do Not Retry bit of the completion",
    "Completion.arrival": "the completion's place in the order of arrival",
    "CompletionEntry.sq_head": "SQ Head Pointer of the completion",
    "CompletionEntry.sqid": "SQ Identifier of the completion",
    "CompletionEntry.cid": "Command Identifier of the completion",
    "CompletionEntry.phase": "the Phase Tag of the completion",
    "CompletionQueue.slot": "the entry[ in slot {index}] of the completion queue",
    "Controller.identify": "the data of Identify[ {cns}][ for NSID {nsid}]",
    "Controller.version": "VER of Identify Controller (bytes 83:80)",
    "Controller.csi": "the Command Set Identifier[ of namespace {nsid}]",
    "Controller.active_nsids": "the Active Namespace ID list",
    "Controller.command_sets": "the set of supported command sets",
    "Controller.selected_combination": "the selected I/O Command Set Combination",
    "Controller.feature": "the value of the[ {fid}] feature",
    "Controller.log": "the[ {lid}] log page",
    "Controller.errors": "the Error Information log",
    "Namespace.nsid": "the namespace's NSID",
    "Namespace.csi": "the namespace's Command Set Identifier",
    "BlockNamespace.blocks": "NSZE of Identify Namespace (bytes 7:0)",
    "BlockNamespace.block_size": "the block size",
    "BlockNamespace.read": "the data read[ from LBA {lba}]",
    "BlockNamespace.read_blocks": "what was read[ from LBA {lba}]",
    "BlockNamespace.data_of": "the data read",
    "Zone.read": "the data read from[ block {offset} of] the zone[ at LBA {self.start}]",
    "Zone.describe": "the zone descriptor",
    "Zone.standing": "the zone[ at LBA {self.start}]",
    "Zone.append": "the LBA that Zone Append returned",
    "Zone.start": "the zone's first LBA",
    "Zone.capacity": "ZCAP of the zone descriptor (bytes 15:8)",
    "ZonedNamespace.descriptors": "the zone report",
    "KeyValueNamespace.retrieve": "the value retrieved",
    "KeyValueNamespace.page": "the list of keys that List returned",
    "KeyValueNamespace.listing": "the list of keys that List returned",
    "MemoryNamespace.read": "the data read from the memory namespace",
    "ComputeNamespace.execute": "the program's result",
    "ComputeNamespace.sets": "the Memory Range Set list",
    "ComputeNamespace.slots": "the Program List",
    "ReservableNamespace.standing": "the Reservation Status",
    "ReservableNamespace.persists": "the Persist Through Power Loss state",
    "StreamedNamespace.open_streams": "the list of open streams",
    "StreamedNamespace.allocate": "the number of stream resources granted",
    "PlacedNamespace.pids": "the list of placement identifiers",
    "PlacedNamespace.handles": "the list of reclaim unit handles",
    "PlacedNamespace.available": "the table of RUAMW by placement identifier",
    "PlacedNamespace.enabled_events": "the set of enabled FDP events",
    "EnduranceGroup.usage": "the Reclaim Unit Handle Usage log",
    "Driver.read": "the register[ {register}]",
    "Driver.take_interrupts": "the set of interrupt vectors that fired",
    "Driver.next_event": "the completion of the Asynchronous Event Request",
    "Driver.events_so_far": "the list of asynchronous events",
    "ConfigSpace.read": "the PCI register[ {register}]",
    "Buffer.read": "the host's buffer",
    "Scattered.read": "the host's buffer",
    "FormatSetting.of": "the namespace's format",
    "namespace_list": "the Namespace List",
    "identifier_list": "the list of identifiers",
    # Linux
    "Request.data": "the data in the caller's buffer",
    "Request.ioctl": "the result of the ioctl",
    "Process.load": "the data in the caller's buffer",
    "Process.attempt": "the result of the system call[ {number}]",
    "Cqe.res": "the result in the io_uring CQE",
    "Disk.attribute": "the sysfs attribute[ {name}]",
    "Disk.call": "the result of the system call[ {number}]",
    "Disk.fallocate": "the result of fallocate",
    "Disk.fsync": "the result of fsync",
    "Disk.ioctl": "the result of the ioctl",
    "Disk.ioctl_on_range": "the result of the ioctl",
    "Disk.read": "the data read from the block device[ at LBA {lba}]",
    "Disk.try_read": "the result of pread",
    "Disk.write": "the result of pwritev2",
    "Ring.peek": "the list of io_uring CQEs",
    "Ring.poll": "the list of io_uring CQEs",
    "Ring.wait": "the list of io_uring CQEs",
    "Sender.ioctl": "the outcome of the ioctl",
    "Sender.uring": "the outcome in the io_uring CQE",
    "Sender.result": "the outcome in the io_uring CQE",
    "attribute": "the sysfs attribute[ {name}]",
    "outcome": "the outcome of the command",
    "CommandTrace.commands": "the list of commands that reached the drive",
    "CommandTrace.io": "the list of I/O commands that reached the drive",
    "CommandTrace.admin": "the list of admin commands that reached the drive",
    "CommandTrace.counted": "the rise in the drive's counter[ {counter}]",
    "CommandTrace.poll_queues": "the set of poll queues",
    "CommandTrace.interrupts": "the count of interrupts by vector",
}
SELF_EVIDENT = ("BlockNamespace.", "Zone.", "KeyValueNamespace.retrieve", "MemoryNamespace.read")
"""How the keys start whose phrases can be understood without the test's requirement."""
KINDS = {"cns": Cns.NAMESPACE, "fid": Fid.ARBITRATION, "lid": Lid.SMART}
"""For an argument that may be a bare number, a member of the enumeration that names it."""

CLAIMS = {
    "Buffer.untouched": (
        "the host's buffer is untouched",
        "the controller wrote to the host's buffer",
    ),
    "Scattered.surroundings_untouched": (
        "the memory around the host's buffer is untouched",
        "the controller wrote outside the host's buffer",
    ),
    "CompletionQueue.has_new": ("a completion is posted", "no completion is posted"),
    "Driver.interrupted": ("the interrupt is raised", "no interrupt is raised"),
    "KeyValueNamespace.exists": ("the key exists", "the key does not exist"),
}
"""For what answers yes or no: the clause for each answer."""
