"""What only the emulator can be given: faults, latency and a loss of power."""

import tomllib

from nvmelab.bench.faults import Faults as EmulatorFaults
from nvmelab.bench.faults import Rule
from nvmelab.direct.driver import Driver
from nvmelab.harness.sessions import GuestSession
from nvmelab.machine.target import MachineTarget
from nvmelab.paths.base import Feature
from nvmelab.robot.keywords.base import Keywords, keyword
from nvmelab.wire.registers import Cc


def _typed(keys: dict[str, object]) -> dict[str, object]:
    """As on the command line: a value that is not TOML is text."""

    def convert(value: object) -> object:
        try:
            return tomllib.loads(f"v={value}")["v"] if isinstance(value, str) else value
        except tomllib.TOMLDecodeError:
            return {"true": True, "false": False}.get(str(value).lower(), value)

    return {key: convert(value) for key, value in keys.items()}


def _insert(faults: EmulatorFaults, driver: Driver | None) -> None:
    if not faults.is_powered():
        faults.insert()
        if driver:
            driver.initialise()


class Faults(Keywords):
    @property
    def _driver(self) -> Driver:
        self._case.require(Feature.TRANSPORT)
        driver: Driver = getattr(self._controller.path, "driver")  # noqa: B009
        return driver

    @keyword
    def add_fault(self, **keys: object) -> Rule:
        """Puts a rule of docs/reference/faults.md in force until the test ends, and returns it.

        | ${rule} = | `Add Fault` | command=read | lba=100 | status=unrecovered-read-error |
        | Should Be Equal As Integers | ${rule.fired} | 0 |
        """
        rule = self._case.emulator.faults.add(None, **_typed(keys))
        return self._case.faults.enter_context(rule)

    @keyword
    def remove_fault(self, rule: Rule) -> None:
        """Ends a rule of `Add Fault` early."""
        rule.close()

    @keyword
    def set_condition(self, **keys: object) -> None:
        """Changes the drive's condition until the test ends, as in ``read_only=true``.

        No keyword chooses a namespace that cannot be written, so use one first.
        """
        self._case.faults.enter_context(self._case.emulator.faults.condition(**_typed(keys)))

    @keyword
    def set_latency(self, **keys: object) -> None:
        """Replaces the table of docs/reference/latency.md for this test, as in ``read=5ms``."""
        control = self._case.emulator.control
        before = control("latency")
        control("latency", replace=_typed(keys))
        self._case.faults.callback(control, "latency", replace=before)

    @keyword
    def cut_the_power(self, keep: str = "0%", seed: int = 1) -> None:
        """Cuts the power, and starts the controller again. Direct path only.

        ``keep`` is the chance that each piece of the write cache reaches the media.
        """
        driver = self._driver
        self._case.emulator.faults.power_cut(seed, keep)
        driver.initialise()

    @keyword
    def remove_the_drive(self, keep: str = "0%", seed: int = 1) -> None:
        """Pulls the drive out by surprise, until `Insert The Drive` or the test's end.

        It loses power, and ``keep`` is as for `Cut The Power`. This needs the direct path, or the
        guest of a ``--machine``.
        """
        driver, faults = self._driver_to_restart, self._case.emulator.faults
        faults.remove(seed, keep)
        self._case.faults.callback(_insert, faults, driver)

    @keyword
    def insert_the_drive(self) -> None:
        """Puts the drive back if it is out, and has the host start the controller again."""
        _insert(self._case.emulator.faults, self._driver_to_restart)

    @keyword
    def shut_down_the_controller(self) -> None:
        """Asks for a normal shutdown, and waits for it. Direct path only, on any target."""
        self._driver.shut_down(Cc.NORMAL_SHUTDOWN)

    @keyword
    def reset_the_controller(self) -> None:
        """Disables the controller and starts it again. Direct path only, on any target."""
        self._driver.initialise()

    @property
    def _driver_to_restart(self) -> Driver | None:
        """None in a machine's guest, which follows its drives by itself."""
        in_guest = isinstance(self._case.session, GuestSession)
        in_machine = in_guest and isinstance(self._case.options.target, MachineTarget)
        return None if in_machine else self._driver
