"""Call frame instructions, run as far as one address: the rule that gives the caller's registers there."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from rbsample.native.capture.registers import ADDRESS_MASK, IS_ARM, LINK, PC, REGISTER_COUNT, SP, Registers
from rbsample.native.capture.stack import StackMemory
from rbsample.native.unwind.cursor import BadUnwindTable, Cursor
from rbsample.native.unwind.expressions import evaluate
from rbsample.target.memory import WORD

_MAX_EXPRESSION = 256
_MAX_REMEMBERED = 64
_NO_END = 1 << 32


class How(Enum):
    """The rarer ways in which a register is recovered."""

    UNDEFINED = auto()
    IN_REGISTER = auto()
    CFA_PLUS = auto()
    AT_EXPRESSION = auto()
    EXPRESSION = auto()


class Recovery(NamedTuple):
    how: How
    number: int = 0
    expression: bytes = b""


@dataclass(slots=True)
class Rule:
    """The CFA, or canonical frame address, is the stack pointer from before the call."""

    cfa_register: int
    cfa_offset: int
    cfa_expression: bytes  # counts in place of the two above
    saved: tuple[tuple[int, int], ...]  # registers, and their slots' offsets from the CFA
    recovered: tuple[tuple[int, Recovery], ...]
    is_signal_frame: bool
    link: int = PC  # the register that holds the return address once the others are recovered
    # For the usual rule, `saved` with offsets in words, and how far below the CFA they reach.
    slots: tuple[tuple[int, int], ...] = ()
    reach: int = 0
    needs_link: bool = False  # the return address has not been saved

    def __post_init__(self) -> None:
        self.needs_link = all(register != self.link for register, _ in (*self.saved, *self.recovered))
        is_usual = all(offset < 0 and not offset % WORD for _, offset in self.saved)
        if is_usual and self.saved and not (self.cfa_expression or self.recovered):
            self.slots = tuple((register, offset // WORD) for register, offset in self.saved)
            self.reach = -min(offset for _, offset in self.saved)

    def apply(self, registers: Registers, memory: StackMemory) -> bool:
        """Makes `registers` the caller's. False, and no change, if that takes one that is not known."""
        if self.cfa_expression:
            cfa = evaluate(self.cfa_expression, registers, memory)
        else:
            base = registers[self.cfa_register]
            cfa = None if base is None else base + self.cfa_offset
        if cfa is None or (self.needs_link and registers[self.link] is None):
            return False
        if self.slots and memory.start + self.reach <= cfa <= memory.end and not (cfa - memory.start) & 7:
            words, at = memory.words, (cfa - memory.start) >> 3
            for register, slot in self.slots:
                registers[register] = words[at + slot]
            registers[SP] = cfa
        else:
            self._recover_all(cfa, registers, memory)
        if self.link != PC:
            address = registers[self.link]
            registers[PC], registers[LINK] = address and address & ADDRESS_MASK, None
        return True

    def _recover_all(self, cfa: int, registers: Registers, memory: StackMemory) -> None:
        others = (
            [(n, _recover(way, cfa, registers, memory)) for n, way in self.recovered]
            if self.recovered
            else ()
        )
        sp = registers[SP] or 0
        for register, offset in self.saved:
            if cfa + offset >= sp:  # or an epilogue has popped it already, which the tables don't say
                registers[register] = memory.word(cfa + offset)
        registers[SP] = cfa
        for register, value in others:
            registers[register] = value


def _recover(way: Recovery, cfa: int, registers: Registers, memory: StackMemory) -> int | None:
    if way.how is How.UNDEFINED:
        return None
    if way.how is How.IN_REGISTER:
        return registers[way.number] if way.number < REGISTER_COUNT else None
    if way.how is How.CFA_PLUS:
        return cfa + way.number
    value = evaluate(way.expression, registers, memory, cfa)
    return memory.word(value) if value is not None and way.how is How.AT_EXPRESSION else value


class Cie(NamedTuple):
    """What the functions of one CIE have in common."""

    code_factor: int
    data_factor: int
    link: int
    pointer_encoding: int
    has_augmentation: bool
    is_signal_frame: bool
    instructions: bytes


def _from_signal_context(register: int) -> bytes:
    """The expression for sp plus an offset, past a siginfo_t and the start of a ucontext_t."""
    offset = 312 + register * WORD
    return bytes((0x70 + SP, offset & 0x7F | 0x80, offset >> 7))


# Where a signal's handler returns to on aarch64, for which the kernel gives no table.
RETURN_FROM_SIGNAL = Rule(
    SP,
    0,
    b"",
    (),
    tuple(
        (each, Recovery(How.AT_EXPRESSION, 0, _from_signal_context(each))) for each in range(REGISTER_COUNT)
    ),
    is_signal_frame=True,
)


def rule_at(offset: int, cie: Cie, instructions: bytes) -> tuple[range, Rule]:
    """The rule that holds `offset` bytes into a function, and all the offsets at which it does."""
    machine = _Machine(cie)
    machine.run(cie.instructions, offset)
    machine.initial = dict(machine.registers)
    return machine.run(instructions, offset), machine.rule()


