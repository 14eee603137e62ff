"""What every keyword stands on."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from robot.api import deco, logger

from nvmelab.command import Command, Completion
from nvmelab.device import Controller, Namespace
from nvmelab.device import expect as strictness
from nvmelab.device.compute import ComputeNamespace
from nvmelab.device.kv import KeyValueNamespace
from nvmelab.paths.base import Feature
from nvmelab.robot.case import RobotCase
from nvmelab.robot.listener import Listener
from nvmelab.wire import Status, describe, describe_completion
from nvmelab.wire.text import require_success

Expected = Status | int
OK = Status.SUCCESS
_Method = TypeVar("_Method", bound=Callable[..., Any])
_Kind = TypeVar("_Kind", bound=Namespace)


def keyword(method: _Method) -> _Method:
    """Make a method a keyword, tagged with the name of its class."""

    @functools.wraps(method)
    def run(self: "Keywords", *arguments: object, **named: object) -> object:
        with self._case.step():
            return method(self, *arguments, **named)

    subject = method.__qualname__.partition(".")[0].lower()
    return cast(_Method, deco.keyword(tags=[subject])(run))


class Keywords:
    _listener: Listener

    @property
    def _case(self) -> RobotCase:
        return self._listener.case

    @property
    def _controller(self) -> Controller:
        return self._case.controller

    def _namespace(self, kind: type[_Kind]) -> _Kind:
        """The last of this kind that the test has used, or else the device's first."""
        used = (ns for ns in self._case.namespaces if isinstance(ns, kind))
        return next(used, None) or self._use(kind.first(self._controller, self._case.seed))

    def _use(self, ns: _Kind) -> _Kind:
        if isinstance(ns, KeyValueNamespace | ComputeNamespace):
            self._case.stack.enter_context(ns.tidying())
        self._case.namespaces.insert(0, ns)
        return ns

    def _first_time(self, what: str) -> bool:
        """In this test."""
        first = what not in self._case.state
        self._case.state[what] = True
        return first

    def _admin(self, command: Command, expect: Expected = OK) -> Completion:
        return self._judge(command, self._controller.submit(command), expect, admin=True)

    def _io(self, ns: Namespace, command: Command, expect: Expected = OK) -> Completion:
        if expect != OK:
            self._case.require(Feature.PASSTHROUGH)
        return self._judge(command, ns.submit(command), expect, admin=False)

    @staticmethod
    def _judge(command: Command, answer: Completion, expect: Expected, admin: bool) -> Completion:
        logger.info(f"{describe(command, admin)} gave {describe_completion(answer)}")
        if expect == OK:
            require_success(command, answer, admin)
        strictness.expect(answer, expect)
        return answer
