"""A process grows, and does not give the memory back."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from rbsample.findings.finding import Finding, Proof, View, quoted
from rbsample.findings.look import Look
from rbsample.findings.suspects import line_of
from rbsample.profile.analysis.memory_growth import Grower, find_memory_growth
from rbsample.profile.figures import duration, size, whole_percent
from rbsample.profile.gc import UNKNOWN, GcReading, readings_between

_LEAST_STEADY_BYTES, _LEAST_SUDDEN_BYTES = 20 << 20, 150 << 20
_LEAST_SHARE = 0.1  # of its size at the start
_PARTS = 3  # in each of which a steady rise must go on, by
_LEAST_OF_RISE = 0.15
_LEAST_OF_OPERATION, _LEAST_OF_LINE = 0.3, 0.15
_ADVICE = (
    "Look for a cache or a list that only grows. `rbsample heap --watch 60` names what holds the memory."
)
_SUDDEN_ADVICE = "Load or build less at a time: stream it, or work in batches."


def find(look: Look) -> Iterator[Finding]:
    by_process = defaultdict(list)
    for reading in look.profile.gc:
        if reading.resident_bytes != UNKNOWN and reading.time_ns >= look.boot_end_ns.get(reading.process, 0):
            by_process[reading.process].append(reading)
    growing = [each for each in by_process.values() if _is_steady(each) or _is_sudden(each)]
    if not growing:
        return
    readings = max(growing, key=_rise)
    first, last, is_steady = readings[0], readings[-1], _is_steady(readings)
    growth = find_memory_growth(replace(look.profile, gc=[it for each in growing for it in each]))
    names = {cell.operation for cell in look.work}
    operation, _ = _leader(growth.operations, names, _LEAST_OF_OPERATION * growth.resident_bytes)
    # The framework's code runs in step with the app's, and so gets a share of whatever that does.
    lines = {line_of(cell.charge) for cell in look.work if cell.operation == operation}
    line, line_bytes = _leader(growth.lines, lines, _LEAST_OF_LINE * growth.resident_bytes)
    summary = (
        f"Process {look.pid_of(first.process)} grew by {size(_rise(readings))} in "
        f"{duration(last.time_ns - first.time_ns)}{' and kept growing' * is_steady}"
    )
    summary += f", by estimate most in {quoted(operation)}." if operation else "."
    evidence = [f"Resident memory went from {size(first.resident_bytes)} to {size(last.resident_bytes)}."]
    if len(growing) > 1:
        evidence[0] += f" In all, {len(growing):,} processes grew."
    if line:
        share = whole_percent(line_bytes, growth.resident_bytes)
        evidence.append(f"By estimate, {share} of the rise came from this line.")
        # Two operations that run all the time can't be told apart by when memory rose.
        others = {line_of(cell.charge) for cell in look.work} - {line}
        rival, rival_bytes = _leader(growth.lines, others, _LEAST_OF_LINE * growth.resident_bytes)
        if rival:
            share = whole_percent(rival_bytes, growth.resident_bytes)
            evidence.append(f"It may as well be {quoted(rival)}, which has {share}.")
    advice, proof = _ADVICE if is_steady else _SUDDEN_ADVICE, Proof(View.MEMORY, operation)
    cost_bytes = sum(map(_rise, growing))
    yield Finding("memory_growth", summary, evidence, advice, proof, operation, line, cost_bytes=cost_bytes)


def _rise(readings: list[GcReading]) -> int:
    return readings[-1].resident_bytes - readings[0].resident_bytes


def _is_sudden(readings: list[GcReading]) -> bool:
    return _rise(readings) >= max(_LEAST_SUDDEN_BYTES, readings[0].resident_bytes // 2)


def _is_steady(readings: list[GcReading]) -> bool:
    """A process that is warming up levels off, and one that only awaits a collection falls back."""
    first, rise, span_ns = readings[0], _rise(readings), readings[-1].time_ns - readings[0].time_ns
    if len(readings) <= _PARTS or rise < max(_LEAST_STEADY_BYTES, _LEAST_SHARE * first.resident_bytes):
        return False
    starts = (first.time_ns + span_ns * part // _PARTS for part in range(_PARTS + 1))
    parts = (list(readings_between(readings, start_ns, readings[-1].time_ns)) for start_ns in starts)
    floors = [min(each.resident_bytes for each in part) for part in parts]
    return all(after - before >= _LEAST_OF_RISE * rise for before, after in pairwise(floors))


def _leader(growers: list[Grower], among: set[str], least_bytes: float) -> tuple[str, int]:
    sizes = [
        (it.name, it.resident_bytes)
        for it in growers
        if it.name in among and it.resident_bytes >= least_bytes
    ]
    return max(sizes, key=lambda pair: pair[1], default=("", 0))
