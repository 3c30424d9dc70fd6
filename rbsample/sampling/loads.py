"""Reads the load of each server that is being sampled, once a second."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress

from rbsample.operations.servers.gauge import Backlogs, Gauge
from rbsample.profile.model import Process
from rbsample.profile.operations import JOB, Operation
from rbsample.profile.servers import ServerReading
from rbsample.ruby.vm import Vm
from rbsample.sampling.source import KnownThread
from rbsample.target.memory import TargetGone

_LEAST_GAP_NS = 800_000_000  # batches end about every half second, or every second


class Loads:
    def __init__(self) -> None:
        self._gauges: dict[int, Gauge] = {}
        self._due_ns = 0

    def add_process(self, key: int, vm: Vm) -> None:
        self._gauges[key] = Gauge(vm)

    def remove_process(self, key: int) -> None:
        self._gauges.pop(key, None)

    def read(
        self,
        origin_unix_ns: int,
        time_ns: int,
        processes: Mapping[int, Process],
        threads: Iterable[KnownThread],
        operations: Iterable[Operation],
    ) -> list[ServerReading]:
        """Nothing, unless it is time. `time_ns` and the times of `operations` count from that origin."""
        if origin_unix_ns + time_ns < self._due_ns:
            return []
        self._due_ns = origin_unix_ns + time_ns + _LEAST_GAP_NS
        named = defaultdict(list)
        for address, thread in threads:
            named[thread.process].append((address, thread.name))
        jobs = (each for each in operations if each.kind == JOB and not each.began_earlier)
        starts = {each.detail: origin_unix_ns + each.start_ns for each in jobs}
        backlogs: Backlogs = {}
        readings = []
        for key in self._gauges.keys() & processes.keys():
            with suppress(TargetGone):
                if load := self._gauges[key].read(named[key], processes[key].command, starts.get, backlogs):
                    readings.append(ServerReading(time_ns, key, load))
        return readings
