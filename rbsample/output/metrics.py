"""Figures for Prometheus. Their labels are services and operations, never pids, and bounded in number."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from rbsample.errors import OutputError
from rbsample.output.present import Present
from rbsample.profile.gc import UNKNOWN, GcInterval, GcReading, follows
from rbsample.profile.model import Batch
from rbsample.profile.samples import GVL_WAIT, RUNNING, STATE_MASK
from rbsample.profile.servers import Load
from rbsample.profile.survey import waiting_in

MAX_SERVICES, MAX_OPERATIONS = 100, 100  # the latter of each service
OTHER = "(other)"

_FORGET_NS = 3600 * 10**9  # a service that has had no process for so long


class _Kind(NamedTuple):
    help: str
    label: str = ""  # besides the service


# A name that ends in _total is a counter.
OF_SERVICES = {
    "processes": _Kind("Processes that are followed."),
    "resident_bytes": _Kind("Resident memory, summed over processes."),
    "largest_resident_bytes": _Kind("Resident memory of the largest process."),
    "live_objects": _Kind("Live objects on Ruby's heaps."),
    "allocated_objects_total": _Kind("Objects allocated."),
    "gc_collections_total": _Kind("Garbage collections.", "kind"),
    "gc_seconds_total": _Kind("Time in the garbage collector, from Ruby 3.1 on."),
    "gvl_held_seconds_total": _Kind("Time for which a GVL was held."),
    "gvl_wait_seconds_total": _Kind("Time for which threads waited for a GVL."),
    "busy_threads": _Kind("Threads at work on a request or job."),
    "server_threads": _Kind("How many requests or jobs its servers can work on at once."),
    "queued_requests": _Kind("Requests in the queues of its servers and of their listening sockets."),
    "queue_wait_seconds": _Kind("How long the jobs in hand had waited in their queue."),
    "operation_seconds_total": _Kind("Time in requests, jobs and tests, waits included.", "operation"),
    "incidents_total": _Kind("Incidents that were noticed.", "cause"),
}
OF_THE_AGENT = {
    "cpu_seconds_total": "CPU time of the agent and its workers.",
    "resident_bytes": "Resident memory of the agent.",
    "rate_hertz": "The rate at which it samples now.",
    "ticks_total": "Ticks that were taken.",
    "late_ticks_total": "Ticks that were due, but not taken in time.",
    "unreadable_samples_total": "Samples whose stack could not be read.",
    "left_out_processes": "Rubies that it can't read.",
    "ring_bytes": "Size of the finished periods in the ring.",
    "unwritten_periods": "Periods that are held in memory, because the disk does not take them.",
    "lost_periods_total": "Periods that were never written in full.",
    "unsaved_incidents_total": "Incidents that came too often, or could not be written.",
    "uploads_total": "Profiles that Pyroscope accepted.",
    "dropped_uploads_total": "Profiles that were given up.",
}


class _Service:
    def __init__(self) -> None:
        self.seen_ns = 0
        self.figures: defaultdict[str, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))

    def add(self, name: str, amount: float, label: str = "") -> None:
        by_label = self.figures[name]
        by_label[label if label in by_label or len(by_label) < MAX_OPERATIONS else OTHER] += amount


class Metrics:
    """Batches add to the counters, and all else is worked out when Prometheus asks."""

    def __init__(self, address: tuple[str, int], own_figures: Callable[[], Mapping[str, float]]) -> None:
        self._own_figures = own_figures
        self._changing = threading.Lock()
        self._services: dict[str, _Service] = {}
        self._service_of: dict[int, _Service] = {}  # by living process
        self._readings: dict[int, GcReading] = {}
        self._busy: dict[int, int] = {}  # by process
        self._loads: list[tuple[_Service, Load]] = []  # of each server
        registry = CollectorRegistry()
        registry.register(self)
        host, port = address
        try:
            self._server, _ = start_http_server(port, host, registry)
        except (OSError, UnicodeError) as error:
            reason = getattr(error, "strerror", None) or "that is no address"
            raise OutputError(f"can't listen on {host}:{port}: {reason}", "Give --metrics another.") from None
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self._server.server_port}/metrics"

    def add(self, batch: Batch, present: Present, incidents: Mapping[tuple[str, str], int]) -> None:
        with self._changing:
            for key, process in batch.processes.items():
                self._service_of[key] = self._service(process.service, present.now_ns)
            self._add_readings(batch, present)
            self._add_times(batch, present)
            for (service, cause), number in incidents.items():
                self._service(service, present.now_ns).add("incidents_total", number, cause)
            for key in (key for key, process in batch.processes.items() if process.end_ns is not None):
                del self._service_of[key]
                self._readings.pop(key, None)
            if batch.header is not None:
                oldest_ns = present.now_ns - _FORGET_NS
                self._services = {name: it for name, it in self._services.items() if it.seen_ns > oldest_ns}

    def collect(self) -> Iterator[Metric]:
        with self._changing:
            self._set_gauges()
            families = [self._family(name, kind) for name, kind in OF_SERVICES.items()]
        yield from families
        for name, value in self._own_figures().items():
            family = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            yield family(f"rbsample_agent_{name}", OF_THE_AGENT[name], value)

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _service(self, name: str, now_ns: int) -> _Service:
        name = name if name in self._services or len(self._services) < MAX_SERVICES else OTHER
        service = self._services.setdefault(name, _Service())
        service.seen_ns = now_ns
        return service

    def _add_readings(self, batch: Batch, present: Present) -> None:
        for reading in batch.gc:
            reading = reading._replace(time_ns=present.header.start_unix_ns + reading.time_ns)
            before, self._readings[reading.process] = self._readings.get(reading.process), reading
            if before and follows(before, reading):
                change, add = GcInterval(before, reading), self._service_of[reading.process].add
                add("allocated_objects_total", change.allocated_objects)
                add("gc_collections_total", change.minor_collections, "minor")
                add("gc_collections_total", change.major_collections, "major")
                if reading.gc_time_ns != UNKNOWN:
                    add("gc_seconds_total", (reading.gc_time_ns - before.gc_time_ns) / 1e9)

    def _add_times(self, batch: Batch, present: Present) -> None:
        runs, process_of = batch.runs, present.process_of
        names = {RUNNING: "gvl_held_seconds_total", GVL_WAIT: "gvl_wait_seconds_total"}
        for thread, status, ns in zip(runs.threads, runs.statuses, runs.durations, strict=True):
            if name := names.get(status & STATE_MASK):
                self._service_of[process_of[thread]].figures[name][""] += ns / 1e9
        for key, thread, start_ns, end_ns in batch.spans:
            service = self._service_of[process_of[thread]]
            service.add("operation_seconds_total", (end_ns - start_ns) / 1e9, batch.operations[key].label)
        if batch.runs:
            working = {span.thread for span in batch.spans if span.end_ns == batch.end_ns}
            self._busy = dict(Counter(process_of[thread] for thread in working))
            self._busy |= {key: load.busy for key, load in present.loads.items()}
            self._loads = [
                (self._service_of[keys[0]], present.load_of(keys)) for keys in present.servers().values()
            ]

    def _set_gauges(self) -> None:
        for service in self._services.values():
            keys = [key for key, its in self._service_of.items() if its is service]
            readings = [self._readings[key] for key in keys if key in self._readings]
            loads = [load for its, load in self._loads if its is service]
            resident = [max(each.resident_bytes, 0) for each in readings]
            gauges: dict[str, float] = {
                "processes": len(keys),
                "resident_bytes": sum(resident),
                "largest_resident_bytes": max(resident, default=0),
                "live_objects": sum(each.live_objects for each in readings),
                "busy_threads": sum(self._busy.get(key, 0) for key in keys),
                "server_threads": sum(each.capacity for each in loads),
                "queued_requests": sum(map(waiting_in, loads)),
                "queue_wait_seconds": max((0, *(each.waited_ns for each in loads))) / 1e9,
            }
            for name, value in gauges.items():
                service.figures[name][""] = value

    def _family(self, name: str, kind: _Kind) -> Metric:
        make = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        labels = ["service", kind.label] if kind.label else ["service"]
        family = make(f"rbsample_{name}", kind.help, labels=labels)
        for service_name, service in self._services.items():
            for label, value in service.figures.get(name, {} if kind.label else {"": 0}).items():
                family.add_metric([service_name, label][: len(labels)], value)
        return family
