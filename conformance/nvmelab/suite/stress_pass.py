"""What the short seeded passes of `nvmelab stress` share. See docs/reference/stress.md."""

from nvmelab.stress import scope, seeded_pass

BESIDE_WRITES = ["formats", "namespaces", "counters", "errors", "compare", "verify"]
"""What a pass leaves out if its subject is where writes go, so that it fails for little else."""
_THROUGH_LINUX = 150
"""The commands of a pass on a path that is many times slower than the direct one."""


def stress(session, path, seed, *command_sets, commands, rounds=1, without=(), **options):
    """Runs some rounds on the namespaces of some command sets, as far as the permit allows."""
    __tracebackhide__ = True
    without = {*without, *scope.only(*command_sets)}
    if session.guard:
        without |= scope.beyond_permit(session.guard.permit)
    if path.name != "direct":
        commands, rounds, without = _THROUGH_LINUX, 1, {*without, "formats", "long-commands"}
    seeded_pass(path, seed, commands, rounds, without, **options)
