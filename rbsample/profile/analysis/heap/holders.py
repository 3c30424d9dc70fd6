"""Which paths hold more than they did."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from rbsample.profile.heap import Growth, Holder

_CONTAINERS = ("Array", "Hash", "Set")
_BRANCH = 0.25  # of a path's growth, for one of its branches to be followed
_NOTHING = Holder(-1, "", "", 0, 0, 0, False)

_Key = tuple[int, str, str]  # the number of the parent, the step and the name


class HolderGrowth(NamedTuple):
    steps: tuple[str, ...]
    objects: int  # the change in those at its end
    bytes: int  # and in all that is first reached through them
    c_bytes: int  # the part of that which is C memory
    bytes_after: int
    is_passing: bool  # see Holder


def grown_holders(growth: Growth) -> list[HolderGrowth]:
    """Largest first. Each is followed from its root to where the objects multiply."""
    if not (growth.before.reachable and growth.after.reachable):
        return []
    numbers: dict[_Key, int] = {}
    before, after = (
        _numbered(each.holders, numbers) for each in (growth.before.reachable, growth.after.reachable)
    )
    children: defaultdict[int, list[int]] = defaultdict(list)
    for (parent, _, _), number in numbers.items():
        if number in after:
            children[parent].append(number)

    def change(number: int) -> tuple[int, int, int]:
        now, was = after[number], before.get(number, _NOTHING)
        return now.objects - was.objects, now.bytes - was.bytes, now.c_bytes - was.c_bytes

    def follow(number: int, steps: tuple[str, ...], is_passing: bool) -> Iterator[HolderGrowth]:
        holder, (objects, size, c_size) = after[number], change(number)
        steps = (*steps, holder.step)
        branches = [each for each in children[number] if change(each)[1] >= _BRANCH * size]
        if not branches or (objects > 1 and holder.name not in _CONTAINERS):
            yield HolderGrowth((*steps, holder.name), objects, size, c_size, holder.bytes, is_passing)
        else:
            for branch in branches:
                yield from follow(branch, steps, is_passing)

    found: list[HolderGrowth] = []
    for root in children[-1]:
        for first in children[root]:
            if change(first)[1] > 0:
                found += follow(first, (), after[root].is_passing)
    return sorted(found, key=lambda row: (-row.bytes, row.steps))


def _numbered(holders: list[Holder], numbers: dict[_Key, int]) -> dict[int, Holder]:
    """A path has the same number in both censuses."""
    own: list[int] = []
    for holder in holders:
        key = (own[holder.parent] if holder.parent >= 0 else -1), holder.step, holder.name
        own.append(numbers.setdefault(key, len(numbers)))
    return dict(zip(own, holders, strict=True))
