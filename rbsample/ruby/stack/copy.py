"""Copies the control frames and the values of one fiber.

A VM stack (vm_core.h) has values from its base up and control frames from its end down. `ec->cfp` is the
innermost control frame, and that frame's `sp` is the top of the values.
"""

from typing import NamedTuple

from rbsample.ruby.stack.offsets import Offsets, word_at
from rbsample.target.memory import WORD, BadMemory, Memory, pack_spans

MAX_DEPTH = 4000  # control frames of one fiber; a deeper stack keeps both ends

_MAX_VALUE_BYTES = 256 << 10  # environments past this are read one by one
_MAX_STACK_BYTES = 1 << 40
_SPARE_BYTES = 4096  # by which a stack may grow between the two reads


class FiberCopy(NamedTuple):
    address: int  # of its execution context
    context: bytes
    base: int
    top: int
    frames: bytes = b""  # innermost first; none if the fiber has no stack yet, or any more
    values: bytes = b""
    cut: int = 0  # control frames left out of the middle


def copy_fiber(memory: Memory, at: Offsets, address: int) -> FiberCopy:
    """A first read finds the stack. A second takes it and the context together, at nearly one instant."""
    context = memory.read(address, at.context_size)
    base, top, end = _bounds(at, context)
    if top == end:
        return FiberCopy(address, context, base, top)
    if end - top > MAX_DEPTH * at.frame_size:
        half = MAX_DEPTH // 2 * at.frame_size
        frames = memory.read(top, half) + memory.read(end - half, half)
        return FiberCopy(address, context, base, top, frames, cut=(end - top) // at.frame_size - MAX_DEPTH)
    start = max(top - _SPARE_BYTES, base)
    sp = memory.word(top + at.frame_sp)
    value_bytes = min(max(sp - base, 0) + _SPARE_BYTES, _MAX_VALUE_BYTES, end - base)
    spans = [(address, at.context_size), (start, end - start), (base, value_bytes)]
    data = memory.read_packed(pack_spans(spans), sum(size for _, size in spans))
    context, values_at = data[: at.context_size], len(data) - value_bytes
    base_now, top, end_now = _bounds(at, context)
    if (base_now, end_now) != (base, end) or top < start:
        raise BadMemory("a stack that outgrew the read")
    return FiberCopy(address, context, base, top, data[values_at - (end - top) : values_at], data[values_at:])


def _bounds(at: Offsets, context: bytes) -> tuple[int, int, int]:
    base, top = word_at(context, at.context_stack), word_at(context, at.context_top_frame)
    size = word_at(context, at.context_stack_words) * WORD
    if not (base and top):
        return 0, 0, 0
    if size > _MAX_STACK_BYTES or not base < top <= base + size or (base + size - top) % at.frame_size:
        raise BadMemory("a frame pointer outside its stack")
    return base, top, base + size
