"""The fibers of a scheduler, from the pool that all fibers take their stacks from (cont.c).

The pool lists its allocations, each a row of equal stacks. The top of each is a VM stack. Below that begins
the machine stack, whose outermost C frame keeps a pointer to the fiber's execution context.
"""

from array import array
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from rbsample.ruby.attach.data_scan import DataScan
from rbsample.ruby.objects.basic import is_pointer, read_words
from rbsample.ruby.stack.offsets import offsets_of
from rbsample.ruby.vm import Vm
from rbsample.target.memory import WORD, BadMemory

MAX_STACKS = 50_000
# A fiber's flags are this far past its resumer. core.h has these too.
FLAGS_AFTER_RESUMER, STATUS_MASK, RESUMED, ENDED, BLOCKING = 2 * WORD, 3, 1, 3, 8

_PAGES = (1 << 12, 1 << 14, 1 << 16)
_FIRST_FRAMES = 2048  # bytes of a machine stack, within which that pointer lies
_POOL_WORDS = 9
_MAX_CHAIN = 8
_TRIES = 20  # a search may miss a fiber that begins or ends meanwhile


class Geometry(NamedTuple):
    stack_size: int  # of each VM stack
    pointer: int  # how far below a VM stack the pointer to its context is
    context: int  # the offsets of these two in a fiber
    resumer: int


class Scheduled(NamedTuple):
    """A fiber that has begun and not ended, is a task, and whose thread has a scheduler."""

    stack: int  # the base of its VM stack, which a later fiber will have too
    context: int
    thread: int


class FiberPool:
    """Its methods raise BadMemory."""

    def __init__(self, vm: Vm) -> None:
        self.geometry: Geometry | None = None  # it is learned from a live fiber
        self._vm = vm
        self._memory = vm.memory
        self._at = offsets_of(vm)
        self._failures = 0

    @property
    def is_lost(self) -> bool:
        """There are fibers, or may be, and they can't be found."""
        return self._failures >= _TRIES

    @cached_property
    def address(self) -> int:
        """It begins with a pointer to its newest allocation, which points back. 0 if it is not found."""
        for variable, _, pointee in DataScan(self._vm.target, self._vm.findings.data_spans).pointers:
            _, size, stride, _, pool = pointee
            if pool == variable and stride - size in _PAGES:
                return variable
        return 0

    def scheduler_of(self, thread: int) -> int:
        """0 if it has none."""
        offset = self._at.thread_scheduler
        data = self._memory.try_read(thread + offset, WORD) if offset >= 0 else None
        return value if is_pointer(value := int.from_bytes(data or b"", "little")) else 0

    def stacks(self) -> list[int]:
        """The base of each VM stack, be it in use or not. None are known until a fiber has been seen."""
        while not (self.geometry or self.is_lost) and self._may_have_fibers():
            with suppress(BadMemory):
                self.geometry = self._learn()
            self._failures += not self.geometry
        return [end - self.geometry.stack_size for end in self._ends()] if self.geometry else []

    def fibers(self) -> list[Scheduled]:
        stacks, found = self.stacks(), []
        below = self.geometry.pointer if self.geometry else 0
        pointers = self._memory.read_each([(stack - below, WORD) for stack in stacks])
        for stack, pointer in zip(stacks, pointers, strict=True):
            context = int.from_bytes(pointer or b"", "little")
            with suppress(BadMemory):
                if self._has_stack(context, stack) and self._is_task(context):
                    thread = self._memory.word(context + self._at.context_thread)
                    if self.scheduler_of(thread) and context != self.root_of(thread):
                        found.append(Scheduled(stack, context, thread))
        return found

    def flags_of(self, context: int) -> int:
        assert self.geometry
        fiber = context - self.geometry.context
        return self._memory.word(fiber + self.geometry.resumer + FLAGS_AFTER_RESUMER)

    def chain_of(self, context: int) -> list[int]:
        """A parked fiber, after those that it has resumed and that count with it. The first one waits."""
        assert self.geometry
        chain, (_, _, context_at, resumer_at) = [context], self.geometry
        with suppress(BadMemory):
            while len(chain) < _MAX_CHAIN:
                resumed = self._memory.word(chain[0] - context_at + resumer_at + WORD)
                context = resumed + context_at
                if self._memory.word(context + self._at.context_fiber) != resumed or self._is_task(context):
                    break
                chain.insert(0, context)
        return chain

    def root_of(self, thread: int) -> int:
        """The context of a thread's own fiber. In a fork, that is the one which forked."""
        assert self.geometry
        return self._memory.word(thread + self._at.thread_root_fiber) + self.geometry.context

    def context_of(self, value: int) -> int:
        """Of a Fiber object."""
        assert self.geometry
        return self._vm.objects.wrapped(value) + self.geometry.context

    def _is_task(self, context: int) -> bool:
        """Not a blocking fiber, nor one that begins in C, as an Enumerator's does. Nor one that has ended."""
        at, word, flags = self._at, self._memory.word, self.flags_of(context)
        if flags & BLOCKING or flags & STATUS_MASK == ENDED:  # which may keep its stack until the GC runs
            return False
        end = word(context + at.context_stack) + word(context + at.context_stack_words) * WORD
        return word(end - 2 * at.frame_size + at.frame_pc) != 0

    def _has_stack(self, context: int, stack: int) -> bool:
        data = is_pointer(context) and self._memory.try_read(context + self._at.context_stack, WORD)
        return data == stack.to_bytes(WORD, "little")

    def _usage(self) -> tuple[int, int]:
        """The pool's last two fields: how many stacks are in use, and the size of a VM stack."""
        words = read_words(self._memory, self.address, _POOL_WORDS)
        for last in (7, 8):  # 4.1 has one more field before them
            if 0 < words[last] < words[2] and words[last] % _PAGES[0] == 0:
                return words[last - 1], words[last]
        raise BadMemory("a pool of fibers without the size of a stack")

    def _may_have_fibers(self) -> bool:
        with suppress(BadMemory):
            return self._usage()[0] > 0
        return True

    def _ends(self) -> Iterator[int]:
        """Of each stack, those of the newest allocation first."""
        allocation, left = self._memory.word(self.address), MAX_STACKS
        while allocation and left:
            base, size, stride, count, pool, allocation = read_words(self._memory, allocation, 6)
            if (
                pool != self.address
                or stride - size not in _PAGES
                or not count
                or (base + stride * count) >> 63
            ):
                raise BadMemory("a damaged pool of fibers")
            yield from range(base + stride * min(count, left), base, -stride)
            left -= min(count, left)

    def _learn(self) -> Geometry | None:
        size, frame_size = self._usage()[1], self._at.frame_size
        for end in self._ends():
            if not any(self._memory.read(end - frame_size, frame_size)):
                continue  # no fiber has had it
            stack = end - size
            words = array("Q", self._memory.read(stack - _FIRST_FRAMES, _FIRST_FRAMES))
            for index, context in enumerate(reversed(words), 1):
                if self._has_stack(context, stack):
                    fiber = self._memory.word(context + self._at.context_fiber)
                    context_at, resumer_at = self._vm.fibers.offsets(fiber, context)
                    return Geometry(size, index * WORD, context_at, resumer_at) if resumer_at else None
        return None
