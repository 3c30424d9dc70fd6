"""Estimates which operations and lines made a process grow.

Memory is read far less often than stacks are, so each rise is shared between all that ran since the reading
before. Two things tell those apart: what also runs while memory stands still gets little, and a method that
fills a buffer starts out with more, since it writes memory far faster than Ruby code can.
"""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain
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
_BUFFER_SPEED = 500  # times that of other code: ten gigabytes a second, against tens of megabytes
_ROUNDS = 4  # more would fit the chance in a short recording's few readings
_MOST_UNSEEN = 50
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


_Times = dict[int, int]  # by the number of a work


def find_memory_growth(profile: Profile) -> MemoryGrowth:
    if not (by_process := gc_intervals(profile.gc)):
        return MemoryGrowth(0, 0, [], [])
    (works, times), intervals = _times(profile, by_process), list(chain(*by_process.values()))
    resident, malloc = (
        _shared(list(map(rise, intervals)), works, times) for rise in (_resident_rise, _malloc_rise)
    )
    operations = _ranked([work.operation for work in works], resident, malloc)
    lines = _ranked([work.line for work in works], resident, malloc)
    return MemoryGrowth(round(sum(resident)), round(sum(malloc)), operations, lines)


def _resident_rise(interval: GcInterval) -> int:
    before, after = interval.before.resident_bytes, interval.after.resident_bytes
    return 0 if UNKNOWN in (before, after) else max(after - before, 0)


def _malloc_rise(interval: GcInterval) -> int:
    """Each collection resets Ruby's count, so only what came after the last one is seen."""
    before, after = interval.before.malloc_bytes, interval.after.malloc_bytes
    if UNKNOWN in (before, after):
        return 0
    return after if interval.minor_collections or interval.major_collections else max(after - before, 0)


def _times(profile: Profile, by_process: dict[int, list[GcInterval]]) -> tuple[list[_Work], list[_Times]]:
    """Every work, of which the first is none; and how long each ran in each interval of each process."""
    times: dict[int, list[_Times]] = {
        key: [defaultdict(int) for _ in found] for key, found in by_process.items()
    }
    ends = {key: [each.after.time_ns for each in found] for key, found in by_process.items()}
    charges, numbers = Charges(profile.stacks), {_Work(UNSEEN, UNSEEN, 1): 0}
    known: dict[tuple[int, int], int] = {}
    for start, duration, _, thread, stack, status, labels in zip(*profile.runs.columns, strict=True):
        if status & STATE_MASK > NATIVE or (process := profile.threads[thread].process) not in ends:
            continue
        if not (work := known.get((stack, labels))):
            work = known[stack, labels] = numbers.setdefault(
                _work(profile, charges, stack, labels), len(numbers)
            )
        intervals, at = by_process[process], bisect_right(ends[process], start)
        while at < len(intervals) and (since := intervals[at].before.time_ns) < start + duration:
            if (ns := min(start + duration, ends[process][at]) - max(start, since)) > 0:
                times[process][at][work] += ns
            at += 1
    works = list(numbers)
    for of_process in times.values():
        _add_unseen(works, of_process, profile.header.period_ns)
    return works, list(chain(*times.values()))


def _add_unseen(works: list[_Work], times: list[_Times], period_ns: int) -> None:
    """Filling a buffer is brief, so what was seen at it now and then has also done so between the ticks."""
    totals: Counter[int] = Counter()
    for ran in times:
        totals.update({work: min(ns, period_ns) for work, ns in ran.items() if works[work].speed > 1})
    for work, total_ns in totals.most_common(_MOST_UNSEEN):
        for ran in times:
            ran[work] += total_ns // len(times)


def _work(profile: Profile, charges: Charges, stack: int, labels: int) -> _Work:
    stacks, charge = profile.stacks, charges.of(stack)
    while (top := stacks.frames[stacks.leaves[stack]]) == WAITING_FOR_CPU or top.kind is Kind.NATIVE:
        if not (stack := stacks.parents[stack]):
            break
    operation = dict(profile.labels[labels]).get(OPERATION_TAG, NO_OPERATION)
    line = place(charge.line) if charge.line else charge.text
    return _Work(operation, line, _BUFFER_SPEED if _FILLS_BUFFER.match(top.name) else 1)


def _shared(rises: list[int], works: list[_Work], times: list[_Times]) -> list[float]:
    """Fits a rate to each work by expectation and maximisation, and shares each rise by rate times time."""
    totals, shares = [0] * len(works), [0.0] * len(works)
    for ran in times:
        for work, ns in ran.items():
            totals[work] += ns
    usual = sum(rises) / (sum(work.speed * ns for work, ns in zip(works, totals, strict=True)) or 1)
    rates = firsts = [usual * work.speed for work in works]
    rising = [(rise, ran or {0: 1}) for rise, ran in zip(rises, times, strict=True) if rise]
    for _ in range(_ROUNDS):
        shares = [0.0] * len(works)
        for rise, ran in rising:
            scale = rise / sum([rates[work] * ns for work, ns in ran.items()])
            for work, ns in ran.items():
                shares[work] += scale * rates[work] * ns
        rates = [
            (share + first * _PRIOR_NS) / (ns + _PRIOR_NS)
            for share, first, ns in zip(shares, firsts, totals, strict=True)
        ]
    return shares


def _ranked(names: Sequence[str], resident: list[float], malloc: list[float]) -> list[Grower]:
    """By resident memory if that rose much, since in a long recording all garbage adds to malloc's rises."""
    sums: defaultdict[str, list[float]] = defaultdict(lambda: [0, 0])
    for name, first, second in zip(names, resident, malloc, strict=True):
        sums[name][0] += first
        sums[name][1] += second
    rows = [Grower(name, round(first), round(second)) for name, (first, second) in sorted(sums.items())]
    is_by_malloc = sum(resident) < _TELLING_BYTES <= sum(malloc)
    return sorted(
        (row for row in rows if row.resident_bytes or row.malloc_bytes),
        key=lambda row: -(row.malloc_bytes if is_by_malloc else row.resident_bytes),
    )
