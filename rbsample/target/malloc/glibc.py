"""glibc's malloc: the figures that mallinfo gives, and the chunks that are in use."""

import struct
from array import array
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from rbsample.arrays import Mask, Words, index_in, joined
from rbsample.target.bulk import BulkReader
from rbsample.target.elf.binary import Binary
from rbsample.target.malloc.glibc_arenas import (
    FLAGS,
    HEADER,
    IS_MAPPED,
    MIN_CHUNK,
    PREVIOUS_IN_USE,
    Arena,
    Arenas,
    Heap,
)
from rbsample.target.malloc.model import Allocator, Chunks, Usage
from rbsample.target.memory import WORD, Memory
from rbsample.target.residency import Residency
from rbsample.target.spans import SpanSet

_PAGE = 4096
_WINDOW, _SMALL_WINDOW = 1 << 20, 1 << 14
_CHAIN = 6  # sizes in a row that must make sense, for a walk that has lost its way to go on
_MAX_BREAKS = 10_000
_HAS_HUGE_PAGES = 1
_MAX_PROBES = 1 << 21

_unpack_header = struct.Struct("<2Q").unpack


class Glibc(Allocator):
    """A chunk in a thread's cache counts as in use, as it does for glibc."""

    def __init__(self, memory: Memory, libc: Binary, residency: Residency, others: SpanSet) -> None:
        self._memory = memory
        self._reader = BulkReader(memory)
        self._libc = libc
        self._anonymous = residency.anonymous()
        self._written = residency.written
        self._others = others
        self._breaks_left, self._chunks_left = _MAX_BREAKS, 0

    def usage(self) -> Usage:
        arenas, (starts, sizes) = self._arenas, self._mapped
        system_bytes = sum(arena.system_bytes for arena in arenas)
        free_bytes = min(self._free.size, system_bytes)
        notes = []
        if not all(arena.is_whole for arena in arenas):
            notes.append("malloc's lists changed or are damaged, so some free space may count as in use.")
        extent = self._heaps | SpanSet(starts, starts + sizes)
        in_use_bytes = system_bytes - free_bytes + int(sizes.sum())
        return Usage(in_use_bytes, free_bytes, len(arenas), extent, self._free, notes)

    def chunks(self, most: int) -> Chunks:
        self._chunks_left = most
        parts = [self._walk(heap) for arena in self._arenas for heap in arena.heaps]
        starts = joined([self._mapped[0], *(each.starts for each in parts)])
        sizes = joined([self._mapped[1], *(each.sizes for each in parts)])
        order = np.argsort(starts, kind="stable")
        # The one after a chunk in a fast bin says that it is in use.
        order = order[index_in(self._free_chunks[0], starts[order]) < 0]
        unlisted = sum(arena.system_bytes for arena in self._arenas) - self._heaps.size
        unread = max(unlisted, 0) + sum(each.unread_bytes for each in parts)
        return Chunks(starts[order] + HEADER, sizes[order], HEADER, unread)

    @cached_property
    def _arenas(self) -> list[Arena]:
        return list(Arenas(self._memory, self._libc, (self._written & self._anonymous).size // MIN_CHUNK))

    @cached_property
    def _heaps(self) -> SpanSet:
        return SpanSet.of((heap.start, heap.end) for arena in self._arenas for heap in arena.heaps)

    @cached_property
    def _free_chunks(self) -> tuple[Words, Words]:
        starts = joined([np.fromiter(arena.free, np.int64) for arena in self._arenas])
        sizes = joined([np.fromiter(arena.free.values(), np.int64) for arena in self._arenas])
        order = np.argsort(starts)
        return starts[order], sizes[order]

    @cached_property
    def _free(self) -> SpanSet:
        """A chunk that was merged with its neighbour between two reads counts once."""
        starts, sizes = self._free_chunks
        return SpanSet(starts, starts + sizes)

    @cached_property
    def _mapped(self) -> tuple[Words, Words]:
        """The large chunks that each have a mapping. Nothing lists them, and the kernel joins neighbours."""
        found, at, probes_left = [], 0, _MAX_PROBES
        for start, end in (self._anonymous & self._written) - self._heaps - self._others:
            at = max(at, start + -start % _PAGE)
            while at < end and probes_left:
                probes_left -= 1
                before, size = _unpack_header(self._memory.try_read(at, HEADER) or bytes(HEADER))
                size -= IS_MAPPED
                size += HEADER * (size % _PAGE == _PAGE - HEADER)  # from 2.43 it leaves out a header
                if (
                    before <= _HAS_HUGE_PAGES
                    and size > 0
                    and size % _PAGE == 0
                    and at + size <= self._anonymous.end_of(at)
                ):
                    found.append((at, size))
                    at += size
                else:
                    at += _PAGE
        starts, sizes = np.array(found, np.int64).reshape(-1, 2).T
        return starts, sizes

    def _walk(self, heap: Heap) -> Chunks:
        """Each chunk's size leads to the next, whose lowest bit says whether it is in use."""
        # It may have grown since its pages were listed.
        top = min(heap.top, self._anonymous.end_of(heap.first_chunk))
        parts = list(self._headers(heap.first_chunk, top))
        starts, words = joined([each for each, _ in parts]), joined([each for _, each in parts])
        sizes = words & ~FLAGS
        is_used = np.ones(len(starts), bool)
        is_used[:-1] = words[1:] & PREVIOUS_IN_USE != 0
        unread = max(top - heap.first_chunk - int(sizes.sum()) - MIN_CHUNK, 0)
        return Chunks(starts[is_used], sizes[is_used], HEADER, unread)

    def _headers(self, at: int, top: int) -> Iterator[tuple[Words, Words]]:
        """The addresses of the chunks from `at` on, and their size fields."""
        buffer, window, is_lost = np.zeros(_WINDOW // WORD, np.int64), _WINDOW, False
        while at + MIN_CHUNK <= top and self._breaks_left:
            size = min(at + window, self._written.end_of(at), top) - at
            count = self._reader.read_into(at, buffer.data.cast("B")[:size]) // HEADER * 2
            fields = buffer[1:count:2]
            if is_lost:
                found = _first_chain(fields, top - at)
                is_lost = found < 0
                at += max(count * WORD, _PAGE - at % _PAGE) if is_lost else found * HEADER
                self._breaks_left -= 1
                continue
            places = _follow_sizes(fields)
            is_sound = _is_sound(fields[places], top - at - places * HEADER)
            places = places if is_sound.all() else places[: np.argmin(is_sound)]
            if not len(places):
                window, is_lost = _SMALL_WINDOW, True
                at += HEADER
                continue
            self._chunks_left -= len(places)
            if self._chunks_left < 0:
                raise MemoryError
            yield at + places * HEADER, fields[places]
            last_size = int(fields[places[-1]]) & ~FLAGS
            at += int(places[-1]) * HEADER + last_size
            window = _SMALL_WINDOW if last_size > 4 * _SMALL_WINDOW else _WINDOW


def _follow_sizes(fields: Words) -> Words:
    """`fields`: every word that could be a size. This loop is all of the walk that NumPy can't do."""
    places, words, at, count = array("q"), fields.data, 0, len(fields)
    add = places.append
    while at < count and (step := words[at] >> 4) > 1:
        add(at)
        at += step
    return np.frombuffer(places, np.int64)


def _is_sound(fields: Words, room: Words) -> Mask:
    return (fields & (WORD | IS_MAPPED) == 0) & (fields >= MIN_CHUNK) & (fields & ~FLAGS <= room + MIN_CHUNK)


def _first_chain(fields: Words, room: int) -> int:
    """Where a row of chunks begins, or -1. A chunk that is merged between two reads can break a walk."""
    firsts = at = np.arange(len(fields))
    for _ in range(_CHAIN):
        firsts, at = firsts[at < len(fields)], at[at < len(fields)]
        is_sound = _is_sound(fields[at], room - at * HEADER)
        firsts, at = firsts[is_sound], (at + (fields[at] >> 4))[is_sound]
    return int(firsts[0]) if len(firsts) else -1
