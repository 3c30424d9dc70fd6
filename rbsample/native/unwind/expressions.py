"""The DWARF expressions that unwind rules use: in PLTs, signal frames and realigned stacks."""

import operator
from collections.abc import Callable

from rbsample.native.capture.registers import REGISTER_COUNT, WORD_MASK, Registers
from rbsample.native.capture.stack import StackMemory
from rbsample.native.unwind.cursor import BadUnwindTable, Cursor

_DEREF, _CONST1U, _CONST8S, _CONSTU, _CONSTS, _DUP, _DROP = 0x06, 0x08, 0x0F, 0x10, 0x11, 0x12, 0x13
_PLUS_UCONST, _LIT0, _BREG0 = 0x23, 0x30, 0x70
_BINARY: dict[int, Callable[[int, int], int]] = {
    0x1A: operator.and_,
    0x1C: operator.sub,
    0x1E: operator.mul,
    0x21: operator.or_,
    0x22: operator.add,
    0x24: lambda value, bits: value << min(bits, 64),
    0x25: operator.rshift,
    0x2A: operator.ge,
}


def evaluate(code: bytes, registers: Registers, memory: StackMemory, *initial: int) -> int | None:
    """None if it needs a register whose value is not known."""
    cursor, stack = Cursor(code), list(initial)
    try:
        while cursor:
            op = cursor.byte()
            if _BREG0 <= op < _BREG0 + min(REGISTER_COUNT, 32):
                base = registers[op - _BREG0]
                if base is None:
                    return None
                value = base + cursor.sleb()
            elif op == _DROP:
                stack.pop()
                continue
            else:
                value = _operate(op, cursor, stack, memory)
            stack.append(value & WORD_MASK)
        return stack[-1]
    except IndexError:
        raise BadUnwindTable("an expression lacks an operand") from None


def _operate(op: int, cursor: Cursor, stack: list[int], memory: StackMemory) -> int:
    if _LIT0 <= op < _LIT0 + 32:
        return op - _LIT0
    if _CONST1U <= op <= _CONST8S:
        return cursor.integer(1 << (op - _CONST1U) // 2, signed=bool(op & 1))
    if op in (_CONSTU, _CONSTS):
        return cursor.uleb() if op == _CONSTU else cursor.sleb()
    if op in _BINARY:
        right = stack.pop()
        return _BINARY[op](stack.pop(), right)
    if op == _DEREF:
        return memory.word(stack.pop())
    if op == _PLUS_UCONST:
        return stack.pop() + cursor.uleb()
    if op == _DUP:
        return stack[-1]
    raise BadUnwindTable(f"expression operator {op:#x}")
