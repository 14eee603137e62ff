"""The pytest plugin, loaded with `-p nvmelab.plugin`. PYTEST_DONT_REWRITE

A test that uses the `path` or `guest` fixture, directly or through another, is run once for each
chosen path and kernel, and goes into the report. Other tests are left alone.
"""

import pytest

from nvmelab.errors import LabError
from nvmelab.plugin.execution import Execution
from nvmelab.plugin.lab import Lab
from nvmelab.plugin.options import Options, add_options
from nvmelab.plugin.planning import Planning
from nvmelab.plugin.run import RUN, Run


def pytest_addoption(parser: pytest.Parser) -> None:
    add_options(parser.getgroup("nvmelab", "NVMe conformance").addoption)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "spec(document, *sections): the requirement under test")
    config.addinivalue_line("markers", "needs(*needs): skip on a path or device that lacks one")
    config.addinivalue_line("markers", "provisional(why): the requirement's text was not read")
    config.addinivalue_line("markers", "bench(bench, by_default): a device and guest of its own")
    config.addinivalue_line("markers", "may_log(*patterns): warnings that a kernel test provokes")
    try:
        options = Options.parse(config.option)
    except LabError as error:
        raise pytest.UsageError(str(error)) from error
    lab = Lab(options.target, options.kernel_options)
    config.stash[RUN] = Run(options, lab)
    for plugin in (Planning(options), Execution(options, lab), config.stash[RUN]):
        config.pluginmanager.register(plugin)
