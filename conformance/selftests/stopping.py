"""`nvmelab run`, stopped at a point that is counted in commands.

Each command of a test gives two points: when it is on its way, and when it has been answered.
SIGALRM stands for a limit that ends just there, whose error is raised with no timer.
"""

import multiprocessing
import os
import signal
import sys
import time

from running import Finished

from nvmelab import cli
from nvmelab.agent.channel import Channel
from nvmelab.direct.queues import CompletionQueue, SubmissionQueue
from nvmelab.errors import TimedOut
from nvmelab.harness.case_run import CaseRun
from nvmelab.paths.ioctl import IoctlPath

NEVER = -1
# Most of a short run's time goes into imports, so they are made once.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["nvmelab.commands.run", "nvmelab.plugin", "pytest_timeout"])


def run_until(folder, way, point, *arguments):
    """Returns the run, and for each point that it passed whether an undo was due there."""
    details = (dict(os.environ), folder, way, point, arguments)
    process = _PROCESSES.Process(target=_run, args=details)
    process.start()
    try:
        process.join()
    finally:
        process.kill()
    run = Finished(process.exitcode, (folder / "output").read_text(), folder / "reports/latest")
    return run, [line == "True" for line in (folder / "points").read_text().splitlines()]


class Stopper:
    def __init__(self, number, point, log):
        self.number, self.left, self.log = number, point, log
        self.guard, self.leaving = None, False

    def tick(self, *_):
        if not self.guard or not self.left:
            return
        print(bool(self.guard.due), file=self.log, flush=True)
        self.left -= 1
        if not self.left and self.number == signal.SIGALRM:
            raise TimedOut("the time is up")
        if not self.left:
            os.kill(os.getpid(), self.number)
            time.sleep(600)  # The signal's handler raises.

    def begin(self, run, *_):
        self.guard = run.options.target.guard

    def end(self, *_):
        self.guard = None

    def submitting(self, *_):
        self.leaving = True

    def pumped(self, *_):
        if self.leaving:
            self.leaving = False
            self.tick()


def around(owner, name, before=None, after=None):
    original = getattr(owner, name)

    def watched(*arguments, **options):
        if before:
            before(*arguments)
        result = original(*arguments, **options)
        if after:
            after(*arguments)
        return result

    setattr(owner, name, watched)


def _run(environment, folder, way, point, arguments):
    os.environ.update(environment)
    os.chdir(folder)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.argv = ["nvmelab", "run", *arguments]
    with (folder / "points").open("w") as log, (folder / "output").open("w") as output:
        for stream in (1, 2):
            os.dup2(output.fileno(), stream)
        stopper = Stopper(way, point, log)
        around(CaseRun, "start", before=stopper.end, after=stopper.begin)
        around(CaseRun, "finish", after=stopper.end)
        around(SubmissionQueue, "ring", after=stopper.tick)
        around(CompletionQueue, "claim", after=stopper.tick)
        around(IoctlPath, "send", before=stopper.submitting, after=stopper.tick)
        around(Channel, "pump", after=stopper.pumped)
        sys.exit(cli.main())
