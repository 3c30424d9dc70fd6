"""Copies a thread, its control frames and its value stack, usually in one system call.

A VM stack (vm_core.h) has values from its base up and control frames from its end down. `ec->cfp` is the
innermost control frame, and that frame's `sp` is the top of the values. Twin of copy.c.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

from rbsample.ruby.stack.offsets import ABSENT, ADDRESS_MASK, Offsets, word_at
from rbsample.target.fingerprint import NO_FINGERPRINT, Fingerprint
from rbsample.target.memory import WORD, BadMemory, Memory, Span, pack_spans

T = TypeVar("T")

MAX_DEPTH = 4000  # control frames of one fiber; a deeper stack keeps both ends
GC_COUNTER_BYTES = 11 * WORD

_MAX_FIBERS = 256  # in one chain of resumers
_MAX_VALUE_BYTES = 256 << 10  # environments past this are read one by one
_MAX_STACK_BYTES = 1 << 40
_MAX_COPY_BYTES = 16 << 20
_MAX_REMEMBERED = 4096
_SPARE_BYTES = 1024
_SHRINK_ABOVE = 16 << 10
_WINDOW_ATTEMPTS = 5
_THREAD_ATTEMPTS = 4
_CHAIN_ATTEMPTS = 8
_DOUBTS = 3  # copies that must find no resumer for a fiber that had one, before that is believed


class FiberCopy(NamedTuple):
    address: int  # of its execution context
    extra: bytes  # of the spans that were read at the same instant
    context: bytes
    base: int
    end: int
    top: int  # ec->cfp
    frames: bytes = b""  # innermost first; none if the fiber has no stack yet, or any more
    values: bytes = b""
    cut: int = 0  # control frames left out of the middle


class ThreadCopy(NamedTuple):
    thread: bytes  # the rb_thread_t
    holds_gvl: bool
    gc: bytes  # empty if the GC's state is not known
    tags: bytes | None  # the bytes that its tags were last read from, as they are at this instant
    fibers: list[FiberCopy]  # the running one, then those that resumed it


class _Window(NamedTuple):
    """The parts of a VM stack that are read: a little more than it held the last time."""

    base: int = 0
    end: int = 0
    frame_bytes: int = 0
    value_bytes: int = 0


def gc_spans(at: Offsets) -> list[Span]:
    spans = [(at.gc_flags, WORD), (at.gc_counters, GC_COUNTER_BYTES - WORD), (at.gc_runs, WORD)]
    return spans if at.gc_flags else []


class Copier:
    def __init__(self, memory: Memory, at: Offsets, fiber_offsets: Callable[[int, int], int]) -> None:
        """`fiber_offsets` is as `Delegate.fiber_offsets`."""
        self._memory = memory
        self._at = at
        self._ask_fiber_offsets = fiber_offsets
        self._fiber_context = self._fiber_resumer = 0
        self._gc_spans = gc_spans(at)
        # The word of a thread that changes when another fiber runs.
        self._running = at.context_fiber if at.thread_context == ABSENT else at.thread_context
        self._windows: dict[int, _Window] = {}  # by context
        self._contexts: dict[int, int] = {}  # by thread
        self._doubts: dict[int, int] = {}  # by fiber

    def thread(self, address: int, home: int, tags: Fingerprint = NO_FINGERPRINT) -> ThreadCopy:
        at = self._at
        is_taken = at.gvl_owner if at.gvl_acquired == ABSENT else at.gvl_acquired
        extra = [(address, at.thread_size), (home + at.gvl_owner, WORD), (home + is_taken, WORD)]
        failure = BadMemory("a thread without a stack that holds still")
        context = address if at.thread_context == ABSENT else self._contexts.get(address, 0)
        last_tags: bytes | None = tags.data
        for attempt in range(1, _THREAD_ATTEMPTS + 1):
            context = context or self._memory.word(address + at.thread_context)
            try:
                fiber = self.fiber(context, extra + self._gc_spans)
            except BadMemory as error:
                failure, context = error, address if at.thread_context == ABSENT else 0
                continue
            thread, rest = fiber.extra[: at.thread_size], fiber.extra[at.thread_size :]
            running = word_at(thread, at.thread_context)
            if running in (0, context):
                remember(self._contexts, address, context)
                holds_gvl = word_at(rest, 0) == address and word_at(rest, WORD) != 0
                tag_bytes = self._tag_bytes(tags)
                # They may have changed after the stack was copied. Those that change at every read have
                # no truer value to wait for.
                if tag_bytes not in (None, last_tags) and attempt < _THREAD_ATTEMPTS:
                    last_tags = tag_bytes
                    continue
                return ThreadCopy(
                    thread, holds_gvl, rest[2 * WORD :], tag_bytes, self._chain(address, thread, fiber)
                )
            context = running
        raise failure

    def fiber(self, context: int, extra: Sequence[Span] = ()) -> FiberCopy:
        at = self._at
        context_at = sum(size for _, size in extra)
        window = self._windows.get(context, _Window())
        for _ in range(_WINDOW_ATTEMPTS):
            spans = [*extra, (context, at.context_size)]
            if window.base:
                spans += [
                    (window.end - window.frame_bytes, window.frame_bytes),
                    (window.base, window.value_bytes),
                ]
            values_at = context_at + at.context_size + window.frame_bytes
            try:
                data = self._memory.read_packed(pack_spans(spans), values_at + window.value_bytes)
            except BadMemory:
                if not window.base:
                    raise
                window = _Window()  # the fiber has another stack now
                continue
            fields = data[context_at : context_at + at.context_size]
            base, top = word_at(fields, at.context_stack), word_at(fields, at.context_top_frame)
            size = word_at(fields, at.context_stack_words) * WORD
            end = base + size & ADDRESS_MASK
            copy, used = FiberCopy(context, data[:context_at], fields, base, end, top), end - top
            if not (base and top and used):
                return copy
            if size > _MAX_STACK_BYTES or not base < top < end or used % at.frame_size:
                raise BadMemory("a frame pointer outside its stack")
            if used > MAX_DEPTH * at.frame_size:
                return self._ends(copy)
            if (base, end) != window[:2] or used > window.frame_bytes:
                window = self._plan(copy, used, max(used, window.value_bytes * 3 // 4))
                continue
            frames = data[values_at - used : values_at]
            sp = word_at(frames, at.frame_sp)
            needed = min(sp - base, _MAX_VALUE_BYTES) if base < sp < top else 0
            if needed > window.value_bytes:
                window = self._plan(copy, used, needed)
                continue
            if window.frame_bytes + window.value_bytes > _SHRINK_ABOVE + 4 * (used + needed):
                self._plan(copy, used, needed)
            return FiberCopy(*copy[:6], frames, data[values_at:])
        raise BadMemory("a stack that outgrew every read")

    def _plan(self, fiber: FiberCopy, *sizes: int) -> _Window:
        widened = ((size + size // 4 + _SPARE_BYTES) // WORD * WORD for size in sizes)
        window = _Window(fiber.base, fiber.end, *(min(size, fiber.end - fiber.base) for size in widened))
        remember(self._windows, fiber.address, window)
        return window

    def _ends(self, fiber: FiberCopy) -> FiberCopy:
        half = MAX_DEPTH // 2 * self._at.frame_size
        frames = self._memory.read_packed(pack_spans([(fiber.top, half), (fiber.end - half, half)]), 2 * half)
        return fiber._replace(frames=frames, cut=(fiber.end - fiber.top) // self._at.frame_size - MAX_DEPTH)

    def _tag_bytes(self, tags: Fingerprint) -> bytes | None:
        if tags.spans:
            with suppress(BadMemory):
                return self._memory.read_packed(tags.spans, len(tags.data))
        return None

    def _chain(self, thread: int, fields: bytes, running: FiberCopy) -> list[FiberCopy]:
        """Each resumer takes other reads, which count only if the same fiber is running then too."""
        address, root = (
            word_at(running.context, self._at.context_fiber),
            word_at(fields, self._at.thread_root_fiber),
        )
        if not root or address in (0, root):
            return [running]
        if not self._fiber_resumer:
            offsets = self._ask_fiber_offsets(address, running.address)
            self._fiber_context, self._fiber_resumer = divmod(offsets, 1 << 32)
            if not self._fiber_resumer:
                return [running]
        doubts, marker = self._doubts.get(address, 0), word_at(fields, self._running)
        for _ in range(_CHAIN_ATTEMPTS):
            resumers = self._resumers(thread, address, running.address, root)
            if resumers and all(word_at(each.extra, 0) == marker for each in resumers):
                remember(self._doubts, address, _DOUBTS)
                return [running, *resumers]
            if not (resumers or doubts):
                return [running]  # it was transferred to
        remember(self._doubts, address, _DOUBTS if resumers else doubts - 1)
        raise BadMemory("fibers that switch faster than they are read")

    def _resumers(self, thread: int, address: int, context: int, root: int) -> list[FiberCopy]:
        """`fiber->prev`, in cont.c."""
        resumers: list[FiberCopy] = []
        seen, size = {context}, 0
        while address != root and len(seen) < _MAX_FIBERS:
            address = self._memory.word(address + self._fiber_resumer)
            context = address + self._fiber_context
            if not address or context in seen:
                break
            if size >= _MAX_COPY_BYTES:
                raise BadMemory("a stack that outgrew every read")
            seen.add(context)
            resumers.append(self.fiber(context, [(thread + self._running, WORD)]))
            size += len(resumers[-1].frames) + len(resumers[-1].values)
        return resumers


def remember(known: dict[int, T], key: int, value: T) -> None:
    """Adds to a cache that is emptied when it is full."""
    if len(known) >= _MAX_REMEMBERED:
        known.clear()
    known[key] = value
