"""Which of a tick's threads count."""

from enum import Enum

from rbsample.profile import samples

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

# What --state chooses from. A blocked thread is also `waiting` if it is in an operation, and else `idle`.
STATE_NAMES = (*(state.value for state in samples.State), "waiting", "idle", "cpu-wait")


def state_names(status: int, waits_for_cpu: bool) -> tuple[str, ...]:
    state = samples.state_of(status)
    names = (state.value, "cpu-wait") if waits_for_cpu else (state.value,)
    if state is samples.State.BLOCKED:
        return *names, "idle" if samples.is_idle(status) else "waiting"
    return names
