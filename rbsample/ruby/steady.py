"""Recognises a running thread's stack in raw bytes, for a thread that is found in one place again and again.

After a sleep the CPU's caches are cold and every step costs tens of microseconds, so this takes few.
"""

from array import array
from operator import itemgetter

from rbsample.ruby.gc import gc_leaf, gc_progress
from rbsample.ruby.thread import GC_STATE_START, RubyThread, ThreadCopy
from rbsample.ruby.vm import Vm
from rbsample.target.evidence import Evidence, joined
from rbsample.target.memory import WORD, BadMemory

_MAX_PCS = 256


class SteadyStack:
    """Made from a copy of one fiber, outside the GC, that has just been walked."""

    def __init__(self, vm: Vm, thread: RubyThread, copy: ThreadCopy, pulse: Evidence) -> None:
        self.has_moved = False  # the innermost pc is not where it last was, so the thread is running
        (fiber, stack), layout = copy.fibers[0], vm.layout
        self._memory = vm.memory
        self._copier = fiber.copier
        self._plan = fiber.copier.spans
        head = joined([pulse, thread.labels_evidence])
        self._spans, self._size = head.spans + self._plan, len(head.data) + fiber.copier.size
        self._head_size = len(head.data)
        self._prefix = head.data + stack.extra[:GC_STATE_START]
        self._gc = slice(len(self._prefix), len(self._prefix) + len(copy.gc_state))
        self._gc_state = copy.gc_state
        self._gc_progress = gc_progress(copy.gc_state)
        self._facts = vm.levels.evidence_of(fiber.walker.keys)

        context = len(stack.extra) // WORD
        values = fiber.copier.values_start // WORD
        top, stride = values - len(stack.frames) // WORD, layout.sizes["frame"] // WORD
        pc, iseq, ep = (top + layout.offset(f"frame.{name}") // WORD for name in ("pc", "iseq", "ep"))
        self._pc_index = pc
        self._pcs, self._eps = slice(pc + stride, values, stride), slice(ep, values, stride)
        self._pick = itemgetter(
            thread.context_index,
            *(
                context + layout.offset(f"context.{name}") // WORD
                for name in ("top_frame", "fiber", "locals")
            ),
            iseq,
            *(values + slot for slot in fiber.walker.method_slots),
        )
        words = array("Q", stack.raw)
        self._expected = (words[self._pcs], words[self._eps], self._pick(words))
        self._last_pc = words[pc]
        self._same_line = {self._last_pc}
        self._top = fiber.walker.steps[-1][0]

    def holds(self) -> bool:
        """If not, the thread's next copy is of this same instant: a later one would miss brief excursions."""
        if self._copier.spans is not self._plan:
            return False
        try:
            data = self._memory.read_packed(self._spans, self._size)
            raw = data[self._head_size :]
            words = array("Q", raw)
            pc = words[self._pc_index]
            if (
                data.startswith(self._prefix)
                and (words[self._pcs], words[self._eps], self._pick(words)) == self._expected
                and (pc in self._same_line or self._is_on_same_line(pc))
                and (data[self._gc] == self._gc_state or self._has_outlived_gc(data[self._gc]))
            ):
                self.has_moved, self._last_pc = pc != self._last_pc, pc
                return True
        except BadMemory:
            return False
        self._copier.prefetched = raw
        return False

    def _is_on_same_line(self, pc: int) -> bool:
        iseq, frame = self._top.iseq, self._top.frame
        if not (iseq and frame and (iseq.line_before(pc) or 0) == frame.line):
            return False
        if len(self._same_line) < _MAX_PCS:
            self._same_line.add(pc)
        return True

    def _has_outlived_gc(self, state: bytes) -> bool:
        progress = gc_progress(state)
        if gc_leaf(state) or (progress > self._gc_progress and not self._facts.holds(self._memory)):
            return False
        self._gc_state, self._gc_progress = state, progress
        return True
