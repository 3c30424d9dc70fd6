"""Tells a torn stack from a true one, by whether each callee is what its caller's call site names.

A calling instruction (insns.def) has its call data among its last operands, and that holds the method's ID
(vm_callinfo.h).
"""

from rbsample.ruby.objects.basic import read_words
from rbsample.ruby.stack.offsets import ABSENT, Offsets, word_at
from rbsample.target.memory import WORD, Memory

PLAIN, FORWARDS, METHOD_MISSING = range(3)

_OPERAND_WORDS = 3
_INT = (1 << 32) - 1
_FORWARDERS = frozenset(("send", "__send__", "call", "yield", "[]", "[]=", "===", "new", "!="))


def call_kind(name: str) -> int:
    """The VM runs another method in place of one that forwards, and pushes no frame for it."""
    return FORWARDS if name in _FORWARDERS else METHOD_MISSING if name == "method_missing" else PLAIN


def called_id(memory: Memory, at: Offsets, body: bytes, pc: int) -> int | None:
    """Of the method that an iseq calls just before `pc`: 0 for super and yield, and None if it calls none."""
    calls = (word_at(body, at.body_call_count) & _INT) + 2 * (
        word_at(body, at.body_keyword_call_count) & _INT
    )
    first, count = word_at(body, at.body_calls), min(_OPERAND_WORDS, pc)
    operands = reversed(read_words(memory, word_at(body, at.body_code) + (pc - count) * WORD, count))
    call = next((word for word in operands if 0 <= word - first < calls * at.call_size), None)
    if call is None:
        return None
    if at.call_method_id != ABSENT:
        return memory.word(call + at.call_method_id)
    info = memory.word(call)
    return info >> at.callinfo_embedded_shift if info & 1 else memory.word(info + at.callinfo_method_id)
