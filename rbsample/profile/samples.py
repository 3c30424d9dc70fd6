"""What was seen of a thread, and when."""

from array import array
from collections.abc import Iterable, Iterator
from enum import Enum
from typing import NamedTuple


class State(Enum):
    """What a thread was doing. The values appear in JSON output."""

    RUNNING = "running"  # holds the GVL
    NATIVE = "native"  # runs C code without the GVL
    GVL_WAIT = "gvl-wait"
    BLOCKED = "blocked"


# A sample's status is one byte: the state in its two low bits, and flags above them.
RUNNING, NATIVE, GVL_WAIT, BLOCKED = range(4)
STATE_MASK = 3
ON_CPU = 4
ACTIVE = 8  # running, or the last of its process to run while no recorded thread does
RECORDED_STATUS_LIMIT = 16
IN_OPERATION = 16  # not recorded: readers derive it from the spans
STATUS_LIMIT = 32

# A sampler has these above the state and ON_CPU. They are recorded as frames on top of the stack.
CPU_WAIT = 16  # it could run, but has no CPU
IN_GC = 32
GC_MODE_SHIFT = 6

_STATES = (State.RUNNING, State.NATIVE, State.GVL_WAIT, State.BLOCKED)


def state_of(status: int) -> State:
    return _STATES[status & STATE_MASK]


def is_idle(status: int) -> bool:
    """Blocked with no request, job or test in hand."""
    return status & (STATE_MASK | IN_OPERATION) == BLOCKED


class Run(NamedTuple):
    """Consecutive ticks at which one thread looked the same."""

    start_ns: int  # since the start of the profile
    duration_ns: int  # the time that the ticks stand for, those that were missed included
    samples: int
    thread: int  # key of Profile.threads
    stack: int  # id in Profile.stacks
    status: int
    labels: int  # index into Profile.labels


class Runs:
    """Runs stored by column. Those of one thread are in time order and don't overlap."""

    def __init__(self, runs: Iterable[tuple[int, ...]] = ()) -> None:
        self.columns = tuple(array(code) for code in "qqIIIBI")
        (self.starts, self.durations, self.samples, self.threads, self.stacks, self.statuses, self.labels) = (
            self.columns
        )
        for column, values in zip(self.columns, zip(*runs, strict=True), strict=False):
            column.extend(values)

    def __len__(self) -> int:
        return len(self.starts)

    def __iter__(self) -> Iterator[Run]:
        return map(Run, *self.columns)

    def append(self, run: Run) -> None:
        for column, value in zip(self.columns, run, strict=True):
            column.append(value)

    def extend(self, other: "Runs") -> None:
        for column, more in zip(self.columns, other.columns, strict=True):
            column.extend(more)
