"""Estimates which operations and lines made a process grow.

Memory is read far less often than stacks are, so each rise is shared between all that ran since the reading
before. Two things tell those apart: what also runs while memory stands still gets little, and a method that
fills a buffer starts out with more, since it writes memory far faster than Ruby code can.
"""

import re
from bisect import bisect_right
from collections import defaultdict
from typing import NamedTuple

from rbsample.profile.analysis.names import place
from rbsample.profile.analysis.rewriting.blame import Charges
from rbsample.profile.frames import WAITING_FOR_CPU, Kind
from rbsample.profile.gc import UNKNOWN, GcInterval, gc_intervals
from rbsample.profile.model import Profile
from rbsample.profile.operations import OPERATION_TAG
from rbsample.profile.samples import NATIVE, STATE_MASK

NO_OPERATION, UNSEEN = "(outside any operation)", "(no sample)"

_FILLS_BUFFER = re.compile(
    r"String[#.](\*|\+|<<|b|concat|dup|encode|initialize|new|[lr]just|unpack1?)$"
    r"|Array[#.](\*|\+|concat|dup|fill|flatten|join|pack)$"
    r"|(IO|File|StringIO|Random|Zlib(::\w+)?)[#.](bin|sys)?(read\w*|write|u?random|bytes|inflate|gunzip)$"
)
_BUFFER_SPEED = 50  # times that of other code: gigabytes a second, against tens of megabytes
_ROUNDS = 12
_TELLING_BYTES = 16 << 20
_PRIOR_NS = 100_000_000  # for so long, each line is taken to have grown at the rate that it starts with


class Grower(NamedTuple):
    name: str
    resident_bytes: int
    malloc_bytes: int


class MemoryGrowth(NamedTuple):
    """The sums of all rises, whatever was given back between them. The lists have the largest first."""

    resident_bytes: int
    malloc_bytes: int
    operations: list[Grower]
    lines: list[Grower]

    @property
    def is_telling(self) -> bool:
        """A smaller rise comes in steps that have little to do with what runs at the time."""
        return max(self.resident_bytes, self.malloc_bytes) >= _TELLING_BYTES


class _Work(NamedTuple):
    operation: str
    line: str
    speed: int


_Amounts = defaultdict[_Work, float]


def find_memory_growth(profile: Profile) -> MemoryGrowth:
    by_process = gc_intervals(profile.gc)
    times, intervals = _times(profile, by_process), [each for found in by_process.values() for each in found]
    resident, malloc = (_shared(list(map(rise, intervals)), times) for rise in (_resident_rise, _malloc_rise))
    totals = round(sum(resident.values())), round(sum(malloc.values()))
    return MemoryGrowth(*totals, _ranked(resident, malloc, "operation"), _ranked(resident, malloc, "line"))


def _resident_rise(interval: GcInterval) -> int:
    before, after = interval.before.resident_bytes, interval.after.resident_bytes
    return 0 if UNKNOWN in (before, after) else max(after - before, 0)


def _malloc_rise(interval: GcInterval) -> int:
    """Each collection resets Ruby's count, so only what came after the last one is seen."""
    before, after = interval.before.malloc_bytes, interval.after.malloc_bytes
    if UNKNOWN in (before, after):
        return 0
    return after if interval.minor_collections or interval.major_collections else max(after - before, 0)


def _times(profile: Profile, by_process: dict[int, list[GcInterval]]) -> list[_Amounts]:
    """How long each work ran, in each interval of each process."""
    times = {process: [_Amounts(float) for _ in found] for process, found in by_process.items()}
    ends = {process: [each.after.time_ns for each in found] for process, found in by_process.items()}
    charges, known = Charges(profile.stacks), dict[tuple[int, int], _Work]()
    for start, duration, _, thread, stack, status, labels in zip(*profile.runs.columns, strict=True):
        if status & STATE_MASK > NATIVE or (process := profile.threads[thread].process) not in ends:
            continue
        if not (work := known.get((stack, labels))):
            work = known[stack, labels] = _work(profile, charges, stack, labels)
        intervals, at = by_process[process], bisect_right(ends[process], start)
        while at < len(intervals) and (since := intervals[at].before.time_ns) < start + duration:
            if (ns := min(start + duration, ends[process][at]) - max(start, since)) > 0:
                times[process][at][work] += ns
            at += 1
    return [each for found in times.values() for each in found]


def _work(profile: Profile, charges: Charges, stack: int, labels: int) -> _Work:
    stacks, charge = profile.stacks, charges.of(stack)
    while (top := stacks.frames[stacks.leaves[stack]]) == WAITING_FOR_CPU or top.kind is Kind.NATIVE:
        if not (stack := stacks.parents[stack]):
            break
    operation = dict(profile.labels[labels]).get(OPERATION_TAG, NO_OPERATION)
    line = place(charge.line) if charge.line else charge.text
    return _Work(operation, line, _BUFFER_SPEED if _FILLS_BUFFER.match(top.name) else 1)


def _shared(rises: list[int], times: list[_Amounts]) -> _Amounts:
    """Fits a rate to each work by expectation and maximisation, and shares each rise by rate times time."""
    totals, shares = _Amounts(float), _Amounts(float)
    for ran in times:
        for work, ns in ran.items():
            totals[work] += ns
    usual = sum(rises) / (sum(work.speed * ns for work, ns in totals.items()) or 1)
    rates = {work: float(work.speed) for work in totals}
    for _ in range(_ROUNDS if any(rises) else 0):
        shares.clear()
        for rise, ran in zip(rises, times, strict=True):
            if rise and not ran:
                shares[_Work(UNSEEN, UNSEEN, 1)] += rise
            elif rise:
                scale = rise / sum([rates[work] * ns for work, ns in ran.items()])
                for work, ns in ran.items():
                    shares[work] += scale * rates[work] * ns
        for work, ns in totals.items():
            rates[work] = (shares[work] + usual * work.speed * _PRIOR_NS) / (ns + _PRIOR_NS)
    return shares


def _ranked(resident: _Amounts, malloc: _Amounts, part: str) -> list[Grower]:
    """By the greater of the two figures."""
    sums: defaultdict[str, list[float]] = defaultdict(lambda: [0, 0])
    for column, shares in enumerate((resident, malloc)):
        for work, size in shares.items():
            sums[getattr(work, part)][column] += size
    rows = (Grower(name, round(first), round(second)) for name, (first, second) in sums.items())
    return sorted((row for row in rows if any(row[1:])), key=lambda row: (-max(row[1:]), row.name))
