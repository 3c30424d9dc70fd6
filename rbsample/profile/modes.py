"""Which of a tick's threads count."""

from enum import Enum

from rbsample.profile import samples


class Mode(Enum):
    ACTIVE = "active"
    WALL = "wall"
    CPU = "cpu"
    GVL = "gvl"

    def admits(self, status: int) -> bool:
        if self is Mode.ACTIVE:
            return bool(status & samples.ACTIVE)
        if self is Mode.CPU:
            return bool(status & samples.ON_CPU)
        return self is Mode.WALL or status & samples.STATE_MASK == samples.RUNNING

    def mask(self, runs: samples.Runs) -> bytes:
        """A byte for each run, which is 1 where the run counts."""
        return runs.statuses.tobytes().translate(_TABLES[self])


_TABLES = {mode: bytes(map(mode.admits, range(256))) for mode in Mode}
