"""NVM Subsystem Reset."""

from nvmelab.needs import spec
from nvmelab.wire.registers import Csts, Register

OCCURRED = Csts.of(nssro=1)


@spec("Base 2.2", "3.1.4.7", "3.7.1", "3.7.2")
def test_subsystem_reset_clears_the_registers(driver, reset_subsystem):
    """Writing "NVMe" to NSSR disables the controller, and clears CC and AQA."""
    reset_subsystem()

    assert (driver.cc, driver.read(Register.AQA), driver.read(Register.NSSR)) == (0, 0, 0)


@spec("Base 2.2", "3.1.4.6")
def test_subsystem_reset_is_reported_until_cleared(driver, reset_subsystem):
    """CSTS.NSSRO is set by a subsystem reset, and cleared by writing 1 to it but not 0."""
    assert not driver.csts.nssro
    reset_subsystem()

    driver.write(Register.CSTS, 0)
    assert driver.csts.nssro
    driver.write(Register.CSTS, OCCURRED)
    assert not driver.csts.nssro


@spec("Base 2.2", "3.7.1")
def test_restart_after_subsystem_reset(driver, ns, reset_subsystem):
    """After a subsystem reset the queues can be made again, and flushed data is there."""
    lba, data = ns.fill(blocks=4)
    ns.flush()

    reset_subsystem()
    driver.initialise()

    assert ns.read(lba, 4) == data
