"""Templates for the pages of other commands, which share the report's style."""

import jinja2

from nvmelab.report.text import printable


def environment_of(package: str) -> jinja2.Environment:
    """Finds the package's templates, and then the report's. Text that is put in stays text."""
    loaders = [jinja2.PackageLoader(name) for name in (package, "nvmelab.report")]
    return jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        autoescape=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
