"""The GC statistics of all the processes that a selector chooses."""

from collections.abc import Callable
from contextlib import suppress

from rbsample.errors import AttachError
from rbsample.ruby.attach.discovery import Progress
from rbsample.sampling.gc_monitor import GcMonitor, ProcessStat
from rbsample.sampling.host.finder import Finder


class Monitors:
    """Reads as one GcMonitor does."""

    def __init__(self, finder: Finder, monitor_of: Callable[[int], GcMonitor], warn: Progress) -> None:
        self._finder, self._monitor_of, self._warn = finder, monitor_of, warn
        self.pids = finder.selector.pids
        self._monitors = {pid: monitor_of(pid) for pid in self.pids}

    @property
    def is_over(self) -> bool:
        return not self._monitors and not self._finder.selector.searches

    def read(self) -> list[ProcessStat]:
        self._finder.look()
        while self._finder.found:
            with self._finder.found.popleft().process as process, suppress(AttachError):
                if process.pid not in self._monitors:
                    self._monitors[process.pid] = self._monitor_of(process.pid)
        while self._finder.notes:
            self._warn(self._finder.notes.popleft())
        stats = {stat.pid: stat for monitor in self._monitors.values() for stat in monitor.read()}
        self._monitors = {pid: each for pid, each in self._monitors.items() if not each.is_over}
        return list(stats.values())

    def close(self) -> None:
        for monitor in self._monitors.values():
            monitor.close()
