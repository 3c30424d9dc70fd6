"""Every thread of a process at one moment."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from rbsample.profile.frames import Frame
from rbsample.profile.model import Labels
from rbsample.profile.operations import POOL
from rbsample.profile.samples import State
from rbsample.profile.servers import Load


class CurrentOperation(NamedTuple):
    kind: str
    name: str  # empty where unknown
    detail: str
    seconds: float | None = None  # for which it has been running, where that is known


class Connection(NamedTuple):
    """To a database. Either is None where it is not known."""

    local_port: int | None
    in_transaction: bool | None


class FrameValues(NamedTuple):
    """A frame's variables, each as text."""

    receiver: str
    arguments: dict[str, str]
    locals: dict[str, str]


@dataclass
class ThreadSnapshot:
    """Of a thread, or of a parked fiber of its scheduler."""

    number: int  # from 1, which is the main thread. The fibers follow the last thread
    tid: int
    name: str
    ractor: int
    state: State
    is_on_cpu: bool
    frames: list[Frame]  # outermost first
    labels: Labels = ()
    waits_for_mutex: bool = False
    mutex_owner: int | None = None  # a thread's number
    parked_fibers: list[list[Frame]] = field(default_factory=list)
    is_stopped: bool = False  # it would run, but its process is stopped
    operation: CurrentOperation | None = None
    query: str = ""
    call: str = ""
    connections: list[Connection] = field(default_factory=list)  # that it queries, or has a transaction on
    waits_on: str = ""
    holders: list[int] = field(default_factory=list)  # of what it waits on, if that is no Mutex
    values: dict[int, FrameValues] = field(default_factory=dict)  # by index in `frames`
    has_moved: bool | None = None  # None if it was not watched
    wakeups: int | None = None  # how often its OS thread was put on a CPU while it was watched
    address: int = 0  # of its rb_thread_t or rb_fiber_t
    fiber_of: int | None = None  # the number of a fiber's thread
    position: object = None  # equal in two snapshots of a thread that has made no progress

    @property
    def state_name(self) -> str:
        return "stopped" if self.is_stopped else self.state.value

    @property
    def waits_for(self) -> list[int]:
        """The numbers of the threads that are in its way: its edges in the graph of who waits for whom."""
        return [self.mutex_owner] if self.mutex_owner else self.holders


@dataclass
class Snapshot:
    pid: int
    command: str
    ruby_version: str
    threads: list[ThreadSnapshot]
    is_stopped: bool = False  # by a signal or a debugger
    is_exiting: bool = False
    watched_seconds: float = 0
    load: Load | None = None  # of the server that it runs
    fibers: list[ThreadSnapshot] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def threads_and_fibers(self) -> list[ThreadSnapshot]:
        return [*self.threads, *self.fibers]

    def gvl_holder(self, waiter: ThreadSnapshot) -> ThreadSnapshot | None:
        """A fiber that is ready waits for whatever is on its thread."""
        if waiter.fiber_of and waiter.state is State.GVL_WAIT:
            return self.threads[waiter.fiber_of - 1]
        running = (it for it in self.threads if it.state is State.RUNNING and it.ractor == waiter.ractor)
        return next(running, None) if waiter.state is State.GVL_WAIT else None

    def deadlocks(self) -> list[list[int]]:
        """Cycles of thread numbers, each of which waits for the next."""
        stuck = self._stuck()
        cycles = []
        seen: set[int] = set()
        for start in stuck:
            path: list[int] = []
            number = start
            while number not in seen:
                seen.add(number)
                path.append(number)
                number = next(it for it in stuck[number].waits_for if it in stuck)
            if number in path:
                cycles.append(path[path.index(number) :])
        return cycles

    def _stuck(self) -> dict[int, ThreadSnapshot]:
        """Those that are left once all that can go on have. A pool needs only one of its holders to."""
        stuck = {it.number: it for it in self.threads_and_fibers if it.waits_for}
        needed = {number: 1 if it.waits_on == POOL else len(it.waits_for) for number, it in stuck.items()}
        waiters = defaultdict(list)
        for thread in stuck.values():
            for holder in thread.waits_for:
                waiters[holder].append(thread.number)
        free = list(waiters.keys() - stuck.keys())
        for holder in free:  # which grows
            for number in waiters[holder]:
                needed[number] -= 1
                if not needed[number]:
                    del stuck[number]
                    free.append(number)
        return stuck
