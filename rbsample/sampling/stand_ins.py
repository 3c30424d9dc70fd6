"""Which thread gets the time in the default mode while no thread runs: the one that does the work.

The last thread to have run would not do. That is usually a timer, which woke for a microsecond and went back
to the same wait.
"""

from dataclasses import dataclass

from rbsample.profile.frames import Kind
from rbsample.profile.stacks import Stacks

_WINDOW_NS = 1_000_000_000
_LEAST_WORK_NS = 5_000_000  # of running, within that window; a timer is now and then caught at one tick
_JOINS = frozenset(("Thread#join", "Thread#value"))

# It waits for no other thread; it waits deeper than where it idles; when it last worked; it is the process's
# first thread; the depth of its stack.
_Rank = tuple[bool, bool, int, bool, int]


@dataclass(slots=True)
class _History:
    process: int
    is_first: bool
    wait: int = 0  # the stack at which it was last blocked
    shallowest: int = 1 << 30
    worked_ns: int = 0
    running_since_ns: int | None = None
    window_start_ns: int = 0
    run_in_window_ns: int = 0


class StandIns:
    def __init__(self, period_ns: int) -> None:
        self._least_work_ns = max(_LEAST_WORK_NS, 2 * period_ns)
        self._histories: dict[int, _History] = {}
        self._ranks: dict[int, dict[int, _Rank]] = {}  # by process and thread
        self._best: dict[int, int] = {}  # by process, where that is known without a search
        self.begin_profile(Stacks())

    def begin_profile(self, stacks: Stacks) -> None:
        self._stacks = stacks
        self._waits: dict[int, tuple[int, bool]] = {}  # by stack: its depth, and whether it is a join
        for history in self._histories.values():
            history.wait = 0

    def add(self, thread: int, process: int) -> None:
        if thread not in self._histories:
            self._histories[thread] = _History(process, is_first=process not in self._ranks)
            self._ranks.setdefault(process, {})[thread] = (False, False, 0, False, 0)

    def remove(self, thread: int) -> None:
        if history := self._histories.pop(thread, None):
            del self._ranks[history.process][thread]
            if not self._ranks[history.process]:
                del self._ranks[history.process]
            if self._best.get(history.process) == thread:
                del self._best[history.process]

    def see_running(self, thread: int, now_ns: int) -> None:
        self._histories[thread].running_since_ns = now_ns

    def see_waiting(self, thread: int, stack: int, now_ns: int) -> None:
        history = self._histories[thread]
        if history.running_since_ns is not None:
            if history.running_since_ns - history.window_start_ns > max(_WINDOW_NS, 4 * self._least_work_ns):
                history.window_start_ns, history.run_in_window_ns = history.running_since_ns, 0
            history.run_in_window_ns += now_ns - history.running_since_ns
            history.running_since_ns = None
            if history.run_in_window_ns >= self._least_work_ns:
                history.worked_ns = now_ns
        if history.wait not in (0, stack):
            history.worked_ns = now_ns
        depth, is_join = self._waits.get(stack) or self._describe(stack)
        history.wait, history.shallowest = stack, min(history.shallowest, depth)
        rank = (not is_join, depth > history.shallowest, history.worked_ns, history.is_first, depth)
        self._set_rank(history.process, thread, rank)

    def chosen(self) -> set[int]:
        """One thread of each process."""
        for process in self._ranks.keys() - self._best.keys():
            ranks = self._ranks[process]
            self._best[process] = max(ranks, key=ranks.__getitem__)
        return set(self._best.values())

    def _set_rank(self, process: int, thread: int, rank: _Rank) -> None:
        ranks, best = self._ranks[process], self._best.get(process)
        if best is not None and rank > ranks[best]:
            self._best[process] = thread
        elif best == thread and rank < ranks[thread]:
            del self._best[process]
        ranks[thread] = rank

    def _describe(self, stack: int) -> tuple[int, bool]:
        names = [
            frame.name for frame in self._stacks.frames_of(stack) if frame.kind in (Kind.RUBY, Kind.C_METHOD)
        ]
        self._waits[stack] = len(names), bool(names) and names[-1] in _JOINS
        return self._waits[stack]
