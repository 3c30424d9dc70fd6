"""Which fiber resumed which.

A fiber's struct is private to cont.c, so its few offsets are learned from one that is running.
"""

from contextlib import suppress

from rbsample.ruby.objects.basic import Objects, read_words
from rbsample.target.memory import WORD, BadMemory

HEAD_WORDS = 24  # the fiber's object and its saved context start within these

_TAIL_WORDS = 96  # the resumer follows the context within these, after a jump buffer
_RUNNING = 1


class Fibers:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._memory = objects.memory
        self._layout = objects.layout
        self._has_contexts = self._layout.has("thread.context")
        self._context_offset = 0
        self._resumer_offset = 0

    def offsets(self, fiber: int, context: int) -> tuple[int, int]:
        """Of the context and the resumer in every fiber, from one that runs. The latter may be 0."""
        if not self._resumer_offset:
            self._learn(fiber, context)
        return self._context_offset, self._resumer_offset

    def _learn(self, fiber: int, context: int) -> None:
        if not self.is_fiber(fiber):
            return
        if self._has_contexts:
            self._context_offset = context - fiber
        else:  # the context is a copy of the thread, and names the same Thread object
            self_offset = self._layout.offset("thread.self")
            head = read_words(self._memory, fiber, HEAD_WORDS)
            thread_object = self._memory.word(context + self_offset)
            if thread_object not in head:
                return
            self._context_offset = head.index(thread_object) * WORD - self_offset
        tail = self._context_offset + self._layout.sizes["context"]
        for offset in range(tail, tail + _TAIL_WORDS * WORD, WORD):
            with suppress(BadMemory):
                if self._has_contexts:  # the resumer follows the fiber's block
                    is_resumer = self._objects.is_a(self._memory.word(fiber + offset - WORD), "RUBY_T_DATA")
                else:  # and precedes its status
                    resumer, status = read_words(self._memory, fiber + offset, 2)
                    is_resumer = status & 0xFFFFFFFF == _RUNNING and self.is_fiber(resumer)
                if is_resumer:
                    self._resumer_offset = offset
                    return

    def is_fiber(self, address: int) -> bool:
        return any(self._objects.wraps(value, address) for value in read_words(self._memory, address, 3)[1:])
