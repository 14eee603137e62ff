"""What a controller says of its access to each group of namespaces."""

from nvmelab.device.controller import Controller
from nvmelab.wire import admin
from nvmelab.wire.ana import DESCRIPTOR_SIZE, HEADER_SIZE, AnaLog
from nvmelab.wire.logs import Lid


def ana_log(controller: Controller, *, parameter: int = 0, retain_event: bool = False) -> AnaLog:
    """All of it, in a buffer as large as the controller's limits could make it."""
    largest = HEADER_SIZE + DESCRIPTOR_SIZE * controller.id.nanagrpid + 4 * controller.id.mnan
    size = min(largest, controller.max_transfer)
    command = admin.get_log(Lid.ANA, size, parameter=parameter, retain_event=retain_event)
    return AnaLog(controller.run(command).data)
