"""Tells a torn stack from a true one, by whether each callee is what its caller's call site names."""

from collections.abc import Sequence
from itertools import pairwise

from rbsample.ruby.objects.basic import read_words
from rbsample.ruby.objects.ids import Ids
from rbsample.ruby.objects.iseqs import Iseq
from rbsample.ruby.walker import Step
from rbsample.target.memory import WORD, Memory
from rubystructs.layout import Layout

_DEPTH = 8  # a read takes too little time for more frames than this to be replaced
_OPERAND_WORDS = 3  # the call's data is among the last operands of a calling instruction
_NO_CALL = -1
_FORWARDERS = frozenset(("send", "__send__", "call", "yield", "[]", "===", "new", "!="))


class CallSites:
    def __init__(self, memory: Memory, layout: Layout, ids: Ids) -> None:
        self._memory = memory
        self._layout = layout
        self._ids = ids
        self._call_size = layout.sizes.get("call") or layout.constants["CALL_DATA_SIZE"]

    def agree(self, steps: Sequence[Step]) -> bool:
        """False for most torn stacks, and for the few true ones in which the VM itself made a call."""
        finish = self._layout.constants["VM_FRAME_FLAG_FINISH"]
        for (caller, *_), (callee, flags, *_) in pairwise(steps[-_DEPTH:]):
            if not (caller.iseq and callee.method):
                continue
            if callee.iseq and (flags & finish or not callee.iseq.is_method):
                continue  # called from C, or a block
            named = self._named_at(caller.iseq, caller.pc)
            if named in (0, callee.method.called_id):  # super and yield name nothing
                continue
            if named == _NO_CALL or not (
                self._ids.name_if_any(named) in _FORWARDERS
                or self._ids.name_if_any(callee.method.called_id) == "method_missing"
            ):
                return False
        return True

    def _named_at(self, iseq: Iseq, pc: int) -> int:
        named = iseq.call_names.get(pc)
        if named is None:
            count = min(_OPERAND_WORDS, (pc - iseq.code) // WORD)
            end = iseq.calls + (iseq.call_count + 2 * iseq.keyword_call_count) * self._call_size
            operands = reversed(read_words(self._memory, pc - count * WORD, count))
            call = next((word for word in operands if iseq.calls <= word < end), None)
            named = iseq.call_names[pc] = _NO_CALL if call is None else self._method_id(call)
        return named

    def _method_id(self, call: int) -> int:
        if self._layout.has("call.method_id"):
            return self._memory.word(call + self._layout.offset("call.method_id"))
        constants = self._layout.constants
        info = self._memory.word(call)
        if info & 1:
            return info >> constants["CI_EMBED_ID_SHIFT"]
        return self._memory.word(info + constants["CALLINFO_MID_OFFSET"])
