"""Which of a tick's threads count."""

from enum import Enum

from rbsample.profile import samples
from rbsample.profile.frames import WAITING_FOR_CPU, Frame, Kind

ALLOCATIONS = "allocations"  # --mode takes this too, though it chooses samples by their stacks


class Mode(Enum):
    ACTIVE = "active"
    WALL = "wall"
    CPU = "cpu"
    GVL = "gvl"
    BUSY = "busy"  # wall, without idle threads

    def admits(self, status: int) -> bool:
        if self is Mode.ACTIVE:
            return bool(status & samples.ACTIVE)
        if self is Mode.CPU:
            return bool(status & samples.ON_CPU)
        if self is Mode.BUSY:
            return not samples.is_idle(status)
        return self is Mode.WALL or status & samples.STATE_MASK == samples.RUNNING

    def mask(self, runs: samples.Runs) -> bytes:
        """A byte for each run, which is 1 where the run counts."""
        return runs.statuses.tobytes().translate(_TABLES[self])


_TABLES = {mode: bytes(map(mode.admits, range(256))) for mode in Mode}

# Each sample is in exactly one of these. A blocked thread is `waiting` in an operation, and else `idle`.
SAMPLE_STATES = ("gc", "cpu-wait", "running", "native", "gvl-wait", "waiting", "idle")
STATE_NAMES = (*SAMPLE_STATES, "blocked")  # what --state chooses from


def sample_state(status: int, top: Frame) -> str:
    if top == WAITING_FOR_CPU:
        return "cpu-wait"
    if top.kind is Kind.GC:
        return "gc"
    if (state := samples.state_of(status)) is not samples.State.BLOCKED:
        return str(state.value)
    return "idle" if samples.is_idle(status) else "waiting"
