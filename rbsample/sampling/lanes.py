"""Fibers take turns in a few lanes, so that a profile has only as many as were ever alive at once."""

from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import count

_FIRST_KEY = 1 << 30  # past those of threads


@dataclass
class _Road:
    width: int = 0
    free: list[tuple[int, int]] = field(default_factory=list)  # the number and the key of each


class Lanes:
    """Of one process. A thread or a fiber goes by the key that its source gave it."""

    _keys = count(_FIRST_KEY)

    def __init__(self) -> None:
        self._roads: dict[int, _Road] = {}  # by the address of a thread
        self._taken: dict[int, tuple[_Road, int, int]] = {}

    def enter(self, fiber: int, thread_address: int) -> int:
        """The number of its lane, from 1."""
        if fiber not in self._taken:
            road = self._roads.setdefault(thread_address, _Road())
            road.width += not road.free
            number, key = heappop(road.free) if road.free else (road.width, next(self._keys))
            self._taken[fiber] = road, number, key
        return self._taken[fiber][1]

    def key_of(self, key: int) -> int:
        """In a profile."""
        return self._taken[key][2] if key in self._taken else key

    def leave(self, key: int, thread_address: int) -> None:
        """A fiber or a thread has ended."""
        if key in self._taken:
            road, *lane = self._taken.pop(key)
            heappush(road.free, (lane[0], lane[1]))
        else:
            self._roads.pop(thread_address, None)
