"""The words in chunks that point to chunks. As for a conservative collector, any that could is taken to."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rbsample.arrays import Mask, Words
from rbsample.target.bulk import BulkReader
from rbsample.target.malloc.model import Chunks
from rbsample.target.memory import WORD
from rbsample.target.spans import SpanSet

_MANGLED_BITS = 36  # glibc hides the link of a cached chunk by an XOR with its page number


class Pointers(NamedTuple):
    sources: Words  # the chunk that each is in, in order
    words: Words
    targets: Words  # the chunk that each points into, or -1


def pointers_in_chunks(
    reader: BulkReader, chunks: Chunks, is_wanted: Mask, written: SpanSet
) -> Iterator[Pointers]:
    """All words that are near enough to any memory that has been written to be addresses."""
    if not len(chunks.starts) or not len(written.starts):
        return
    low = int(written.starts[0]) >> _MANGLED_BITS << _MANGLED_BITS
    high = (int(written.ends[-1]) >> _MANGLED_BITS) + 1 << _MANGLED_BITS
    starts = chunks.starts[is_wanted]
    # A chunk may use the first word of the next one's header. The second, its size, is no address.
    spans = SpanSet(starts, starts + chunks.sizes[is_wanted]) & written
    for places, words in reader.scan(spans, max(low, int(written.starts[0]) // 2), high):
        sources = np.searchsorted(chunks.starts, places, "right") - 1
        targets = chunks.holding(words)
        if chunks.header:
            links = np.flatnonzero((targets < 0) & (places == chunks.starts[sources]))
            plain = words[links] ^ places[links] >> 12
            following = chunks.holding(plain)
            is_link = (following >= 0) & (chunks.starts[following] == plain) & (plain % (2 * WORD) == 0)
            words[links[is_link]], targets[links[is_link]] = plain[is_link], following[is_link]
        yield Pointers(sources, words, targets)
