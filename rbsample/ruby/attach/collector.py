"""Finds the collector's state: from the machine code that reads it, or from 4.1 by the heap layout."""

import re
import struct

from rbsample.ruby.gc import COUNTERS, MAX_COUNT, GcBits, GcProbe
from rbsample.target.elf.binary import Binary
from rbsample.target.memory import WORD, BadMemory, Memory
from rubystructs.heap import with_heap
from rubystructs.layout import Layout

_CODE_BYTES = 64
_X86_FLAGS = re.compile(
    rb"\x48\x8b[\x80-\xbf](.{4})(?:\x0f[\xb6\xb7]|\x8b)[\x40-\x7f](.)[\xc0\xc1][\xe8-\xef]\x05", re.S
)
_X86_COUNT = re.compile(rb"\x48\x8b[\x80-\xbf](.{4})(?:\x48\x83\xc4.|[\x58-\x5f\xc9])*\xf3?\xc3", re.S)
_ARM_RETURN = 0xD65F03C0


def find_gc_probe(
    binary: Binary | None, memory: Memory, vm: int, layout: Layout, heap: Layout | None, is_a_guess: bool
) -> GcProbe | None:
    try:
        if heap and layout.has("ractor.objspace"):
            return _by_layout(memory, vm, with_heap(layout, heap), is_a_guess)
        return _by_code(binary, memory, vm, heap) if binary and "ractor.objspace" not in layout.lost else None
    except BadMemory:
        return None


def gc_bits(heap: Layout) -> GcBits:
    return GcBits(*(_mask(heap, f"during_{name}") for name in ("gc", "compacting", "minor_gc")))


def _mask(heap: Layout, flag: str) -> int:
    """Within the word that begins with the mode. 0 if the flag is not there."""
    field = heap.fields.get(f"objspace.{flag}")
    if field is None or not 0 <= (distance := field.offset - heap.offset("objspace.mode")) < WORD:
        return 0
    return (1 << (field.bits or 1)) - 1 << 8 * distance + field.shift


def _by_layout(memory: Memory, vm: int, layout: Layout, is_a_guess: bool) -> GcProbe | None:
    """By the page of the VM's object: while a Ractor starts another, it points to that one's objspace."""
    counts = [f"objspace.{name}" for name in ("count", "minor_gc_count", "major_gc_count")]
    if not all(map(layout.has, (*counts, "objspace.mode", "page.objspace"))):
        return None

    def word(address: int, field: str) -> int:
        return memory.word(address + layout.offset(field))

    page = memory.word(word(vm, "vm.self") & -(1 << layout.constants["HEAP_PAGE_ALIGN_LOG"]))
    objspace, bits = word(page, "page.objspace"), gc_bits(layout)
    places = [objspace + layout.offset(field) for field in counts]
    runs, minor, major = (
        int.from_bytes(data or b"", "little") for data in memory.read_each([(at, WORD) for at in places])
    )
    is_sound = abs(runs - minor - major) <= 1 and bits.during and not layout.field("objspace.mode").shift
    if is_a_guess:  # the last flag is on unless the program has turned it off
        is_sound = (
            is_sound
            and objspace == word(word(vm, "vm.main_ractor"), "ractor.objspace")
            and (word(objspace, "objspace.mode") & 0xFFFFFFFF).bit_length()
            == _mask(layout, "measure_gc").bit_length()
        )
    flags = objspace + layout.offset("objspace.mode")
    return GcProbe(objspace, flags, places[1], places[0], bits, "the layout") if is_sound else None


def _by_code(binary: Binary, memory: Memory, vm: int, heap: Layout | None) -> GcProbe | None:
    """None if the functions were compiled to something other than a few loads."""
    decode = {"x86_64": _x86_offsets, "aarch64": _arm_offsets}.get(binary.machine)
    during, count = binary.symbol("rb_during_gc"), binary.symbol("rb_gc_count")
    if not (decode and during and count):
        return None
    offsets = decode(memory.read(during.address, _CODE_BYTES), memory.read(count.address, _CODE_BYTES))
    if offsets is None:
        return None
    objspace = memory.word(vm + offsets[0])
    flags, runs = objspace + offsets[1], objspace + offsets[2]
    if memory.word(runs) >= MAX_COUNT:
        return None
    bits = gc_bits(heap) if heap and heap.has("objspace.mode") else GcBits()
    bits = bits._replace(during=GcBits().during)  # as the code has shown
    return GcProbe(objspace, flags, runs - COUNTERS * WORD, runs, bits, "the code of rb_during_gc")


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
