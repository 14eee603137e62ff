"""How the SMART log counts a loss of power."""

from nvmelab.needs import spec
from nvmelab.wire.registers import Cc


def counts(controller):
    """The pair of Power Cycles and Unexpected Power Losses."""
    log = controller.smart()
    return log.power_cycles, log.unsafe_shutdowns


@spec("Base 2.2", "5.1.12.1.3")
def test_unexpected_power_loss_is_counted(controller, cut_power):
    """A loss of power without a shutdown counts as a power cycle and as an unexpected loss."""
    cycles, unexpected = counts(controller)

    cut_power()

    assert counts(controller) == (cycles + 1, unexpected + 1)


@spec("Base 2.2", "5.1.12.1.3")
def test_power_loss_after_a_shutdown_is_expected(driver, controller, cut_power):
    """A loss of power after a completed shutdown counts only as a power cycle."""
    cycles, unexpected = counts(controller)
    driver.shut_down(Cc.NORMAL_SHUTDOWN)

    cut_power()

    assert counts(controller) == (cycles + 1, unexpected)
