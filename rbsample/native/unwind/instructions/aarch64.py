"""The instructions of aarch64. Each is four bytes."""

import re
import struct
from collections.abc import Iterator

from rbsample.native.unwind.instructions.common import INDIRECT, MAX_EXITS, Prologue
from rbsample.target.memory import BadMemory, Memory

PROLOGUE_SIZE = 160
MAX_PUSHES = 0  # the frame record lies below the other saved registers

_SIZE = 4
_FP = 29
_BRANCH, _CALL = 0b000101, 0b100101  # the top six bits of b and bl
_CALL_TOP_BYTE = re.compile(rb"[\x94-\x97]")
_CALL_REGISTER = 0xD63F0000  # blr
_LANDING_PAD = 0xD503245F  # bti c
_PUSH_RECORD = 0xA9BF7BFD  # stp x29, x30, [sp, #-16]!
_SET_FRAME_POINTER = 0x910003FD  # mov x29, sp
_LEAVING = {0xD65F03C0, 0xD65F0BFF, 0xD65F0FFF, 0xD50323BF, 0xD50323FF}  # ret, retaa, retab, autiasp, autibsp
# A PLT stub: adrp x16, page; ldr x17, [x16, #slot]; add x16, x16, #slot; br x17. Each is a mask and a value.
_PLT_STUB = ((0x9F00001F, 0x90000010), (0xFFC003FF, 0xF9400211), (0xFFC003FF, 0x91000210), (-1, 0xD61F0220))
_RETURN_FROM_SIGNAL = struct.pack("<II", 0xD2801168, 0xD4000001)  # mov x8, #139; svc #0


def call_before(memory: Memory, address: int) -> int | None:
    """The target of the call that would return to `address`, or INDIRECT. None if there is no call."""
    code = None if address % _SIZE else memory.try_read(address - _SIZE, _SIZE)
    if code is None:
        return None
    (word,) = _words(code)
    if word >> 26 == _CALL:
        return address - _SIZE + _distance(word)
    return INDIRECT if word & ~(31 << 5) == _CALL_REGISTER else None


def through_plt(memory: Memory, target: int) -> int:
    """Where a call to `target` arrives."""
    try:
        words = _words(memory.read(target, 3 * _SIZE))
        skipped = words[0] == _LANDING_PAD
        page, load = words[skipped : skipped + 2]
        if not (_matches(page, *_PLT_STUB[0]) and _matches(load, *_PLT_STUB[1])):
            return target
        pages = _signed((page >> 5 & 0x7FFFF) << 2 | page >> 29 & 3, 21)
        return memory.word((((target + skipped * _SIZE) >> 12) + pages << 12) + (load >> 10 & 0xFFF) * 8)
    except BadMemory:
        return target


def calls(code: bytes, start: int) -> Iterator[tuple[int, int]]:
    """The return address and the target of each direct call in `code`, which lies at `start`."""
    words = _words(code)
    for found in _CALL_TOP_BYTE.finditer(code[_SIZE - 1 :: _SIZE]):
        address = start + found.start() * _SIZE
        yield address + _SIZE, address + _distance(words[found.start()])


def calls_to(code: bytes, start: int, target: int) -> Iterator[int]:
    """The addresses of the calls to `target` in `code`, which lies at `start`."""
    return (end - _SIZE for end, destination in calls(code, start) if destination == target)


def exits(code: bytes, start: int) -> list[int]:
    """Where a function may jump to outside itself."""
    jumps = ((at * _SIZE, word) for at, word in enumerate(_words(code)) if word >> 26 == _BRANCH)
    offsets = (at + _distance(word) for at, word in jumps)
    return [start + offset for offset in offsets if not 0 <= offset < len(code)][:MAX_EXITS]


def read_prologue(code: bytes) -> Prologue:
    taken, above = 0, None
    for word in _words(code):
        if word & 0xFF8003FF == 0xD10003FF:  # sub sp, sp, #n
            taken += _immediate(word)
        elif word & 0xFFC003E0 in (0xA98003E0, 0x6D8003E0):  # stp a, b, [sp, #-n]!
            taken -= _signed(word >> 15 & 0x7F, 7) * 8
        elif word & 0xFBE00FE0 == 0xF8000FE0:  # str a, [sp, #-n]!
            taken -= _signed(word >> 12 & 0x1FF, 9)
        elif word & 0xFF8003FF == _SET_FRAME_POINTER and above is None:  # add x29, sp, #n
            above = taken - _immediate(word)
    return Prologue(above is not None, taken - (above or 0), above or 0)


def may_grow_its_frame(code: bytes) -> bool:
    """As alloca does: sub sp, sp, register, or mov sp, register from any but x29."""
    return any(
        word & 0xFFE003FF == 0xCB2003FF or (word & 0xFFFFFC1F == 0x9100001F and word >> 5 & 31 != _FP)
        for word in _words(code)
    )


def is_frameless(memory: Memory, address: int) -> bool:
    """Whether the instruction alone shows that the frame is not yet there, or no longer."""
    (word,) = _words(memory.read(address, _SIZE))
    if word in _LEAVING or word in (_PUSH_RECORD, _LANDING_PAD):
        return True
    return any(_matches(word, *each) for each in _PLT_STUB)


def is_setting_frame_pointer(memory: Memory, address: int) -> bool:
    return _words(memory.read(address, _SIZE))[0] == _SET_FRAME_POINTER


def is_return_from_signal(memory: Memory, address: int) -> bool:
    return memory.try_read(address, len(_RETURN_FROM_SIGNAL)) == _RETURN_FROM_SIGNAL


def _words(code: bytes) -> memoryview:
    return memoryview(code)[: len(code) - len(code) % _SIZE].cast("I")


def _matches(word: int, mask: int, value: int) -> bool:
    return word & mask == value


def _immediate(word: int) -> int:
    return (word >> 10 & 0xFFF) << (12 if word >> 22 & 1 else 0)


def _distance(word: int) -> int:
    return _signed(word & 0x3FFFFFF, 26) * _SIZE


def _signed(value: int, bits: int) -> int:
    return value - (value >> bits - 1 << bits)
