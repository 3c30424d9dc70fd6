"""Copies a fiber's control frames and value stack in one system call."""

from collections.abc import Sequence
from typing import NamedTuple

from rbsample.target.memory import WORD, BadMemory, Memory, Span, pack_spans
from rubystructs.layout import Layout

MAX_FRAME_BYTES = 16 << 20

_MAX_VALUE_BYTES = 8 << 20  # environments past this are read one by one
_SPARE_BYTES = 1024
_SHRINK_ABOVE = 32 << 10
_ATTEMPTS = 4


class StackCopy(NamedTuple):
    raw: bytes  # all that was read
    extra: bytes  # of the spans that were to be read at the same instant
    context: bytes  # the execution context
    frames: bytes  # innermost first; empty if the fiber has no stack yet, or any more
    top: int  # the address of the innermost
    values: Sequence[int]
    base: int  # the address of values[0]


class StackCopier:
    """Reads a window around what the stack held the last time, and widens it when that is too little."""

    def __init__(self, memory: Memory, layout: Layout, context: int, extra: Sequence[Span] = ()) -> None:
        self.context = context
        self.prefetched = b""  # `spans`, read by another, for the next copy
        self._memory = memory
        self._frame_size = layout.sizes["frame"]
        self._sp_offset = layout.offset("frame.sp")
        self._place = layout.unpacker("context", "stack stack_words top_frame")
        self._head = [*extra, (context, layout.sizes["context"])]
        self._context_start = sum(size for _, size in extra)
        self._context_end = self._context_start + layout.sizes["context"]
        self._plan(0, 0, 0, 0)

    def copy(self) -> StackCopy:
        for _ in range(_ATTEMPTS):
            data, self.prefetched = self.prefetched, b""
            try:
                data = data or self._memory.read_packed(self.spans, self.size)
            except BadMemory:
                if not self._base:
                    raise
                self._plan(0, 0, 0, 0)  # the fiber has another stack now
                continue
            context = data[self._context_start : self._context_end]
            base, words, top = self._place.unpack(context[self._place.start :])
            end = base + words * WORD
            used = end - top
            if not (base and top and used):
                return StackCopy(data, data[: self._context_start], context, b"", 0, (), 0)
            if top <= base or not 0 <= used <= MAX_FRAME_BYTES or used % self._frame_size:
                raise BadMemory("a frame pointer outside its stack")
            if base != self._base or end != self._end or used > self._frame_bytes:
                self._plan(base, end, used, max(used, self._value_bytes // 2))
                continue
            values_at = self.values_start
            frames = data[values_at - used : values_at]
            sp = int.from_bytes(frames[self._sp_offset : self._sp_offset + WORD], "little")
            needed = min(sp - base, _MAX_VALUE_BYTES) if base < sp < top else 0
            if needed > self._value_bytes:
                self._plan(base, end, used, needed)
                continue
            if self.size > _SHRINK_ABOVE + 4 * (used + needed):
                self._plan(base, end, used, needed)
            values = memoryview(data)[values_at:].cast("Q")
            return StackCopy(data, data[: self._context_start], context, frames, top, values, base)
        raise BadMemory("a stack that outgrew every read")

    def _plan(self, base: int, end: int, frame_bytes: int, value_bytes: int) -> None:
        self._base, self._end = base, end
        self._frame_bytes, self._value_bytes = (
            min((size + size // 4 + _SPARE_BYTES) // WORD * WORD, end - base)
            for size in (frame_bytes, value_bytes)
        )
        spans = [*self._head, (end - self._frame_bytes, self._frame_bytes), (base, self._value_bytes)]
        self.values_start = self._context_end + self._frame_bytes
        self.spans = pack_spans(spans)
        self.size = sum(size for _, size in spans)
