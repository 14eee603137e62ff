"""Judges a completion as strictly as the specification's wording allows."""

from nvmelab.command import Completion
from nvmelab.device.controller import Controller
from nvmelab.errors import Inconclusive
from nvmelab.wire import Status, describe_completion
from nvmelab.wire.text import Mismatch, describe_status


def expect(completion: Completion, *allowed: int) -> None:
    """The specification requires one of these statuses."""
    __tracebackhide__ = True
    if completion.status not in allowed:
        wanted = " or ".join(map(describe_status, allowed))
        answer = describe_completion(completion)
        raise Mismatch(f"expected {wanted}, got {answer}", wanted, answer)


def expect_success(*completions: Completion) -> None:
    __tracebackhide__ = True
    for completion in completions:
        expect(completion, Status.SUCCESS)


def expect_refusal(completion: Completion, recommended: int) -> None:
    """The command cannot succeed, but its status is only recommended."""
    __tracebackhide__ = True
    if completion.status == Status.SUCCESS:
        expect(completion, recommended)
    recommend(completion, recommended)


def recommend(completion: Completion, status: int) -> None:
    """The specification says "should": a device that does otherwise is skipped, not failed."""
    if completion.status != status:
        raise Inconclusive(
            f"{describe_status(status)} is recommended, not required, "
            f"and the controller gave {describe_completion(completion)}"
        )


def expect_since_2_2(controller: Controller, completion: Completion, status: int) -> None:
    """Base 2.2 requires the status. Earlier versions are not held to it."""
    __tracebackhide__ = True
    if controller.version < (2, 2) and completion.status != status:
        raise Inconclusive(
            f"NVMe 2.2 requires {describe_status(status)}; this controller claims "
            f"{controller.version} and gave {describe_completion(completion)}"
        )
    expect(completion, status)
