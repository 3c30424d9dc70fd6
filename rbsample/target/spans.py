"""Sets of addresses, for telling how much of one kind of memory is also of another."""

from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from rbsample.arrays import Mask, Words

_TOP = 1 << 62


class SpanSet:
    """Spans in order of address, of which no two touch."""

    def __init__(self, starts: Words, ends: Words) -> None:
        """The spans may overlap, and come in any order."""
        kept = ends > starts
        starts, ends = starts[kept], ends[kept]
        order = np.argsort(starts, kind="stable")
        starts, ends = starts[order], np.maximum.accumulate(ends[order])
        is_apart = starts[1:] > ends[:-1]
        self.starts: Words = np.append(starts[:1], starts[1:][is_apart])
        self.ends: Words = np.append(ends[:-1][is_apart], ends[-1:])

    @classmethod
    def of(cls, spans: Iterable[tuple[int, int]] = ()) -> "SpanSet":
        """From starts and ends. Those of the kernel's half of the address space are left out."""
        within = [span for span in spans if 0 <= span[0] < span[1] < _TOP]
        return cls(*np.array(within, np.int64).reshape(-1, 2).T)

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return zip(self.starts.tolist(), self.ends.tolist(), strict=True)

    def __or__(self, other: "SpanSet") -> "SpanSet":
        return SpanSet(np.append(self.starts, other.starts), np.append(self.ends, other.ends))

    def __invert__(self) -> "SpanSet":
        return SpanSet(np.append(0, self.ends), np.append(self.starts, _TOP))

    def __and__(self, other: "SpanSet") -> "SpanSet":
        return ~(~self | ~other)

    def __sub__(self, other: "SpanSet") -> "SpanSet":
        return ~(~self | other)

    @property
    def size(self) -> int:
        return int((self.ends - self.starts).sum())

    def holds(self, addresses: Words) -> Mask:
        return np.less(addresses, self._ends_from_one[np.searchsorted(self.starts, addresses, "right")])

    def end_of(self, address: int) -> int:
        """Of the span that holds an address, or else the address."""
        return max(address, int(self._ends_from_one[np.searchsorted(self.starts, address, "right")]))

    @cached_property
    def _ends_from_one(self) -> Words:
        return np.append(np.iinfo(np.int64).min, self.ends)
