"""The part of a run that is done where the tests run: choosing them, and starting the device."""

from collections.abc import Generator
from typing import Protocol

import pytest

from nvmelab.errors import COULD_NOT_RUN, LabError, logs_as_text
from nvmelab.harness import costs, sharding
from nvmelab.harness.job import Job
from nvmelab.harness.manager import Findings, SessionManager
from nvmelab.harness.options import Options
from nvmelab.harness.planning import NO_GUEST
from nvmelab.harness.recorder import Plan
from nvmelab.harness.routes import SessionKey
from nvmelab.harness.selection import select
from nvmelab.plugin.planning import PLANNED, Planned
from nvmelab.report.text import printable


class Listener(Protocol):
    """The run's keeper, which may be in another process. Hence the plain types."""

    def plan(self, plan: Plan) -> None:
        """These are about to run."""

    def refuse(self, message: str, logs: dict[str, str]) -> None:
        """The run cannot begin."""

    def announce(self, activity: str) -> None:
        """Something has begun that takes seconds."""

    def found(self, findings: Findings) -> None:
        """A device or a guest was started."""


class Runner:
    def __init__(
        self, options: Options, job: Job, manager: SessionManager, listener: Listener
    ) -> None:
        self._options, self._job = options, job
        self._manager = manager
        self._listener = listener
        self._plan = Plan(cases=0, cost=0, unplanned=[], digest="", elsewhere=[])
        self._begun = False
        manager.announce, manager.report = listener.announce, listener.found

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        try:
            if self._job.selectors and not session.testsfailed:
                self._keep_selected(items)
        except LabError as error:
            self._refuse(error, items)
        yield
        try:
            self._keep_carried(items)
            self._put_in_order(items)
            if self._job.shard and items:
                self._keep_share(items)
        except LabError as error:
            self._refuse(error, items)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if _will_run(session) and (planned := _planned(session.items)):
            self._plan["cases"] = len(planned)
            self._plan["cost"] = costs.of_cases((each.case, each.key) for each in planned)
            self._listener.plan(self._plan)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        # A worker is not told which tests are its own until they are due.
        if _will_run(session) and not hasattr(session.config, "workerinput"):
            self._get_ready(session, next(filter(needs_session, session.items), None))
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if not self._begun and needs_session(item):
            self._get_ready(item.session, item)
        return (yield)

    def pytest_unconfigure(self) -> None:
        self._manager.close()

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self) -> Generator[None, None, None]:
        self._manager.close()
        try:
            yield
        except Exception:
            # An interrupted test's fixtures are torn down now, and find their session closed.
            if not self._begun:
                raise

    def _refuse(self, error: LabError, items: list[pytest.Item]) -> None:
        self._listener.refuse(str(error), {})
        items.clear()

    def _keep_selected(self, items: list[pytest.Item]) -> None:
        planned = _planned(items)
        without_guest = {each.case for each in planned if each.obstacle == NO_GUEST}
        chosen = select(self._job.selectors, {each.case for each in planned}, without_guest)
        items[:] = [i for i in items if PLANNED in i.stash and i.stash[PLANNED].case in chosen]

    def _keep_carried(self, items: list[pytest.Item]) -> None:
        """Take out the cases that their routes cannot carry, and note the tests left with none."""
        planned = _planned(items)
        carried = {each.case.id for each in planned if not each.obstacle}
        unplanned = {
            each.case.id: each.declared.unplanned(each.case.id, each.obstacle)
            for each in planned
            if each.obstacle and each.case.id not in carried
        }
        self._plan["unplanned"] = list(unplanned.values())
        if self._job.selectors and planned and not carried:
            raise LabError(
                f"none of these tests can run, since {planned[0].obstacle}: "
                "choose another --path or --target"
            )
        _deselect(items, {i for i in items if PLANNED in i.stash and i.stash[PLANNED].obstacle})

    def _put_in_order(self, items: list[pytest.Item]) -> None:
        """The cases of one session come together, so that it is started once."""
        kernels, routes = [None, *self._options.kernels], self._options.routes()
        sessions: dict[SessionKey, int] = {}

        def rank(item: pytest.Item) -> tuple[int, ...]:
            if not (planned := item.stash.get(PLANNED, None)):
                return ()
            key, route = planned.key, planned.case.route
            session = sessions.setdefault(key, len(sessions))
            return kernels.index(key.kernel), bool(key.bench), session, routes.index(route)

        items.sort(key=rank)

    def _keep_share(self, items: list[pytest.Item]) -> None:
        """Tests that use no device are the first shard's."""
        assert self._job.shard
        cases = {each.case: each.key for each in _planned(items)}
        own = sharding.share(cases, self._job.shard)
        self._plan["digest"] = sharding.digest(cases)
        keys = (sharding.key_of(case) for case in cases if case not in own)
        self._plan["elsewhere"] = [(key.name, key.route) for key in keys]
        first = self._job.shard["index"] == 1
        kept = {i for i in items if (i.stash[PLANNED].case in own if PLANNED in i.stash else first)}
        _deselect(items, set(items) - kept)

    def _get_ready(self, session: pytest.Session, first: pytest.Item | None) -> None:
        """Fetch all that the run needs and start one device, so that a fault shows at once."""
        if not first:
            return
        self._begun = True
        keys = [item.stash[PLANNED].key for item in filter(needs_session, session.items)]
        try:
            self._manager.get_ready(keys, first.stash[PLANNED].key)
        except LabError as error:
            self._listener.refuse(str(error), error.logs)
            give_up(error)


def give_up(error: LabError) -> None:
    message = f"{error}\n{logs_as_text(error.logs)}".removesuffix("\n")
    pytest.exit(printable(message), COULD_NOT_RUN)


def needs_session(item: pytest.Item) -> bool:
    return PLANNED in item.stash and not item.get_closest_marker("skip")


def _planned(items: list[pytest.Item]) -> list[Planned]:
    return [item.stash[PLANNED] for item in items if PLANNED in item.stash]


def _deselect(items: list[pytest.Item], unwanted: set[pytest.Item]) -> None:
    if unwanted:
        items[0].config.hook.pytest_deselected(items=list(unwanted))
        items[:] = [item for item in items if item not in unwanted]


def _will_run(session: pytest.Session) -> bool:
    option = session.config.option
    collection_failed = session.testsfailed and not option.continue_on_collection_errors
    return not (collection_failed or option.collectonly or option.setuponly)


RUNNER = pytest.StashKey[Runner]()
