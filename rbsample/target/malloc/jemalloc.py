"""jemalloc 5: its extents, each a slab of small regions, one large block, or free pages.

A radix tree leads from each page to its extent's struct. The root is in the library's data, and a leaf is
known by its entries: each points to a struct that has the address which the entry stands for.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from rbsample.arrays import Mask, Words, joined, pieces, ranges
from rbsample.target.bulk import BulkReader
from rbsample.target.elf.binary import Binary
from rbsample.target.malloc.model import Allocator, Chunks, Usage
from rbsample.target.memory import WORD, BadMemory, Memory
from rbsample.target.residency import Residency
from rbsample.target.spans import SpanSet

_ADDRESS_BITS = 48
_PAGE_SHIFTS = (12, 16, 14)  # the page size that it was built for
_STRUCT_ALIGNMENT = 64
_ARENA_MASK, _IS_SLAB = 0xFFF, 1 << 12
# e_bits has the state, the size class and the count of free regions in a row.
# This is the width of the state by where the class is: from 5.3, and before.
_STATE_BITS = {20: 3, 18: 2}
_ACTIVE, _RETAINED = 0, 3
_BITMAP_OFFSET = 64
_MAX_DATA, _MAX_LEAVES, _MAX_SLAB = 16 << 20, 4096, 1 << 21


def _size_classes() -> Words:
    """Four for each doubling, and none closer than 16 bytes but the first."""
    sizes = [8, 16, 32, 48, 64]
    while sizes[-1] < 1 << _ADDRESS_BITS:
        sizes.append(sizes[-1] + (1 << sizes[-1].bit_length() - 3))
    return np.array(sizes + [0] * (256 - len(sizes)))


_SIZES = _size_classes()


class _Extents(NamedTuple):
    structs: Words
    bits: Words
    addresses: Words  # a large block begins anywhere in its first page
    starts: Words
    ends: Words
    classes: Words  # as the tree has them


class Jemalloc(Allocator):
    """A region in a thread's cache counts as in use, as it does in `stats.allocated`."""

    def __init__(self, memory: Memory, library: Binary, residency: Residency) -> None:
        self._reader = BulkReader(memory)
        self._library = library
        self._written = residency.written
        self._anonymous = residency.anonymous()
        self._page_shift = _PAGE_SHIFTS[0]
        self._leaves = SpanSet.of()

    def usage(self) -> Usage:
        extents, used = self._extents, self._used_bytes
        is_kept = self._states != _RETAINED
        sizes = extents.ends - extents.starts
        # Which regions of a slab are free makes no difference to how many are resident.
        free = SpanSet(extents.starts + used, extents.ends)
        arenas = len(np.unique(extents.bits & _ARENA_MASK))
        extent = SpanSet(extents.starts, extents.ends) | self._metadata
        return Usage(int(used.sum()), int((sizes - used)[is_kept].sum()), arenas, extent, free, [])

    def chunks(self, most: int) -> Chunks:
        extents, regions = self._extents, self._region_sizes
        is_slab = (extents.bits & _IS_SLAB != 0) & (regions > 0)
        counts = np.where(is_slab, (extents.ends - extents.starts) // np.maximum(regions, 1), regions > 0)
        if counts.sum() > most:
            raise MemoryError
        starts, sizes = [], []
        for piece in pieces(counts):
            owners, places = np.repeat(piece.spans, piece.counts), ranges(piece.first, piece.counts)
            # A bit is set for each region that is free.
            words, at = self._reader.load(
                extents.structs[piece.spans] + _BITMAP_OFFSET,
                (counts[piece.spans] + 63) // 64,
            )
            is_free = words[np.repeat(at, piece.counts) + places // 64] >> places % 64 & 1 != 0
            is_used = ~(is_free & is_slab[owners])
            starts.append((extents.addresses[owners] + places * regions[owners])[is_used])
            sizes.append(regions[owners][is_used])
        return Chunks(joined(starts), joined(sizes), 0)

    @cached_property
    def _class_shift(self) -> int:
        extents = self._extents
        return max(_STATE_BITS, key=lambda shift: (extents.bits >> shift & 0xFF == extents.classes).sum())

    @cached_property
    def _states(self) -> Words:
        width = _STATE_BITS[self._class_shift]
        return self._extents.bits >> self._class_shift - width & (1 << width) - 1

    @cached_property
    def _region_sizes(self) -> Words:
        """Of a slab's regions, or of the one large block. 0 for an extent that is not in use."""
        extents = self._extents
        sizes, room = _SIZES[extents.bits >> self._class_shift & 0xFF], extents.ends - extents.starts
        is_slab = extents.bits & _IS_SLAB != 0
        # From 5.3.1 a large block is rounded up to a page, and not to its class.
        padding = int((extents.addresses != extents.starts).any()) << self._page_shift
        sizes = np.where(is_slab, sizes, np.minimum(sizes, room - padding))
        is_sound = ~is_slab | (room % np.maximum(sizes, 1) == 0) & (room <= _MAX_SLAB)
        is_active = self._states == _ACTIVE
        if 20 * np.count_nonzero(is_active & ~is_sound) > np.count_nonzero(is_active):
            raise BadMemory("it was built with other size classes")
        return sizes * (is_active & is_sound)

    @cached_property
    def _used_bytes(self) -> Words:
        extents, sizes = self._extents, self._region_sizes
        free_regions = extents.bits >> self._class_shift + 8 & (1 << self._page_shift - 2) - 1
        in_slab = np.maximum(extents.ends - extents.starts - free_regions * sizes, 0) * (sizes > 0)
        return np.where(extents.bits & _IS_SLAB != 0, in_slab, sizes)

    @cached_property
    def _metadata(self) -> SpanSet:
        """The structs of the extents, and the leaves of the tree."""
        pages = self._extents.structs >> self._page_shift << self._page_shift
        return SpanSet(pages, pages + (1 << self._page_shift)) | self._leaves

    @cached_property
    def _extents(self) -> _Extents:
        for self._page_shift in _PAGE_SHIFTS:
            leaves, parts = [], []
            for leaf in self._pointers_in_data():
                span = leaf, leaf + (WORD << self._leaf_bits)
                if found := self._read_leaf(*span):
                    leaves.append(span)
                    parts += found
            if parts:
                self._leaves = SpanSet.of(leaves)
                extents = _Extents(*(joined(list(column)) for column in zip(*parts, strict=True)))
                order = np.unique(extents.starts, return_index=True)[1]
                # One that was split or merged between two reads may overlap the next.
                order = order[np.append(extents.ends[order[:-1]] <= extents.starts[order[1:]], True)]
                return _Extents(*(column[order] for column in extents))
        raise BadMemory("its tree of extents was not found, as in releases before 5.0")

    @property
    def _leaf_bits(self) -> int:
        return (_ADDRESS_BITS - self._page_shift + 1) // 2

    def _pointers_in_data(self) -> list[int]:
        data = SpanSet.of((start, start + min(size, _MAX_DATA)) for start, size in self._library.data_spans())
        words = joined([each for _, each in self._reader.scan(data & self._written, 1, 1 << _ADDRESS_BITS)])
        words = np.unique(words[self._anonymous.holds(words) & (words % _STRUCT_ALIGNMENT == 0)])
        return list(words[:_MAX_LEAVES].tolist())

    def _read_leaf(self, start: int, end: int) -> list[_Extents]:
        found = []
        if self._anonymous.end_of(start) >= end:
            # An entry has the size class in its top 16 bits.
            for places, entries in self._reader.scan(SpanSet.of([(start, end)]) & self._written, 1, 1 << 56):
                structs = entries & (1 << _ADDRESS_BITS) - _STRUCT_ALIGNMENT
                is_new = np.diff(structs, prepend=0) != 0
                places, entries, structs = places[is_new], entries[is_new], structs[is_new]
                is_known = self._written.holds(structs)
                bits, addresses, sizes = self._reader.rows(structs * is_known, 3).T
                starts = addresses >> self._page_shift << self._page_shift
                ends = starts + (sizes >> self._page_shift << self._page_shift)
                is_first = self._is_entry_of(start, places, starts) & (ends > starts)
                is_first &= ends >> _ADDRESS_BITS == 0
                is_last = self._is_entry_of(start, places, ends - 1)
                if 2 * np.count_nonzero(is_first | is_last) < len(places):
                    break
                columns = structs, bits, addresses, starts, ends, entries >> _ADDRESS_BITS
                found += [_Extents(*(column[is_first] for column in columns))] * bool(is_first.any())
        return found

    def _is_entry_of(self, leaf: int, places: Words, addresses: Words) -> Mask:
        indexes = addresses >> self._page_shift & (1 << self._leaf_bits) - 1
        return (addresses > 0) & (indexes == (places - leaf) // WORD)
