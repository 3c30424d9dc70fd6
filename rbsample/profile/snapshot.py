"""Every thread of a process at one moment."""

from dataclasses import dataclass, field

from rbsample.profile.frames import Frame
from rbsample.profile.model import Labels
from rbsample.profile.samples import State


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


@dataclass
class Snapshot:
    pid: int
    command: str
    ruby_version: str
    threads: list[ThreadSnapshot]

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
