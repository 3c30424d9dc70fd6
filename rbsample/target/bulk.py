"""Reads thousands of scattered spans at once, into NumPy arrays."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from rbsample.arrays import Words, pieces
from rbsample.target.memory import MAX_READ, WORD, Memory
from rbsample.target.proc_mem import ProcMem
from rbsample.target.spans import SpanSet

MAX_ADDRESS = 1 << 56

_PAGE = 4096
# Spans that are closer than this are read in one call. It is less than a page, so that no page is read that
# holds nothing of interest: the kernel would have to map it for the target, or fetch it from swap.
_GAP = 2048
_MAX_WASTE = 4 << 20
_MAX_HOLES = 4


class BulkReader:
    """What can't be read comes as zeros, which no caller takes for a reference or a length."""

    def __init__(self, memory: Memory) -> None:
        self.read_into = memory.read_into if isinstance(memory, ProcMem) else partial(_copy_into, memory)

    def word(self, addresses: Words) -> Words:
        return self.rows(addresses, 1)[:, 0]

    def rows(self, addresses: Words, width: int) -> Words:
        """`width` words at each address."""
        words, at = self.load(addresses, np.full(len(addresses), width))
        return words[at[:, None] + np.arange(width)]

    def load(self, addresses: Words, counts: Words) -> tuple[Words, Words]:
        """A buffer with `count` words from each address, and where in the buffer each span begins."""
        if not len(addresses):
            return addresses, addresses
        addresses = np.where((addresses > 0) & (addresses < MAX_ADDRESS) & (addresses & 7 == 0), addresses, 0)
        order = np.argsort(addresses, kind="stable")
        starts = addresses[order]
        ends = np.maximum.accumulate(starts + counts[order] * WORD)
        gaps, widest = starts[1:] - ends[:-1], _GAP
        while gaps[(gaps > 0) & (gaps <= widest)].sum() > _MAX_WASTE:
            widest //= 2
        begins_run = np.append(True, gaps > widest)
        run_starts = starts[begins_run]
        run_sizes = ends[np.append(begins_run[1:], True)] - run_starts
        places = np.cumsum(run_sizes) - run_sizes

        words = np.zeros(run_sizes.sum() // WORD, np.int64)
        buffer, read_into = words.data.cast("B"), self.read_into
        for address, place, size in zip(
            run_starts.tolist(), places.tolist(), run_sizes.tolist(), strict=True
        ):
            if (done := read_into(address, buffer[place : place + size])) < size:
                self._read_past_holes(address, buffer[place : place + size], done)
        at = np.empty_like(starts)
        at[order] = (starts + (places - run_starts)[np.cumsum(begins_run) - 1]) // WORD
        return words, at

    def scan(self, spans: SpanSet, low: int, high: int) -> Iterator[tuple[Words, Words]]:
        """The address and the value of each word in `spans` that is at least `low` and less than `high`."""
        starts = spans.starts & -WORD
        for piece in pieces((spans.ends - starts) // WORD):
            addresses = starts[piece.spans] + piece.first * WORD
            words, at = self.load(addresses, piece.counts)
            found = np.flatnonzero((words >= low) & (words < high))
            within = np.searchsorted(at, found, "right") - 1
            offsets = found - at[within]
            is_wanted = offsets < piece.counts[within]
            yield (addresses[within] + offsets * WORD)[is_wanted], words[found[is_wanted]]

    def _read_past_holes(self, address: int, buffer: memoryview, done: int) -> None:
        """One stale pointer must not cost the spans that follow it."""
        for _ in range(_MAX_HOLES):
            done += _PAGE - (address + done) % _PAGE
            if done >= len(buffer):
                return
            done += self.read_into(address + done, buffer[done:])


def _copy_into(memory: Memory, address: int, buffer: memoryview) -> int:
    """As a file is read: up to the first byte that is not there."""
    data = memory.try_read(address, len(buffer)) or b""
    if not data and 0 < address < MAX_ADDRESS:
        data = memory.read_prefix(address, min(len(buffer), MAX_READ))
    buffer[: len(data)] = data
    return len(data)
