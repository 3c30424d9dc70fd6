"""Reads the load of each server that is being sampled, once a second."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress

from rbsample.operations.servers.gauge import Backlogs, Gauge
from rbsample.profile.model import Process
from rbsample.profile.operations import JOB, Operation
from rbsample.profile.servers import Load, ServerReading
from rbsample.ruby.vm import Vm
from rbsample.sampling.source import KnownThread
from rbsample.target.memory import TargetGone

_LEAST_GAP_NS = 800_000_000  # batches end about every half second, or every second
_THRIFTY_GAP_NS = 2_800_000_000


class Loads:
    def __init__(self, stirring: Callable[[], Iterable[int]] | None = None) -> None:
        """`stirring` gives the processes that have run lately. With it, readings are fewer and cheaper."""
        self._stirring = stirring
        self._idle: dict[int, Load] = {}  # the last reading of each process that had nothing to do
        self._gauges: dict[int, Gauge] = {}
        self._due_ns = 0

    def add_process(self, key: int, vm: Vm) -> None:
        self._gauges[key] = Gauge(vm)

    def remove_process(self, key: int) -> None:
        self._gauges.pop(key, None)
        self._idle.pop(key, None)

    def read(
        self,
        origin_unix_ns: int,
        time_ns: int,
        processes: Mapping[int, Process],
        threads: Mapping[int, KnownThread],
        operations: Collection[Operation],
    ) -> list[ServerReading]:
        """Nothing, unless it is time. `time_ns` and the times of `operations` count from that origin."""
        if origin_unix_ns + time_ns < self._due_ns:
            return []
        self._due_ns = origin_unix_ns + time_ns + (_THRIFTY_GAP_NS if self._stirring else _LEAST_GAP_NS)
        named = defaultdict(list)
        for address, thread in threads.values():
            named[thread.process].append((address, thread.name))
        jobs = (each for each in operations if each.kind == JOB and not each.began_earlier)
        starts = {each.detail: origin_unix_ns + each.start_ns for each in jobs}
        backlogs: Backlogs = {}
        readings = []
        working = (threads[it.thread].description.process for it in operations if it.thread in threads)
        may_have_changed = {*self._stirring(), *working} if self._stirring else processes.keys()
        for key in self._gauges.keys() & processes.keys():
            if key in may_have_changed or key not in self._idle:
                self._idle.pop(key, None)
                load = None
                with suppress(TargetGone):
                    load = self._gauges[key].read(named[key], processes[key].command, starts.get, backlogs)
            else:
                load = self._idle[key]
            if load:
                readings.append(ServerReading(time_ns, key, load))
                if max(load.busy, load.queued, load.backlog) == 0:
                    self._idle[key] = load
        return readings
