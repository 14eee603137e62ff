"""The listener that gives each Robot test its `RobotCase`."""

import argparse
import shlex
import sys
from typing import ClassVar, NoReturn

from robot import result, running
from robot.libraries.BuiltIn import BuiltIn

from nvmelab.errors import LabError, logs_as_text
from nvmelab.harness.manager import SessionManager
from nvmelab.harness.options import Options, add_options
from nvmelab.harness.planning import Declared
from nvmelab.harness.routes import Case, Route
from nvmelab.report.text import printable
from nvmelab.robot.case import RobotCase
from nvmelab.robot.outcome import conclude
from nvmelab.robot.plan import id_of, name_of_file
from nvmelab.robot.tags import declared_by

OPTIONS = "${NVMELAB_OPTIONS}"


class Listener:
    """Alone, it serves Robot's own `robot` command. `nvmelab robot` extends it."""

    ROBOT_LISTENER_API_VERSION = 3
    provided: ClassVar["Listener | None"] = None
    """The one that the library is to use, in place of its own."""

    def __init__(self, options: Options | None = None) -> None:
        self._options = options
        self._manager: SessionManager | None = None
        self._case: RobotCase | None = None
        self._refusal: LabError | None = None
        self._places: dict[int, str] = {}

    @property
    def options(self) -> Options:
        self._options = self._options or _from_variable()
        return self._options

    @property
    def manager(self) -> SessionManager:
        self._manager = self._manager or SessionManager(
            self.options.target, self.options.kernel_options, self.options.timeout
        )
        return self._manager

    @property
    def case(self) -> RobotCase:
        if self._case:
            return self._case
        raise self._refusal or LabError(
            "NVMe keywords work only in a test, its setup and its teardown, with the library "
            "imported under Settings: use Test Setup in place of Suite Setup"
        )

    def route_for(self, declared: Declared) -> Route:
        routes = [route for route in self.options.routes() if declared.is_for(route)]
        if not routes:
            raise LabError(f"the test needs a guest: give {OPTIONS} a --path other than direct")
        return routes[0]

    def start_test(self, data: running.TestCase, test: result.TestCase) -> None:
        self._places.clear()
        try:
            declared = declared_by(data, test.tags)
            case = Case(id_of(data), "", self.route_for(declared))
            self._case = RobotCase(self.manager, self.options, case, declared)
        except LabError as error:
            self._refusal = error

    def end_keyword(self, data: running.Keyword, keyword: result.Keyword) -> None:
        if keyword.failed and data.lineno:
            self._places[id(keyword)] = f"{name_of_file(data.source)}:{data.lineno}: "

    def end_test(self, data: running.TestCase, test: result.TestCase) -> None:
        case, self._case, self._refusal = self._case, None, None
        if case:
            conclude(case, test, self._places)
            self.record(case, data, test)

    def record(self, case: RobotCase, data: running.TestCase, test: result.TestCase) -> None:
        """Put the evidence of a failure in Robot's log."""
        if test.failed:
            logs = {"last commands": "\n".join(case.commands), **case.logs}
            BuiltIn().log(logs_as_text({title: text for title, text in logs.items() if text}))

    def close(self) -> None:
        if self._manager:
            self._manager.close()
            # `nvmelab robot` has them in its summary.
            for change in self._manager.left_changed if type(self) is Listener else ():
                print(printable(f"nvmelab: left changed: {change}"), file=sys.__stderr__)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise LabError(f"{OPTIONS}: {message}")


def _from_variable() -> Options:
    parser = _Parser(add_help=False)
    add_options(parser.add_argument)
    parser.set_defaults(nvmelab_out="")
    try:
        given = parser.parse_args(shlex.split(str(BuiltIn().get_variable_value(OPTIONS, ""))))
    except ValueError as error:
        parser.error(str(error))
    options = Options.parse(given)
    if given.nvmelab_out or options.kernels[1:] or (given.nvmelab_path and options.paths[1:]):
        parser.error("--out, and more than one path or kernel, are for `nvmelab robot`")
    return options
