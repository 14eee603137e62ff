"""The `nvme` and `nvme_crash` fixtures, for other projects' tests. See docs/reference/fixtures.md.

pytest loads this in every project of the environment, so it imports the rest only when used.
"""

import sys
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from nvmelab.testbed import Testbed


def pytest_configure(config: pytest.Config) -> None:
    text = "nvme(profile, settings, kernel, machine, ...): what nvmelab's nvme fixture starts"
    config.addinivalue_line("markers", text)


@pytest.fixture
def nvme(request: pytest.FixtureRequest) -> Iterator["Testbed"]:
    """A new emulated NVMe drive, with fault control and a Linux guest that boots on first use.

    Choose them with `@pytest.mark.nvme(profile=..., settings=..., kernel=...)`.
    """
    from nvmelab.errors import LabError, logs_as_text
    from nvmelab.testbed import Testbed, describe

    try:
        testbed = Testbed(machine=describe(_choices(request.node), request.path.parent))
    except LabError as error:
        message = f"nvmelab: {error}\n{logs_as_text(error.logs)}".rstrip()
        raise pytest.fail.Exception(message, pytrace=False) from None
    with testbed:
        yield testbed


@pytest.fixture
def nvme_crash(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Callable[..., None]:
    """`nvme_crash(workload, check=..., directory=...)` fails the test if a power cut can break it.

    It takes the options of `nvmelab crash`, and the drive of `@pytest.mark.nvme`.
    """
    from nvmelab.crash.job import USUAL_MACHINE, Command, Job
    from nvmelab.crash.run import explore
    from nvmelab.errors import LabError, logs_as_text
    from nvmelab.report.text import printable
    from nvmelab.testbed import describe

    def require_survival(workload: Command, out: str | Path | None = None, **keys: Any) -> None:
        __tracebackhide__ = True
        try:
            choices = {"machine": USUAL_MACHINE} | _choices(request.node)
            job = Job(workload, machine=describe(choices, request.path.parent), **keys)
            report = explore(job, Path(out or tmp_path_factory.mktemp("crash-report")))
        except LabError as error:
            message = printable(f"nvmelab: {error}\n{logs_as_text(error.logs)}".rstrip())
            raise pytest.fail.Exception(message, pytrace=False) from None
        if report.findings.failures:
            pytest.fail(report.text(), pytrace=False)

    return require_survival


def _choices(item: pytest.Item) -> dict[str, Any]:
    """Each key from the closest marker that has it. Settings add up."""
    from nvmelab.errors import LabError
    from nvmelab.machine.description import DRIVE_KEYS, MACHINE_KEYS, as_settings

    keys = (*DRIVE_KEYS, "machine", *MACHINE_KEYS)
    chosen: dict[str, Any] = {}
    settings: list[str] = []
    for mark in reversed(list(item.iter_markers("nvme"))):
        if unknown := [key for key in mark.kwargs if key not in keys]:
            raise LabError(f"the nvme marker has no {unknown[0]}: choose from {', '.join(keys)}")
        if len(mark.args) + ("profile" in mark.kwargs) > 1:
            raise LabError('the nvme marker takes one profile, as in nvme("zns", kernel="6.12")')
        chosen |= dict(zip(["profile"], mark.args, strict=False)) | dict(mark.kwargs)
        settings += as_settings(mark.kwargs.get("settings", ()))
    return chosen | {"settings": settings}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Show the evidence of every `Testbed` that a failed test got from a fixture."""
    report = yield
    if report.failed and (module := sys.modules.get("nvmelab.testbed")):
        from nvmelab.report.text import printable

        values = (getattr(item, "funcargs", None) or {}).values()
        for testbed in dict.fromkeys(v for v in values if isinstance(v, module.Testbed)):
            logs = testbed.logs().items()
            report.sections += [(f"nvmelab: {title}", printable(text)) for title, text in logs]
    return report