_ADVANCE, _OFFSET, _RESTORE = 1, 2, 3  # in the top two bits
_NOP, _ADVANCE_1, _ADVANCE_4, _REMEMBER_STATE, _RESTORE_STATE = 0x00, 0x02, 0x04, 0x0A, 0x0B
_OFFSET_EXTENDED, _RESTORE_EXTENDED, _UNDEFINED, _SAME_VALUE, _REGISTER = range(0x05, 0x0A)
_DEF_CFA, _DEF_CFA_REGISTER, _DEF_CFA_OFFSET, _DEF_CFA_EXPRESSION, _EXPRESSION = range(0x0C, 0x11)
_OFFSET_EXTENDED_SF, _DEF_CFA_SF, _DEF_CFA_OFFSET_SF, _VAL_OFFSET, _VAL_OFFSET_SF = range(0x11, 0x16)
_VAL_EXPRESSION, _GNU_ARGS_SIZE = 0x16, 0x2E
_SIGNING = (0x2C, 0x2D)  # say whether the return address is signed. We take signatures off in any case.
_CFA_OPS = {
    _DEF_CFA,
    _DEF_CFA_REGISTER,
    _DEF_CFA_OFFSET,
    _DEF_CFA_EXPRESSION,
    _DEF_CFA_SF,
    _DEF_CFA_OFFSET_SF,
}

_Cfa = tuple[int, int, bytes]
_Saves = dict[int, int | Recovery]


class _Machine:
    def __init__(self, cie: Cie) -> None:
        self.registers: _Saves = {}
        self.initial: _Saves = {}
        self._cie = cie
        self._cfa: _Cfa = (SP, 0, b"")
        self._remembered: list[tuple[_Cfa, _Saves]] = []

    def run(self, instructions: bytes, offset: int) -> range:
        cursor, location, row = Cursor(instructions), 0, 0
        while cursor and location <= offset:
            row = location
            op = cursor.byte()
            group, operand = divmod(op, 64)
            if group == _ADVANCE:
                location += operand * self._cie.code_factor
            elif group == _OFFSET:
                self.registers[operand] = cursor.uleb() * self._cie.data_factor
            elif group == _RESTORE:
                self._set(operand, self.initial.get(operand))
            elif _ADVANCE_1 <= op <= _ADVANCE_4:
                location += cursor.integer(1 << op - _ADVANCE_1) * self._cie.code_factor
            elif op in _CFA_OPS:
                self._cfa = self._new_cfa(op, cursor)
            elif op == _REMEMBER_STATE and len(self._remembered) < _MAX_REMEMBERED:
                self._remembered.append((self._cfa, dict(self.registers)))
            elif op == _RESTORE_STATE and self._remembered:
                self._cfa, self.registers = self._remembered.pop()
            elif op == _GNU_ARGS_SIZE:
                cursor.uleb()
            elif op != _NOP and op not in _SIGNING:
                register = cursor.uleb()
                self._set(register, self._new_save(op, register, cursor))
        return range(row, location) if location > offset else range(location, _NO_END)

    def rule(self) -> Rule:
        link = self._cie.link
        if max(self._cfa[0], link) >= REGISTER_COUNT or not (IS_ARM or link == PC in self.registers):
            raise BadUnwindTable("a rule lacks its frame or its return address")
        saves = [(number, way) for number, way in self.registers.items() if number < REGISTER_COUNT]
        return Rule(
            *self._cfa,
            saved=tuple((number, way) for number, way in saves if isinstance(way, int)),
            recovered=tuple((number, way) for number, way in saves if isinstance(way, Recovery)),
            is_signal_frame=self._cie.is_signal_frame,
            link=link,
        )

    def _set(self, register: int, way: int | Recovery | None) -> None:
        if way is None:
            self.registers.pop(register, None)
        elif register < REGISTER_COUNT:
            self.registers[register] = way

    def _new_cfa(self, op: int, cursor: Cursor) -> _Cfa:
        register, offset, _ = self._cfa
        if op == _DEF_CFA_EXPRESSION:
            return register, offset, _expression(cursor)
        if op in (_DEF_CFA, _DEF_CFA_SF, _DEF_CFA_REGISTER):
            register = cursor.uleb()
        if op in (_DEF_CFA, _DEF_CFA_OFFSET):
            offset = cursor.uleb()
        elif op in (_DEF_CFA_SF, _DEF_CFA_OFFSET_SF):
            offset = cursor.sleb() * self._cie.data_factor
        return register, offset, b""

    def _new_save(self, op: int, register: int, cursor: Cursor) -> int | Recovery | None:
        if op in (_OFFSET_EXTENDED, _OFFSET_EXTENDED_SF, _VAL_OFFSET, _VAL_OFFSET_SF):
            number = cursor.sleb() if op in (_OFFSET_EXTENDED_SF, _VAL_OFFSET_SF) else cursor.uleb()
            offset = number * self._cie.data_factor
            return Recovery(How.CFA_PLUS, offset) if op in (_VAL_OFFSET, _VAL_OFFSET_SF) else offset
        if op in (_EXPRESSION, _VAL_EXPRESSION):
            return Recovery(
                How.AT_EXPRESSION if op == _EXPRESSION else How.EXPRESSION, 0, _expression(cursor)
            )
        if op == _RESTORE_EXTENDED:
            return self.initial.get(register)
        if op == _SAME_VALUE:
            return None
        if op == _UNDEFINED:
            return Recovery(How.UNDEFINED)
        if op == _REGISTER:
            return Recovery(How.IN_REGISTER, cursor.uleb())
        raise BadUnwindTable(f"call frame instruction {op:#x}")


def _expression(cursor: Cursor) -> bytes:
    code = cursor.block().rest()
    if not 0 < len(code) <= _MAX_EXPRESSION:
        raise BadUnwindTable(f"an expression of {len(code)} bytes")
    return code
