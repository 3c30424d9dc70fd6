"""Says which kind of growth two censuses show, if any."""

from collections import Counter
from dataclasses import asdict
from enum import Enum
from typing import NamedTuple

from rbsample.profile.analysis.heap.holders import HolderGrowth, grown_holders
from rbsample.profile.heap import Amount, Growth, LostChunks

# Less than this is what a loaded server gains and loses from one moment to the next.
KEPT_BYTES = 64 << 10
C_BYTES = 1 << 20
RESIDENT_BYTES = 8 << 20
_MANY = 20  # objects
_PASSING = 16  # times as much must fewer take, or those of a thread, which has its request of the moment too
_MUCH_FREE_BYTES, _MUCH_FREE_SHARE = 32 << 20, 0.25
_DWARFS = 8  # times a leak that other growth must be to come before it, since a leak never ends


class Kind(Enum):
    RUBY_OBJECTS = "ruby_objects"
    C_MEMORY = "c_memory"
    C_LEAK = "c_leak"
    FRAGMENTATION = "fragmentation"
    OTHER = "other"
    NOTHING = "nothing"


class Verdict(NamedTuple):
    kind: Kind
    bytes: int  # the growth that it rests on
    name: str = ""  # of a class; or for OTHER, of a part of the Division
    holder: HolderGrowth | None = None
    lost: LostChunks | None = None  # the change in the size of chunk that grew most


def find_verdict(growth: Growth) -> Verdict | None:
    """None unless both censuses tell what is reachable."""
    if growth.compared != "reachable objects":
        return None
    holders = grown_holders(growth)
    leaks = [_kept_objects(growth, holders), _c_memory(growth, holders), _c_leak(growth)]
    leak = max(filter(None, leaks), key=lambda each: each.bytes, default=None)
    other = _fragmentation(growth) or _other(growth, sum(each.bytes for each in leaks if each))
    if leak and not (other and other.bytes > _DWARFS * leak.bytes):
        return leak
    return other or Verdict(Kind.NOTHING, 0)


def reachable_change(growth: Growth) -> Amount:
    before, after = (growth.amounts(each, each.rows).values() for each in (growth.before, growth.after))
    return Amount(*(sum(row[at] for row in after) - sum(row[at] for row in before) for at in range(3)))


def _kept_objects(growth: Growth, holders: list[HolderGrowth]) -> Verdict | None:
    """One path gains what another loses when it reaches a shared object first, so the whole must grow too."""
    change, classes = reachable_change(growth), {row.name: row for row in growth.classes + growth.internal}
    size = change.bytes - change.c_bytes

    def weight(holder: HolderGrowth) -> int:
        row, own = classes.get(holder.steps[-1]), holder.bytes - holder.c_bytes
        if row and 2 * row.count >= holder.objects >= _MANY and not holder.is_passing:
            return own
        return min(own, size) // _PASSING

    holder = max(holders, key=weight, default=None)
    if holder and weight(holder) >= KEPT_BYTES:
        return Verdict(Kind.RUBY_OBJECTS, max(size, weight(holder)), holder.steps[-1], holder)
    if size >= RESIDENT_BYTES:  # by more paths than are told apart
        return Verdict(Kind.RUBY_OBJECTS, size, next((row.name for row in growth.classes), ""))
    return None


def _c_memory(growth: Growth, holders: list[HolderGrowth]) -> Verdict | None:
    row = max(growth.classes + growth.internal, key=lambda row: row.c_bytes, default=None)
    if not row or min(row.c_bytes, reachable_change(growth).c_bytes) < C_BYTES:
        return None
    holder = next((each for each in holders if 2 * each.c_bytes >= row.c_bytes), None)
    return Verdict(Kind.C_MEMORY, row.c_bytes, row.name, holder)


def _c_leak(growth: Growth) -> Verdict | None:
    before, after = growth.before.malloc, growth.after.malloc
    if not (before and after) or before.lost_bytes is None or after.lost_bytes is None:
        return None
    lost = after.lost_bytes - before.lost_bytes
    held = (after.global_bytes or 0) - (before.global_bytes or 0)
    if lost >= max(C_BYTES, held):
        chunks, sizes = Counter[int](), Counter[int]()
        for sign, use in ((-1, before), (1, after)):
            for row in use.lost:
                chunks[row.size] += sign * row.chunks
                sizes[row.size] += sign * row.bytes
        rows = (LostChunks(size, chunks[size], total) for size, total in sizes.most_common(1))
        return Verdict(Kind.C_LEAK, lost, lost=next(rows, None))
    # The VM's own tables grow with the heap, and are such memory too.
    return Verdict(Kind.C_LEAK, held) if held >= RESIDENT_BYTES else None


def _fragmentation(growth: Growth) -> Verdict | None:
    """Each collection turns some space from used to free, so the process must grow too, or be mostly free."""
    before, after = growth.before.division, growth.after.division
    if not (before and after):
        return None
    size = min(after.malloc_free - before.malloc_free, _resident_change(growth))
    is_much = after.malloc_free >= max(
        _MUCH_FREE_BYTES, _MUCH_FREE_SHARE * (growth.after.resident_bytes or 0)
    )
    return Verdict(Kind.FRAGMENTATION, max(size, 0)) if is_much or size >= RESIDENT_BYTES else None


def _other(growth: Growth, explained: int) -> Verdict | None:
    before, after = growth.before.division, growth.after.division
    size = _resident_change(growth) - explained
    if not (before and after) or size < RESIDENT_BYTES:
        return None
    was, now = asdict(before), asdict(after)
    return Verdict(Kind.OTHER, size, max(now, key=lambda part: now[part] - was[part]))


def _resident_change(growth: Growth) -> int:
    return (growth.after.resident_bytes or 0) - (growth.before.resident_bytes or 0)
