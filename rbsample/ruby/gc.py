"""The collector's state, found from the machine code of the exported functions that read it."""

import re
import struct
from itertools import pairwise
from typing import NamedTuple

from rbsample.profile.frames import Frame, Kind
from rbsample.target.elf.binary import Binary
from rbsample.target.memory import WORD, BadMemory, Memory, Span

# The first byte of the flags in rb_objspace, in gc.c: two bits of mode, and these.
DURING_GC, DURING_COMPACTING = 1 << 5, 1 << 6
MODE_MASK = 3
MARKING, SWEEPING = 1, 2
GC_LEAVES = tuple(  # by mode
    Frame(f"(garbage collection{mode})", kind=Kind.GC)
    for mode in ("", ": marking", ": sweeping", ": compacting")
)

_COUNTERS = 10  # words before the count of all collections, among which are those of minor and major ones
_CODE_BYTES = 64
_MAX_COUNT = 1 << 40
_X86_FLAGS = re.compile(
    rb"\x48\x8b[\x80-\xbf](.{4})(?:\x0f[\xb6\xb7]|\x8b)[\x40-\x7f](.)[\xc0\xc1][\xe8-\xef]\x05", re.S
)
_X86_COUNT = re.compile(rb"\x48\x8b[\x80-\xbf](.{4})(?:\x48\x83\xc4.|[\x58-\x5f\xc9])*\xf3?\xc3", re.S)
_ARM_RETURN = 0xD65F03C0


class GcProbe(NamedTuple):
    flags: int  # addresses
    runs: int  # how many collections have begun

    @property
    def spans(self) -> list[Span]:
        return [(self.flags, WORD), (self.runs - _COUNTERS * WORD, (_COUNTERS + 1) * WORD)]


def gc_progress(state: bytes) -> int:
    """Grows whenever an object that was alive at the last value may since have been freed or moved.

    A collection has three steps: marking; the rest of a pause in which objects may yet move; and what
    follows, when only objects that were already dead are swept.
    """
    if not state:
        return 0
    mode = state[0] & MODE_MASK
    is_only_sweeping = mode == SWEEPING and not state[0] & DURING_COMPACTING
    step = 0 if mode == MARKING else 1 if state[0] & DURING_GC and not is_only_sweeping else 2
    return 3 * (int.from_bytes(state[-WORD:], "little") % _MAX_COUNT) + step


def is_settled(progress: int) -> bool:
    return progress % 3 == 2


def is_compacting(state: bytes) -> bool:
    return gc_progress(state) % 3 == 1 and bool(state[0] & DURING_COMPACTING)


def may_have_reused(before: bytes, after: bytes) -> bool:
    """Whether another object can by now be where one was that lay on a stack in the state `before`."""
    progress = gc_progress(before)
    is_marking_bit_by_bit = progress % 3 == 0 and not (before and before[0] & DURING_GC)
    return gc_progress(after) >= progress // 3 * 3 + (2 if is_marking_bit_by_bit else 5)


def major_collections(state: bytes) -> int | None:
    """Their count follows that of minor ones, and the two are told by adding up to the count of all."""
    *counters, runs = memoryview(state[WORD:] or bytes(WORD)).cast("Q")
    found = [major for minor, major in pairwise(counters) if minor and major and minor + major == runs]
    return found[0] if len(found) == 1 else None


def is_major_marking(state: bytes, minor_flag: int) -> bool:
    """Only a major collection lets the program run while it marks. `minor_flag` is 0 if it is not known."""
    flags = int.from_bytes(state[:WORD], "little")
    return flags & MODE_MASK == MARKING and (not flags & DURING_GC or bool(minor_flag & ~flags))


def swept_majors(state: bytes, minor_flag: int) -> int | None:
    """The major collections that may have freed something, as one that still marks has not."""
    majors = major_collections(state)
    return None if majors is None else majors - is_major_marking(state, minor_flag)


def find_gc_probe(binary: Binary, memory: Memory, vm: int) -> GcProbe | None:
    """None if the functions were compiled to something other than a few loads."""
    decode = {"x86_64": _x86_offsets, "aarch64": _arm_offsets}.get(binary.machine)
    during, count = binary.symbol("rb_during_gc"), binary.symbol("rb_gc_count")
    if not (decode and during and count):
        return None
    try:
        offsets = decode(memory.read(during.address, _CODE_BYTES), memory.read(count.address, _CODE_BYTES))
        if offsets is None:
            return None
        objspace = memory.word(vm + offsets[0])
        probe = GcProbe(objspace + offsets[1], objspace + offsets[2])
        return probe if memory.word(probe.runs) < _MAX_COUNT else None
    except BadMemory:
        return None


def _x86_offsets(during_gc: bytes, gc_count: bytes) -> tuple[int, int, int] | None:
    """Of the objspace in the VM, and of the flags and the count in the objspace."""
    flags, count = _X86_FLAGS.search(during_gc), _X86_COUNT.search(gc_count)
    if not (flags and count):
        return None
    return int.from_bytes(flags[1], "little"), flags[2][0], int.from_bytes(count[1], "little")


def _arm_offsets(during_gc: bytes, gc_count: bytes) -> tuple[int, int, int] | None:
    flags, count = _arm_loads(during_gc), _arm_loads(gc_count)
    return (flags[-2], flags[-1], count[-1]) if len(flags) > 2 and count else None


def _arm_loads(code: bytes) -> list[int]:
    """The offsets of the loads before the first return, or none if there is no return."""
    offsets: list[int] = []
    for (instruction,) in struct.iter_unpack("<I", code):
        if instruction == _ARM_RETURN:
            return offsets
        if instruction & 0x3FC00000 == 0x39400000:  # LDR, LDRH or LDRB with an unsigned offset
            offsets.append((instruction >> 10 & 0xFFF) << (instruction >> 30))
    return []
