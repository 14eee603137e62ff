"""Exploring the states in which a power cut may leave a program."""

import tempfile
from pathlib import Path

from robot.api import deco, logger
from robot.libraries.BuiltIn import BuiltIn

from nvmelab.crash.job import USUAL_MACHINE, Job
from nvmelab.crash.run import explore
from nvmelab.errors import LabError, logs_as_text
from nvmelab.report.text import printable
from nvmelab.robot.keywords.base import Keywords
from nvmelab.testbed import describe


class Crashes(Keywords):
    @deco.keyword(tags=["crashes"])
    def workload_should_survive_power_cuts(
        self,
        workload: str,
        check: str,
        setup: str | None = None,
        directory: str | None = None,
        guest: bool = False,
        lose_names: bool = False,
        profile: str | None = None,
        settings: list[str] | None = None,
        states: int | None = None,
        seed: int = 1,
        jobs: int = 1,
        timeout: float | None = None,
    ) -> None:
        """Does what ``nvmelab crash`` does, on a drive of its own. See docs/reference/crash.md.

        The commands are lines for the shell. The report goes to a new ``crash-*`` directory beside
        Robot's log.

        | `Workload Should Survive Power Cuts` | ./save data | ./verify data | directory=data |
        """
        drive = {"machine": USUAL_MACHINE, "profile": profile, "settings": settings}
        machine = describe(drive, Path.cwd())
        job = Job(
            workload,
            check,
            setup,
            directory,
            guest,
            lose_names,
            machine,
            states,
            seed,
            jobs,
            timeout,
        )
        out = tempfile.mkdtemp(prefix="crash-", dir=BuiltIn().get_variable_value("${OUTPUT DIR}"))
        try:
            report = explore(job, Path(out))
        except LabError as error:
            logger.info(printable(logs_as_text(error.logs)))
            raise
        # Only the verdict is a step of the test, since the search has time limits of its own.
        with self._case.step():
            if report.findings.failures:
                raise AssertionError(report.text())
        logger.info(report.text())
