"""The instructions of x86-64."""

import re
import struct
from collections.abc import Iterator

from rbsample.native.unwind.instructions.common import INDIRECT, MAX_EXITS, Prologue
from rbsample.target.memory import WORD, BadMemory, Memory

PROLOGUE_SIZE = 128
MAX_PUSHES = 5  # rbx and r12 to r15, which lie between the frame pointer and the variables

_RETURN = b"\xc3"
_SET_FRAME_POINTER = b"\x48\x89\xe5"  # mov %rsp, %rbp
_CALL = b"\xe8"
_LONGEST_CALL = 7
_JUMP = re.compile(rb"(?=(\xe9.{4}|\xeb.))", re.DOTALL)
# Opcode FF /2, by the length of its operand.
_INDIRECT_CALL = re.compile(
    rb"\xff(?:[\x10-\x13\x16\x17\xd0-\xd7]|[\x14\x50-\x53\x55-\x57].|\x54..|[\x15\x90-\x93\x95-\x97].{4}|[\x14\x94].{5})\Z",
    re.DOTALL,
)
_PLT_STUB = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?\xf2?\xff\x25(.{4})", re.DOTALL)  # [endbr64; bnd] jmp *slot
_RESERVE = re.compile(rb"\x48(?:\x83\xec([\x00-\x7f])|\x81\xec(...\x00))", re.DOTALL)  # sub $n, %rsp
# As alloca does: sub %reg, %rsp, or mov %reg, %rsp from any but rbp.
_GROW = re.compile(rb"(?!\x48\x89\xec)[\x48\x4c][\x29\x89][\xc4\xcc\xd4\xdc\xec\xf4\xfc\xe4]")
_OFFSET = struct.Struct("<i")


def call_before(memory: Memory, address: int) -> int | None:
    """The target of the call that would return to `address`, or INDIRECT. None if there is no call."""
    code = memory.try_read(address - _LONGEST_CALL, _LONGEST_CALL)
    if code is None:
        return None
    if code[-5:-4] == _CALL:
        return address + _signed(code[-4:])
    return INDIRECT if _INDIRECT_CALL.search(code) else None


def through_plt(memory: Memory, target: int) -> int:
    """Where a call to `target` arrives."""
    try:
        stub = _PLT_STUB.match(memory.read(target, 16))
        return memory.word(target + stub.end() + _signed(stub[1])) if stub else target
    except BadMemory:
        return target


def calls_to(code: bytes, start: int, target: int) -> Iterator[int]:
    """The addresses of the calls to `target` in `code`, which lies at `start`."""
    at, last = code.find(_CALL), len(code) - 5
    while 0 <= at <= last:
        if start + at + 5 + _OFFSET.unpack_from(code, at + 1)[0] == target:
            yield start + at
        at = code.find(_CALL, at + 1)


def exits(code: bytes, start: int) -> list[int]:
    """Where a function may jump to outside itself."""
    offsets = (jump.end(1) + _signed(jump[1][1:]) for jump in _JUMP.finditer(code))
    return [start + offset for offset in offsets if not 0 <= offset < len(code)][:MAX_EXITS]


def read_prologue(code: bytes) -> Prologue:
    found = _RESERVE.search(code)
    return Prologue(_SET_FRAME_POINTER in code, _signed(found[1] or found[2]) if found else 0, 2 * WORD)


def may_grow_its_frame(code: bytes) -> bool:
    return _GROW.search(code) is not None


def is_frameless(memory: Memory, address: int) -> bool:
    """Whether the instruction alone shows that the frame is no longer there."""
    return memory.read(address, 1) == _RETURN


def _signed(data: bytes) -> int:
    return int.from_bytes(data, "little", signed=True)
