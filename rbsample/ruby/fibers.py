"""Fibers: which one resumed which, and where the parked ones are.

Their struct is private to cont.c, so its few offsets are learned from a fiber that is running.
"""

from collections.abc import Iterator, Sequence

from rbsample.ruby.objects import Objects, read_fields, read_words
from rbsample.target.maps import Mapping
from rbsample.target.memory import WORD, BadMemory

_HEAD_WORDS = 24  # the fiber's object and its saved context start within these
_TAIL_WORDS = 96  # its block follows the context within these, after a jump buffer
_CHUNK = 4 << 20
_MAX_SCAN = 64 << 30
_MAX_GUARD = 64 << 10
_MAX_FIBERS = 100_000


class Fibers:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._memory = objects.memory
        self._layout = objects.layout
        self._has_contexts = self._layout.has("thread.context")
        self._context_offset = 0
        self._resumer_offset = 0

    def resumer(self, fiber: int, context: int) -> int:
        """The fiber that waits for `fiber`, which is no root fiber; 0 if it was transferred to."""
        if not self._resumer_offset:
            self._learn(fiber, context)
        return self._memory.word(fiber + self._resumer_offset) if self._resumer_offset else 0

    def context_of(self, fiber: int) -> int:
        return fiber + self._context_offset

    def parked(self, mappings: Sequence[Mapping], threads: Sequence[int]) -> Iterator[tuple[int, int]]:
        """The thread and the context of every fiber with a stack, found by the thread that it points to."""
        field = "context.thread" if self._has_contexts else "thread.self"
        offset = self._layout.offset(field)
        marks = {
            (thread if self._has_contexts else self._memory.word(thread + offset)).to_bytes(WORD, "little"): thread
            for thread in threads
        }
        found = 0
        for start, data in self._heap_chunks(mappings):
            present = marks if len(marks) < 32 else _words_among(data, marks)
            for mark in present:
                at = -1
                while (at := data.find(mark, at + 1)) >= 0 and found < _MAX_FIBERS:
                    if at % WORD == 0 and self._is_in_a_fiber(start + at - offset):
                        found += 1
                        yield marks[mark], start + at - offset

    def _learn(self, fiber: int, context: int) -> None:
        if not self._is_fiber(fiber):
            return
        if self._has_contexts:
            self._context_offset = context - fiber
        else:  # the thread has taken over the stack, which the fiber's copy of the thread still names
            stack_offset = self._layout.offset("context.stack")
            head = read_words(self._memory, fiber, _HEAD_WORDS)
            stack = self._memory.word(context + stack_offset)
            if stack not in head:
                return
            self._context_offset = head.index(stack) * WORD - stack_offset
        tail = self._context_offset + self._layout.sizes["context"]
        for offset in range(tail, tail + _TAIL_WORDS * WORD, WORD):
            if self._is_wrapper(self._memory.word(fiber + offset)):  # its block, which the resumer follows
                self._resumer_offset = offset + WORD
                return

    def _is_wrapper(self, value: int) -> bool:
        try:
            return self._objects.is_a(value, "RUBY_T_DATA")
        except BadMemory:
            return False

    def _is_fiber(self, address: int) -> bool:
        return any(self._objects.wraps(value, address) for value in read_words(self._memory, address, 3)[1:])

    def _is_in_a_fiber(self, context: int) -> bool:
        try:
            base, words, top = read_fields(
                self._memory, self._layout.unpacker("context", "stack stack_words top_frame"), context
            )
            if not (base and base < top < base + words * WORD):
                return False
            if self._has_contexts:
                fiber = self._memory.word(context + self._layout.offset("context.fiber"))
                return 0 < context - fiber < _HEAD_WORDS * WORD and self._is_fiber(fiber)
            return any(self._is_fiber(context - index * WORD) for index in range(3, _HEAD_WORDS))
        except BadMemory:
            return False

    def _heap_chunks(self, mappings: Sequence[Mapping]) -> Iterator[tuple[int, bytes]]:
        budget = _MAX_SCAN
        for before, mapping in zip([None, *mappings], mappings, strict=False):
            is_stack = (
                before is not None
                and before.end == mapping.start
                and before.permissions.startswith("---")
                and before.end - before.start <= _MAX_GUARD
            )
            if mapping.permissions.startswith("rw") and not mapping.inode and not is_stack:
                for start in range(mapping.start, min(mapping.end, mapping.start + budget), _CHUNK):
                    size = min(_CHUNK, mapping.end - start)
                    budget -= size
                    yield start, self._memory.try_read(start, size) or b""


def _words_among(data: bytes, marks: dict[bytes, int]) -> list[bytes]:
    """One pass over the data, instead of one for each of many marks."""
    wanted = {int.from_bytes(mark, "little") for mark in marks}
    return [word.to_bytes(WORD, "little") for word in wanted.intersection(memoryview(data).cast("Q"))]
