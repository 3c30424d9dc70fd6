"""Divides a process's resident memory between Ruby's pages, malloc, stacks, code and files."""

import os
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from rbsample.profile.heap import Division, MallocUse
from rbsample.ruby.heap.objspace import Objspace
from rbsample.ruby.heap.pages import page_bodies
from rbsample.ruby.heap.roots import list_threads
from rbsample.target.malloc.detection import Malloc, find_malloc
from rbsample.target.malloc.model import Usage
from rbsample.target.memory import WORD, BadMemory, Memory
from rbsample.target.residency import is_anonymous, read_residency
from rbsample.target.spans import SpanSet

_PAGE = os.sysconf("SC_PAGESIZE")
_MAX_DATA = 4 << 20
_TRANSIENT_BLOCK, _TRANSIENT_BLOCKS = 32 << 10, 1024
_MAX_GUARD, _MAX_STACK = 1 << 16, 1 << 30


class AddressSpace:
    """What is where, as of when it was made."""

    def __init__(
        self, objspace: Objspace, malloc: Malloc | None = None, memory: Memory | None = None
    ) -> None:
        """`malloc` saves finding it again. `memory` is another way to read the same target."""
        self._vm = vm = objspace.vm
        memory = memory or vm.memory
        self.malloc = malloc or find_malloc(vm.target)
        self.residency = read_residency(vm.target)
        self.ruby_pages = page_bodies(objspace, memory) | self._transient_heap(memory)
        self.notes: list[str] = []
        self.usage: Usage | None = None
        self.allocator = self.malloc.open(memory, self.residency, self.ruby_pages)
        try:
            self.usage = self.allocator.usage() if self.allocator else None
        except BadMemory as error:
            self.allocator = None
            self.notes.append(
                f"{self.malloc.name}'s malloc can't be read, so only its total is given: {error}."
            )
        self.notes += self.usage.notes if self.usage else []

    def malloc_use(self, division: Division | None) -> MallocUse:
        if usage := self.usage:
            in_use, free = usage.in_use_bytes, usage.free_bytes
            return MallocUse(self.malloc.name, in_use + free, in_use, free, usage.arenas)
        return MallocUse(self.malloc.name, division.other_malloc if division else None)

    def divide(self) -> Division | None:
        """Each part is taken out of what the earlier ones have left, so no page counts twice."""
        if self.residency.resident is None:
            return None
        left, nothing, mappings = self.residency.resident, SpanSet.of(), self.residency.mappings
        code = (each for each in mappings if is_anonymous(each) and "x" in each.permissions)
        parts = {
            "ruby_pages": self.ruby_pages,  # before 3.1 they come from malloc
            "malloc_free": self.usage.free if self.usage else nothing,
            "malloc_in_use": self.usage.extent if self.usage else nothing,
            "mapped_files": SpanSet.of(self._files()),
            "stacks": SpanSet.of(self._stacks()),
            "jit_code": SpanSet.of((each.start, each.end) for each in code),
            "other_malloc": nothing if self.usage else self.residency.anonymous(),
        }
        sizes = {}
        for name, spans in parts.items():
            before, left = left.size, left - spans
            sizes[name] = before - left.size
        return Division(**sizes, unexplained=left.size)

    def _transient_heap(self, memory: Memory) -> SpanSet:
        """Up to 3.2, the contents of young Arrays and Hashes. Its address is between two known sizes."""
        anonymous = self.residency.anonymous()
        for start, size in self._vm.findings.data_spans:
            words = np.frombuffer(memory.read_prefix(start & -WORD, min(size, _MAX_DATA) & -WORD), np.int64)
            promoted, heaps, blocks = words[:-2] & 0xFFFFFFFF, words[1:-1], words[2:]
            is_like = (heaps > 0) & (heaps % _TRANSIENT_BLOCK == 0) & (blocks == _TRANSIENT_BLOCKS)
            is_like &= (promoted >= _TRANSIENT_BLOCKS) & (promoted & promoted - 1 == 0)
            for heap in heaps[is_like].tolist():
                if (end := heap + _TRANSIENT_BLOCK * _TRANSIENT_BLOCKS) <= anonymous.end_of(heap):
                    return SpanSet.of([(heap, end)])
        return SpanSet.of()

    def _files(self) -> Iterator[tuple[int, int]]:
        """With the variables of programs and libraries, which go on past the ends of their files."""
        yield from ((each.start, each.end) for each in self.residency.mappings if not is_anonymous(each))
        for binary in self._vm.target.binaries():
            yield from (
                (start, start + size + -(start + size) % _PAGE) for start, size in binary.data_spans()
            )

    def _stacks(self) -> Iterator[tuple[int, int]]:
        """A guard page is below each. Where the kernel hides it, a thread's pthread_t is its stack's top."""
        tops = []
        with suppress(BadMemory):
            tops = list(map(self._vm.pthread_of, list_threads(self._vm)[1:]))
        ordered, guard = np.sort(np.array(tops, np.uint64).view(np.int64)), 0
        for each in self.residency.mappings:
            if (
                is_anonymous(each)
                and each.permissions.startswith("rw")
                and each.end - each.start < _MAX_STACK
            ):
                first, end = np.searchsorted(ordered, [each.start, each.end])
                if each.start == guard or each.path.startswith("[stack"):
                    yield each.start, each.end
                elif end > first:
                    yield each.start, int(ordered[end - 1]) + _PAGE & -_PAGE
            is_guard = each.permissions.startswith("---") and each.end - each.start <= _MAX_GUARD
            guard = each.end if is_guard else 0
