"""The one thread of a process that runs, while it is nearly always found with the same stack."""

from rbsample.profile.samples import ON_CPU, RUNNING
from rbsample.ruby.steady import SteadyStack
from rbsample.ruby.thread import ThreadCopy
from rbsample.ruby.thread_list import ThreadList
from rbsample.ruby.vm import Vm
from rbsample.sampling.sighting import Sighting
from rbsample.target.evidence import Evidence
from rbsample.target.memory import BadMemory
from rbsample.target.tasks import NOT_RUNNING, Tasks

_MAX_MISSES = 3


class Streak:
    """It outlasts brief excursions, so that the thread's return needs no walk."""

    def __init__(self, vm: Vm, tasks: Tasks, runner: Sighting, copy: ThreadCopy, pulse: Evidence) -> None:
        self.runner = runner
        self.copy = copy
        self._tasks = tasks
        self._stack = runner.stack
        self._pulse = pulse
        self._steady = SteadyStack(vm, runner.thread, copy, pulse)
        self._stays = self._misses = 0  # ticks in a row at which the stack was found, or was not

    def holds(self) -> bool:
        steady = self._steady
        if steady.holds() and (steady.has_moved or self._tasks.running_on(self.runner.tid) != NOT_RUNNING):
            self._stays += 1
            self._misses = 0
            return True
        return False

    def ends_with_this_miss(self, threads: ThreadList) -> bool:
        self.runner.note_stays(self._stays)
        self._stays, self._misses = 0, self._misses + 1
        is_lost = self._misses > _MAX_MISSES or not self.runner.is_calm
        return is_lost or self._steady.is_outdated or threads.evidence != self._pulse

    def resume(self) -> None:
        runner = self.runner
        runner.copy, runner.stack, runner.labels = self.copy, self._stack, self.copy.labels
        runner.status = RUNNING | ON_CPU


def begin_streak(vm: Vm, tasks: Tasks, threads: ThreadList, runner: Sighting) -> Streak | None:
    """For a thread that has just been found where it was. None if there is more to watch than its stack."""
    copy, pulse = runner.copy, threads.evidence
    if not (copy and pulse and copy.gc_state and len(copy.fibers) == 1):
        return None
    try:
        return Streak(vm, tasks, runner, copy, pulse) if threads.owners == {runner.thread.address} else None
    except BadMemory:
        return None
