"""Reads thousands of scattered spans at once, into NumPy arrays."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rbsample.target.memory import WORD, Memory
from rbsample.target.proc_mem import ProcMem

Words = NDArray[np.signedinteger[Any]]  # addresses, VALUEs, counts and indexes alike
Mask = NDArray[np.bool_]

MAX_ADDRESS = 1 << 56
PIECE_WORDS = 1 << 17

_PAGE = 4096
# Spans that are closer than this are read in one call. It is less than a page, so that no page is read that
# holds nothing of interest: the kernel would have to map it for the target, or fetch it from swap.
_GAP = 2048
_MAX_WASTE = 4 << 20
_MAX_HOLES = 4


class Piece(NamedTuple):
    """Part of the items of some spans."""

    spans: Words  # the indexes of those spans
    first: Words  # for each, the first of its items that is in the piece
    counts: Words


def ranges(starts: Words, counts: Words) -> Words:
    """The numbers from each start on, `count` of them, end to end."""
    ends = np.cumsum(counts)
    return np.repeat(starts - (ends - counts), counts) + np.arange(ends[-1] if len(ends) else 0)


def pieces(counts: Words, size: int = PIECE_WORDS) -> Iterator[Piece]:
    """Cuts spans into pieces of `size` items, so that one huge Array needs no more memory than small ones."""
    ends = np.cumsum(counts)
    for low in range(0, int(ends[-1]) if len(ends) else 0, size):
        spans = np.arange(np.searchsorted(ends, low, "right"), np.searchsorted(ends, low + size) + 1)
        spans = spans[spans < len(counts)]
        spans = spans[counts[spans] > 0]
        starts = ends[spans] - counts[spans]
        first = np.maximum(low - starts, 0)
        yield Piece(spans, first, np.minimum(ends[spans], low + size) - starts - first)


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

    def _read_past_holes(self, address: int, buffer: memoryview, done: int) -> None:
        """One stale pointer must not cost the spans that follow it."""
        for _ in range(_MAX_HOLES):
            done += _PAGE - (address + done) % _PAGE
            if done >= len(buffer):
                return
            done += self.read_into(address + done, buffer[done:])


def _copy_into(memory: Memory, address: int, buffer: memoryview) -> int:
    data = memory.try_read(address, len(buffer)) or b""
    buffer[: len(data)] = data
    return len(data)
