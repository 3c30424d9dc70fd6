"""Finds glibc's arenas, and follows their lists of free chunks.

struct malloc_state has gained and lost fields at both ends since 2.17, but never between `top` and `next`.
So offsets count from `top`, and those of the other fields are learned from the main arena.
"""

import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from rbsample.target.elf.binary import Binary
from rbsample.target.memory import WORD, BadMemory, Memory

HEADER = 2 * WORD  # of a chunk: the size of the one before it, and its own
MIN_CHUNK = 4 * WORD
PREVIOUS_IN_USE, IS_MAPPED, FLAGS = 1, 2, 7

# In words from `top`.
_BINS, _BIN_COUNT, _NEXT, _SYSTEM_MEMORY = 2, 127, 258, 260
_FAST_BIN_COUNT = 10
_TOP_OFFSETS = (96, 88, 16, 8)  # from 2.27; before; and without fast bins
_NONCONTIGUOUS = 2
_HEAP_SIZES = (64 << 20, 8 << 20)  # the latter with huge pages
_MAX_ARENAS, _MAX_HEAPS, _MAX_DATA = 1 << 12, 1 << 14, 1 << 20
_MOST_THREADS = 1 << 15
_TRIES = 3

_unpack_chunk = struct.Struct("<3Q").unpack  # size, fd and bk


class Heap(NamedTuple):
    start: int
    first_chunk: int
    top: int  # where its chunks end
    end: int


class Arena(NamedTuple):
    system_bytes: int
    heaps: list[Heap]
    free: dict[int, int]  # the size of each free chunk, by its address
    is_whole: bool  # every list could be followed to its end


class Arenas:
    def __init__(self, memory: Memory, libc: Binary, most_chunks: int) -> None:
        self._memory = memory
        self._steps_left = _TRIES * most_chunks
        self._heaps_left = _MAX_HEAPS
        self._mangles_links = bool(libc.exported("__libc_single_threaded"))  # both came with 2.32
        self._top_offset, self._addresses = self._find(libc)
        # From 2.23, and in some builds of 2.17, a count of threads comes first.
        word = memory.word(self._addresses[0] + self._top_offset + _SYSTEM_MEMORY * WORD)
        self._system_memory = _SYSTEM_MEMORY + (word < _MOST_THREADS)

    def __iter__(self) -> Iterator[Arena]:
        return map(self._read, self._addresses)

    def _find(self, libc: Binary) -> tuple[int, list[int]]:
        """The last bin is never used, so both its links point to itself. `next` then leads round a ring."""
        for start, size in libc.data_spans()[:2]:
            start &= -WORD
            words = np.frombuffer(self._memory.read_prefix(start, min(size, _MAX_DATA) & -WORD), np.int64)
            empty = start + np.arange(len(words) - 1) * WORD - HEADER
            bins = np.flatnonzero((words[:-1] == empty) & (words[1:] == empty))
            for at in reversed(bins[-2 * _BIN_COUNT :].tolist()):
                top = start + (at - _BINS - 2 * (_BIN_COUNT - 1)) * WORD
                for offset in _TOP_OFFSETS:
                    with suppress(BadMemory):
                        return offset, self._ring(top - offset, offset)
        raise BadMemory("its main arena was not found")

    def _ring(self, main: int, top_offset: int) -> list[int]:
        found = {main: None}
        arena = self._memory.word(main + top_offset + _NEXT * WORD)
        while arena not in found and len(found) < _MAX_ARENAS:
            if self._memory.word(arena & -_HEAP_SIZES[-1]) != arena:  # it is at the start of its first heap
                break
            found[arena] = None
            arena = self._memory.word(arena + top_offset + _NEXT * WORD)
        if arena != main:
            raise BadMemory("the ring of arenas is broken")
        return list(found)

    def _read(self, arena: int) -> Arena:
        top_at, is_whole = arena + self._top_offset, True
        free: dict[int, int] = {}
        for index in range(_BIN_COUNT):
            head = top_at + (_BINS + 2 * index) * WORD - HEADER
            is_whole &= any(self._follow_bin(head, free) for _ in range(_TRIES))
        if self._top_offset > _FAST_BIN_COUNT * WORD:
            for index in range(_FAST_BIN_COUNT):
                head = top_at - (_FAST_BIN_COUNT - index) * WORD
                size = MIN_CHUNK + index * HEADER
                is_whole &= any(self._follow_fast_bin(head, size, free) for _ in range(_TRIES))

        for _ in range(_TRIES):  # `top` moves whenever a chunk is cut from it
            top = self._memory.word(top_at)
            size = self._memory.word(top + WORD) & ~FLAGS
            system_bytes = self._memory.word(top_at + self._system_memory * WORD)
            if self._memory.word(top_at) == top:
                break
        if not size <= system_bytes < 1 << 48:
            raise BadMemory("an arena makes no sense")
        free[top] = size
        if arena != self._addresses[0]:
            return Arena(system_bytes, list(self._heaps(arena, top)), free, is_whole)
        end = top + size
        if self._memory.word(arena) >> 32 & _NONCONTIGUOUS:  # brk failed, and nothing lists the pieces
            return Arena(system_bytes, [Heap(top, top, top, end)], free, is_whole)
        start = end - system_bytes
        return Arena(system_bytes, [Heap(start, start + -start % HEADER, top, end)], free, is_whole)

    def _heaps(self, arena: int, top: int) -> Iterator[Heap]:
        """A struct heap_info begins each: its arena, the heap before it, and its size."""
        first = arena & -_HEAP_SIZES[-1]
        heaps = (top & -size for size in _HEAP_SIZES)
        heap = next((each for each in heaps if self._memory.try_read(each, WORD) == _packed(arena)), 0)
        while heap and self._heaps_left:
            self._heaps_left -= 1
            owner, previous, size = _unpack_chunk(self._memory.read(heap, 3 * WORD))
            if owner != arena or size > _HEAP_SIZES[0]:
                raise BadMemory("a heap of an arena makes no sense")
            chunk = heap + arena - first
            if heap == first:
                chunk += self._top_offset + (self._system_memory + 2) * WORD
            end = heap + size
            yield Heap(heap, chunk + -chunk % HEADER, top if heap <= top < end else end - MIN_CHUNK, end)
            heap = previous

    def _follow_bin(self, head: int, free: dict[int, int]) -> bool:
        """False if the list changed on the way. Each link back is checked, which also rules out a loop."""
        read, previous = self._memory.read, head
        found: dict[int, int] = {}
        chunk = self._memory.word(head + HEADER)
        with suppress(BadMemory):
            while chunk != head and len(found) < self._steps_left:
                size, following, before = _unpack_chunk(read(chunk + WORD, 3 * WORD))
                if before != previous or size >> 48 or chunk in found:
                    break
                found[chunk] = size & ~FLAGS
                previous, chunk = chunk, following
        self._steps_left -= len(found)
        free.update(found)
        return chunk == head

    def _follow_fast_bin(self, head: int, size: int, free: dict[int, int]) -> bool:
        found: dict[int, int] = {}
        chunk = self._memory.word(head)
        with suppress(BadMemory):
            while chunk and chunk not in found and len(found) < self._steps_left:
                own_size, following, _ = _unpack_chunk(self._memory.read(chunk + WORD, 3 * WORD))
                if own_size & ~FLAGS != size:
                    break
                found[chunk] = size
                chunk = following ^ (chunk + HEADER) >> 12 if self._mangles_links else following
        self._steps_left -= len(found)
        free.update(found)
        return not chunk


def _packed(word: int) -> bytes:
    return word.to_bytes(WORD, "little")
