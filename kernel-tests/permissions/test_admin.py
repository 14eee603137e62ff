"""Admin commands, and the controller's own ioctls."""

import os

import pytest

from nvmelab.agent import uapi
from nvmelab.agent.outcome import Errno
from nvmelab.agent.passthrough import Request
from nvmelab.agent.process import Syscall
from nvmelab.command import Command
from nvmelab.kernel_tests.passthrough import OK, PASSTHROUGH, PLAIN, ZONED, outcome_of
from nvmelab.kernel_tests.permissions.rules import DRIVER_FEATURES_ARE_RESERVED, UNPRIVILEGED
from nvmelab.needs import on_bench
from nvmelab.wire import Status, admin
from nvmelab.wire.admin import AdminOpcode
from nvmelab.wire.features import Fid
from nvmelab.wire.identify import Cns
from nvmelab.wire.logs import Lid

pytestmark = on_bench(PASSTHROUGH)

OPEN_STRUCTURES = {
    Cns.NAMESPACE: PLAIN,
    Cns.CONTROLLER: 0,
    Cns.SET_NAMESPACE: PLAIN,
    Cns.SET_CONTROLLER: 0,
    Cns.INDEPENDENT_NAMESPACE: PLAIN,
}
"""With the NSID that each takes."""
NVME_IOCTL_SUBSYS_RESET = 0x4E45
VENDOR_OPCODE = 0xC2
POWER_STATE_TRANSITIONS, HOST_MEMORY_BUFFER, KEEP_ALIVE_TIMER = 0x0C, 0x0D, 0x0F


def test_user_identifies_what_io_needs(linux, witness, controller, user, open_as, paths, send):
    """A reader gets the five structures that it takes to form I/O commands, as root does."""
    node = open_as(user, paths["ctrl"], os.O_RDONLY)

    for cns, nsid in OPEN_STRUCTURES.items():
        identify = node.request(admin.identify(cns, nsid))
        result = outcome_of(witness, identify, send)

        assert result == linux.expects(UNPRIVILEGED)
        assert (identify.data() == controller.identify(cns, nsid)) == (result == OK)


def test_other_identify_structures_need_privilege(witness, user_ctrl, send):
    """Every other CNS is refused: the namespace lists and the descriptors among them."""
    others = [cns for cns in Cns if cns not in OPEN_STRUCTURES]

    fates = {
        cns: outcome_of(witness, user_ctrl.request(admin.identify(cns)), send) for cns in others
    }

    assert fates == dict.fromkeys(others, Errno.EACCES)


@pytest.mark.parametrize("ioctl", [Request.ioctl, Request.old_ioctl], ids=["64", "32"])
@pytest.mark.parametrize("kind", ["ng", "block"])
def test_user_identifies_through_a_namespace_node(
    linux, witness, user, open_as, paths, kind, ioctl
):
    """The admin ioctls work on a namespace's nodes, even to identify another namespace."""
    node = open_as(user, paths[kind], os.O_RDONLY)
    foreign, listing = admin.identify(Cns.NAMESPACE, ZONED), admin.identify(Cns.ACTIVE_NAMESPACES)

    assert outcome_of(witness, node.request(foreign), ioctl) == linux.expects(UNPRIVILEGED)
    assert outcome_of(witness, node.request(listing), ioctl) == Errno.EACCES


def test_logs_and_features_need_privilege(witness, ctrl, user_ctrl, send):
    """A user cannot read even the SMART log or a feature. Root can."""
    for command in (admin.get_log(Lid.SMART, 512), admin.get_features(Fid.ARBITRATION)):
        assert outcome_of(witness, user_ctrl.request(command), send) == Errno.EACCES
        assert outcome_of(witness, ctrl.request(command), send) == OK


def test_writable_controller_node_allows_no_change(witness, ns, user_ctrl, send):
    """Write access to /dev/nvmeX does not let a user format, delete, sanitize or set anything."""
    commands = [
        Command(AdminOpcode.FORMAT_NVM, ns.nsid),
        Command(AdminOpcode.NAMESPACE_MANAGEMENT, ns.nsid, cdw10=1),
        Command(AdminOpcode.SANITIZE, cdw10=2),
        admin.set_features(Fid.VOLATILE_WRITE_CACHE, 1),
    ]

    fates = [outcome_of(witness, user_ctrl.request(command), send) for command in commands]

    assert fates == [Errno.EACCES] * len(commands)


def test_vendor_admin_opcode_needs_privilege(witness, ctrl, user_ctrl, send):
    """A vendor's admin command reaches the controller only from root."""
    command = Command(VENDOR_OPCODE)

    assert outcome_of(witness, user_ctrl.request(command, admin=True), send) == Errno.EACCES
    assert outcome_of(witness, ctrl.request(command, admin=True), send) == Status.INVALID_OPCODE


def test_root_sets_an_ordinary_feature(witness, controller, ctrl, send):
    """Set Features is sent for a feature that the driver does not manage."""
    unchanged = admin.set_features(Fid.ARBITRATION, controller.feature(Fid.ARBITRATION))

    assert outcome_of(witness, ctrl.request(unchanged), send) == OK


def test_features_that_the_driver_manages(linux, witness, controller, ctrl, send):
    """Later kernels refuse five Set Features even to root."""
    lacking = (POWER_STATE_TRANSITIONS, HOST_MEMORY_BUFFER, KEEP_ALIVE_TIMER)
    # None changes anything: the drive lacks three, and it is too late to ask for queues.
    commands = [admin.set_features(fid, 0) for fid in (*lacking, Fid.NUMBER_OF_QUEUES)]
    commands.append(admin.set_host_behavior(controller.host_behavior()))
    answers = [*[Status.INVALID_FIELD] * len(lacking), Status.COMMAND_SEQUENCE_ERROR, OK]

    fates = [outcome_of(witness, ctrl.request(command), send) for command in commands]

    reserved = linux.expects(DRIVER_FEATURES_ARE_RESERVED)
    assert fates == ([Errno.EACCES] * len(commands) if reserved else answers)


def test_user_cannot_reset_or_rescan(witness, user, user_ctrl):
    """The three management ioctls are refused, and the controller notices nothing."""
    codes = (uapi.NVME_IOCTL_RESET, NVME_IOCTL_SUBSYS_RESET, uapi.NVME_IOCTL_RESCAN)
    witness.forget()

    results = [user.attempt(Syscall.IOCTL, user_ctrl.descriptor, code) for code in codes]

    assert results == [Errno.EACCES] * len(codes)
    assert witness.commands() == []
