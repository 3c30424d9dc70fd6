"""Which processes have hardly run, and so still have the title and the figures that were last read."""

from collections.abc import Iterable

from rbsample.sampling.processes.tree import TrackedProcess
from rbsample.target.proc.tasks import process_cpu_ns

_WORTH_READING_NS = 20_000_000  # of its CPU time
_YOUNG_NS = 5_000_000_000
_LONGEST_REST = 15  # times that it is passed over


class Resting:
    def __init__(self) -> None:
        self._read_at: dict[int, int] = {}  # by process: its CPU time
        self._rounds = 0

    def due(self, members: Iterable[TrackedProcess], now_ns: int) -> list[TrackedProcess]:
        """Those to read now."""
        read_at, self._read_at, due = self._read_at, {}, []
        self._rounds += 1
        for member in members:
            key, cpu_ns = member.key, process_cpu_ns(member.process.pid)
            has_turn = now_ns - member.attached_ns < _YOUNG_NS or (self._rounds + key) % _LONGEST_REST == 0
            if has_turn or key not in read_at or cpu_ns - read_at[key] >= _WORTH_READING_NS:
                due.append(member)
                read_at[key] = cpu_ns
            self._read_at[key] = read_at[key]
        return due
