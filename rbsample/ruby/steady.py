"""Recognises a running thread's stack in raw bytes, for a thread that is found in one place again and again.

After a sleep the CPU's caches are cold and every step costs tens of microseconds, so this takes few.
"""

from array import array
from operator import itemgetter

from rbsample.ruby.gc import gc_leaf
from rbsample.ruby.thread import GC_STATE_START, RubyThread, ThreadCopy
from rbsample.ruby.vm import Vm
from rbsample.target.evidence import Evidence, joined
from rbsample.target.memory import WORD, BadMemory, pack_spans

_MAX_PCS = 256
_CONTEXT_FIELDS = ("context.top_frame", "context.fiber", "context.locals", "context.storage")


class SteadyStack:
    """Made from a copy of one fiber, outside the GC, that has just been walked."""

    def __init__(self, vm: Vm, thread: RubyThread, copy: ThreadCopy, pulse: Evidence) -> None:
        self.has_moved = False  # its innermost pc or last variable has changed, so the thread is running
        (fiber, stack), layout = copy.fibers[0], vm.layout
        self._thread, self._fiber = thread, fiber
        self._copier = copier = fiber.copier
        self._plan = copier.spans
        # The copier's words come first, so that they can be handed to it as they are.
        tail = joined([pulse, thread.labels_evidence])
        padding = (vm.address, -len(tail.data) % WORD)  # a tag's text can end anywhere in a word
        words = self._words = array("Q", stack.raw + tail.data + vm.memory.read(*padding))
        self._fill = vm.memory.filler(self._plan + tail.spans + pack_spans([padding]), words)
        self._gc = slice(GC_STATE_START // WORD, (GC_STATE_START + len(copy.gc_state)) // WORD)
        self._gc_state = words[self._gc]
        self._levels = vm.levels
        self._era = vm.levels.era

        context, values = len(stack.extra) // WORD, copier.values_start // WORD
        top, stride = values - len(stack.frames) // WORD, layout.sizes["frame"] // WORD
        pc, iseq, ep = (top + layout.offset(f"frame.{name}") // WORD for name in ("pc", "iseq", "ep"))
        self._pc_index = pc
        watched: list[int | slice] = [
            slice(GC_STATE_START // WORD),
            thread.context_index,
            *(context + layout.offset(field) // WORD for field in _CONTEXT_FIELDS if layout.has(field)),
            iseq,
            slice(pc + stride, values, stride),
            slice(ep, values, stride),
            *(values + slot for slot in fiber.walker.method_slots),
            slice(len(stack.raw) // WORD, None),
        ]
        self._pick = itemgetter(*watched)
        self._raw_words = len(stack.raw) // WORD
        self._expected = self._pick(words)
        self._variable_index = values + fiber.walker.method_slots[-1] - 1
        self._mark = words[pc] + words[self._variable_index]
        self._same_line = {words[pc]}
        self._top = fiber.walker.steps[-1][0]

    @property
    def is_outdated(self) -> bool:
        """The GC may have freed or moved some of its code."""
        return self._levels.era != self._era

    def holds(self) -> bool:
        """If not, the thread's next copy is of this same instant: a later one would miss brief excursions."""
        copier, words = self._copier, self._words
        if copier.prefetched or copier.spans is not self._plan or self._thread.running is not self._fiber:
            return False
        try:
            self._fill()
            pc = words[self._pc_index]
            if (
                self._pick(words) == self._expected
                and (pc in self._same_line or self._is_on_same_line(pc))
                and (words[self._gc] == self._gc_state or self._has_outlived_gc())
            ):
                mark = pc + words[self._variable_index]
                self.has_moved, self._mark = mark != self._mark, mark
                return True
        except BadMemory:
            return False
        copier.prefetched = words[: self._raw_words].tobytes()
        return False

    def _is_on_same_line(self, pc: int) -> bool:
        iseq, frame = self._top.iseq, self._top.frame
        if not (iseq and frame and (iseq.line_before(pc) or 0) == frame.line):
            return False
        if len(self._same_line) < _MAX_PCS:
            self._same_line.add(pc)
        return True

    def _has_outlived_gc(self) -> bool:
        state = self._words[self._gc]
        if gc_leaf(state.tobytes()):
            return False
        self._levels.note_gc(state.tobytes())
        if self.is_outdated:
            return False
        self._gc_state = state
        return True
