"""NumPy idioms that the readers of heaps share."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.signedinteger[Any]]  # addresses, VALUEs, counts and indexes alike
Mask = NDArray[np.bool_]

PIECE_WORDS = 1 << 17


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


def joined(parts: list[Words], kind: type = np.int64) -> Words:
    """The parts end to end, even if there are none."""
    return np.concatenate([np.zeros(0, kind), *parts], dtype=kind)


def sums(keys: Words, weights: Words | Mask | None, length: int) -> Words:
    """The total weight of each key below `length`. In pieces, since bincount widens all that it is given."""
    totals, step = np.zeros(length, np.int64), max(length, 8 * PIECE_WORDS)
    for at in range(0, len(keys), step):
        part = None if weights is None else weights[at : at + step]
        totals += np.bincount(keys[at : at + step], part, length).astype(np.int64)
    return totals


def index_in(ordered: Words, words: Words) -> Words:
    """Where each word is in an ordered array, or -1."""
    if not len(ordered):
        return np.full(len(words), -1)
    at = np.searchsorted(ordered, words)
    return np.where(ordered.take(at, mode="clip") == words, at, -1)
