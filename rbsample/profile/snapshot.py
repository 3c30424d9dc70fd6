"""Every thread of a process at one moment."""

from dataclasses import dataclass, field
from typing import NamedTuple

from rbsample.profile.frames import Frame
from rbsample.profile.model import Labels
from rbsample.profile.samples import State


class CurrentOperation(NamedTuple):
    kind: str
    name: str  # empty where unknown
    detail: str


class FrameValues(NamedTuple):
    """A frame's variables, each as text."""

    receiver: str
    arguments: dict[str, str]
    locals: dict[str, str]


@dataclass
class ThreadSnapshot:
    number: int  # from 1, which is the main thread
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
    waits_on: str = ""
    holders: list[int] = field(
        default_factory=list
    )  # the threads that have the pool's connections, or that it joins
    values: dict[int, FrameValues] = field(default_factory=dict)  # by index in `frames`
    has_moved: bool | None = None  # None if it was not watched
    wakeups: int | None = None  # how often its OS thread was put on a CPU while it was watched
    address: int = 0  # of its rb_thread_t
    position: object = None  # equal in two snapshots of a thread that has made no progress

    @property
    def state_name(self) -> str:
        return "stopped" if self.is_stopped else self.state.value


@dataclass
class Snapshot:
    pid: int
    command: str
    ruby_version: str
    threads: list[ThreadSnapshot]
    is_stopped: bool = False  # by a signal or a debugger
    is_exiting: bool = False
    watched_seconds: float = 0

    def deadlocks(self) -> list[list[int]]:
        """Cycles of thread numbers, each waiting for a Mutex that the next one holds."""
        owners = {thread.number: thread.mutex_owner for thread in self.threads}
        cycles = []
        seen: set[int] = set()
        for start in owners:
            path: list[int] = []
            number: int | None = start
            while number is not None and number not in seen:
                seen.add(number)
                path.append(number)
                number = owners.get(number)
            if number in path:
                cycles.append(path[path.index(number) :])
        return cycles
