"""How full each server was, and how long its requests waited to be begun."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from rbsample.profile.analysis.memory import Series
from rbsample.profile.gc import UNKNOWN
from rbsample.profile.model import Profile
from rbsample.profile.operations import REQUEST
from rbsample.profile.servers import Load, ServerReading

_LONGEST_GAP_NS = 10 * 10**9  # between two readings of one recording


class ServerTotals(NamedTuple):
    """Of the processes that share a listening socket. A figure is None where it is not known."""

    name: str
    processes: frozenset[int]  # keys of Profile.processes
    capacity: int  # threads or workers, at the most
    utilisation: float  # the mean share of those that were busy, from 0 to 1
    queued: float | None  # the mean length of its own queues
    backlog: float | None  # and of the listening socket's
    longest_queue: int  # of both together
    wait_ns: int | None  # the mean time that a request or job spent in them
    wait_is_limit: bool  # the true mean is no more than that
    latest: Load  # of all its processes together


def server_totals(profile: Profile, readings: Sequence[ServerReading] | None = None) -> list[ServerTotals]:
    """The fullest first. By default of all the profile's readings."""
    servers = defaultdict(list)
    for reading in profile.servers if readings is None else readings:
        service = profile.processes[reading.process].service
        servers[reading.load.server, reading.load.socket or service].append(reading)
    totals = (_totals(profile.unfiltered or profile, each) for each in servers.values())
    return sorted(totals, key=lambda each: (-each.utilisation, each.name))


def load_series(readings: Iterable[ServerReading]) -> dict[int, dict[str, Series]]:
    """By process, and then by the figure's name."""
    found: dict[int, dict[str, Series]] = {}
    for time_ns, process, load in readings:
        figures = {"busy": load.busy, "own queue": load.queued, "socket's queue": load.backlog}
        for name, value in figures.items():
            if value != UNKNOWN:
                found.setdefault(process, {}).setdefault(f"{load.server}: {name}", []).append(
                    (time_ns, value)
                )
    return found


def combined(loads: Sequence[Load]) -> Load:
    """Of the processes of one server, at one moment."""
    queued = [each.queued for each in loads if each.queued != UNKNOWN]
    waits = [each.waited_ns for each in loads if each.waited_ns != UNKNOWN]
    return loads[0]._replace(
        busy=sum(each.busy for each in loads),
        capacity=sum(each.capacity for each in loads),
        queued=sum(queued) if queued else UNKNOWN,
        backlog=max(each.backlog for each in loads),
        served=UNKNOWN,
        waited_ns=sum(waits) // len(waits) if waits else UNKNOWN,
    )


def _totals(profile: Profile, readings: Sequence[ServerReading]) -> ServerTotals:
    moments = defaultdict(list)
    for reading in readings:
        moments[reading.time_ns].append(reading.load)
    loads = [combined(moments[time_ns]) for time_ns in sorted(moments)]
    lengths = [max(each.queued, 0) + max(each.backlog, 0) for each in loads]
    queued, backlog = _mean(each.queued for each in loads), _mean(each.backlog for each in loads)
    wait_ns, is_limit = _mean(each.waited_ns for each in loads), False
    if queued is not None or backlog is not None:  # Little's law
        is_limit = readings[0].load.served == UNKNOWN
        rate = _seen_per_ns(profile, readings) if is_limit else _served_per_ns(readings)
        wait_ns = fmean(lengths) / rate if rate else None
    return ServerTotals(
        name=readings[0].load.server,
        processes=frozenset(each.process for each in readings),
        capacity=max(each.capacity for each in loads),
        utilisation=min(1, sum(each.busy for each in loads) / max(1, sum(each.capacity for each in loads))),
        queued=queued,
        backlog=backlog,
        longest_queue=max(lengths),
        wait_ns=None if wait_ns is None else round(wait_ns),
        wait_is_limit=is_limit,
        latest=loads[-1],
    )


def _served_per_ns(readings: Sequence[ServerReading]) -> float:
    latest: dict[int, ServerReading] = {}
    served = 0
    for reading in readings:
        before, latest[reading.process] = latest.get(reading.process, reading), reading
        if reading.time_ns - before.time_ns <= _LONGEST_GAP_NS:
            served += max(0, reading.load.served - before.load.served)
    times = sorted({each.time_ns for each in readings})
    return served / max(1, sum(gap for a, b in pairwise(times) if (gap := b - a) <= _LONGEST_GAP_NS))


def _seen_per_ns(profile: Profile, readings: Sequence[ServerReading]) -> float:
    """For a server that keeps no count. Sampling misses brief requests, so the true rate may be higher."""
    processes, first, last = {each.process for each in readings}, readings[0].time_ns, readings[-1].time_ns
    seen = sum(
        it.kind == REQUEST and first < it.start_ns <= last and profile.threads[it.thread].process in processes
        for it in profile.operations.values()
    )
    return seen / max(1, last - first)


def _mean(figures: Iterable[int]) -> float | None:
    known = [each for each in figures if each != UNKNOWN]
    return fmean(known) if known else None
