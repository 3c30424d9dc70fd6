"""Which threads need a look at this tick. One that waits is parked, and costs little until it has run."""

from collections import deque

from rbsample.sampling.sighting import Sighting
from rbsample.target.evidence import Evidence, outdated
from rbsample.target.memory import Memory
from rbsample.target.tasks import Tasks

_FEW_THREADS = 8
_ROTA_TICKS, _IDLE_ROTA_TICKS = 2, 16


class Roster:
    def __init__(self, memory: Memory, tasks: Tasks | None) -> None:
        self.due: set[Sighting] = set()
        self.parked: dict[Sighting, Evidence] = {}
        self._memory = memory
        self._tasks = tasks
        self._rota: deque[Sighting] = deque()
        self._ticks = 0

    def park(self, sighting: Sighting, evidence: Evidence) -> None:
        self.parked[sighting] = evidence
        self.due.discard(sighting)

    def wake(self, sighting: Sighting) -> None:
        self.parked.pop(sighting, None)
        self.due.add(sighting)

    def remove(self, sighting: Sighting) -> None:
        self.wake(sighting)
        self.due.discard(sighting)

    def wake_changed(self) -> None:
        may_have_run = self._may_have_run()
        if may_have_run:
            watched = list(self.parked)
            for index in outdated(self._memory, list(self.parked.values())):
                self.wake(watched[index])
        # Some changes leave no mark on the evidence: a new name, or C code that starts to compute.
        self._ticks += 1
        if self._ticks % (_ROTA_TICKS if may_have_run else _IDLE_ROTA_TICKS) == 0:
            if not self._rota:
                self._rota.extend(self.parked)
            if self._rota and (sighting := self._rota.pop()) in self.parked:
                self.due.add(sighting)

    def _may_have_run(self) -> bool:
        """Asking the kernel is cheaper than reading more than a few threads."""
        if self._tasks is None or len(self.parked) <= _FEW_THREADS * len(self.due):
            return True
        return self._tasks.others_have_run([each.tid for each in self.due if each not in self.parked])
