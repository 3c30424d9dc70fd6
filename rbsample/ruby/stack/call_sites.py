"""Tells a torn stack from a true one, by whether each callee is what its caller's call site names.

A calling instruction (insns.def) has its call data among its last operands, and that holds the method's ID
(vm_callinfo.h). Twin of the end of unwind.c.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise

from rbsample.ruby.objects.basic import read_words
from rbsample.ruby.stack.code_cache import FIRST_CODE, Codes
from rbsample.ruby.stack.offsets import ABSENT, Offsets
from rbsample.ruby.stack.unwinder import RawFrame
from rbsample.target.memory import WORD, BadMemory, Memory

PLAIN, FORWARDS, METHOD_MISSING = range(3)

_CHECKED_CALLS = 8  # a read takes too little time for more frames than this to be replaced
_OPERAND_WORDS = 3
_NO_CALL = -1
_MAX_REMEMBERED = 4096
_FORWARDERS = frozenset(("send", "__send__", "call", "yield", "[]", "[]=", "===", "new", "!="))


def call_kind(name: str) -> int:
    """The VM runs another method in place of one that forwards, and pushes no frame for it."""
    return FORWARDS if name in _FORWARDERS else METHOD_MISSING if name == "method_missing" else PLAIN


class CallSites:
    def __init__(self, memory: Memory, at: Offsets, codes: Codes, kind_of: Callable[[int], int]) -> None:
        self._memory = memory
        self._at = at
        self._codes = codes
        self._kind_of = kind_of
        self.called_at = lru_cache(_MAX_REMEMBERED)(self._called_at)

    def check(self, frames: Sequence[RawFrame]) -> None:
        """Raises BadMemory for most torn stacks, and for the few true ones in which the VM made a call."""
        if not all(self._is_called(*pair, trusts_vm=False) for pair in pairwise(frames[-_CHECKED_CALLS:])):
            raise BadMemory("a callee that its caller does not call")

    def without_unfilled_frame(self, frames: list[RawFrame]) -> list[RawFrame]:
        """A thread that was stopped within vm_push_frame can have an earlier call's frame on top."""
        with suppress(BadMemory):
            is_in_doubt = self._at.pushes_before_filling and len(frames) > 1
            if not is_in_doubt or self._is_called(frames[-2], frames[-1], trusts_vm=True):
                return frames
        self._codes.counters["unfilled_frames"] += 1
        return frames[:-1]

    def _is_called(self, caller: RawFrame, callee: RawFrame, trusts_vm: bool) -> bool:
        """If the caller is at no call, the VM may have made this one."""
        at, records = self._at, self._codes.records
        if min(caller.code, callee.code) < FIRST_CODE or caller.cfp != callee.cfp + at.frame_size:
            return True
        code = records[callee.code].identity
        if not (records[caller.code].identity.iseq and caller.pc >= 0 and code.method):
            return True
        if code.iseq and (callee.flags & at.flag_finish or not code.is_method):
            return True  # called from C, or a block
        named = self.called_at(caller.code, caller.pc)
        if named == _NO_CALL:
            return trusts_vm
        return (
            named in (0, code.called_id)  # super and yield name nothing
            or self._kind_of(named) == FORWARDS
            or self._kind_of(code.called_id) == METHOD_MISSING
        )

    def _called_at(self, code: int, pc: int) -> int:
        at, memory, identity = self._at, self._memory, self._codes.records[code].identity
        count = min(_OPERAND_WORDS, pc)
        operands = reversed(read_words(memory, identity.start + (pc - count) * WORD, count))
        call = next((word for word in operands if 0 <= word - identity.calls < identity.calls_size), None)
        if call is None:
            return _NO_CALL
        if at.call_method_id != ABSENT:
            return memory.word(call + at.call_method_id)
        info = memory.word(call)
        return info >> at.callinfo_embedded_shift if info & 1 else memory.word(info + at.callinfo_method_id)
