"""The records of the ELF format, for files and for mapped images alike.

They are unpacked by hand because every attach reads them, for each of up to hundreds of binaries. A segment
table takes construct 14 times as long, and importing it or pyelftools would add a fifth to a snapshot's time.
"""

import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

MAGIC = b"\x7fELF"
HEADER_SIZE = 64

ET_EXEC, ET_DYN, ET_CORE = 2, 3, 4
PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_NOTE = 1, 2, 3, 4
PF_X, PF_W, PF_R = 1, 2, 4

_NT_GNU_BUILD_ID = 3
_MAX_BUILD_ID_SIZE = 64
_MAX_NOTES_SIZE = 1 << 16
_MACHINES = {
    3: "i386",
    21: "ppc64le",
    40: "arm",
    62: "x86_64",
    183: "aarch64",
    243: "riscv",
    258: "loongarch",
}

# By word size.
_HEADERS = {4: struct.Struct("<16xHH8xII6xHHHHH"), 8: struct.Struct("<16xHH12xQQ6xHHHHH")}
_SEGMENTS = {4: struct.Struct("<III4xIIII"), 8: struct.Struct("<IIQQ8xQQQ")}
SYMBOLS = {4: struct.Struct("<IIIBxH"), 8: struct.Struct("<IBxHQQ")}
_NOTE = struct.Struct("<III")


class ElfError(Exception):
    """The bytes are not the ELF record that they should be."""


class Header(NamedTuple):
    word_size: int
    machine: str
    type: int
    segments_offset: int
    segment_count: int
    sections_offset: int
    section_count: int
    names_index: int

    @property
    def segments_size(self) -> int:
        return self.segment_count * _SEGMENTS[self.word_size].size


class Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    file_size: int
    memory_size: int
    alignment: int


class SymbolEntry(NamedTuple):
    name_offset: int
    is_defined: bool
    value: int
    size: int


class Note(NamedTuple):
    owner: bytes
    type: int
    data: bytes


def parse_header(data: bytes) -> Header:
    if not data.startswith(MAGIC):
        raise ElfError("it is not an ELF file")
    if len(data) < HEADER_SIZE:
        raise ElfError("it is truncated within its header")
    if data[4] not in (1, 2) or data[5] != 1:
        raise ElfError("it is not for a little-endian 32-bit or 64-bit machine")
    word_size = 4 * data[4]
    fields = _HEADERS[word_size].unpack_from(data)
    kind, machine, segments_at, sections_at, segment_size, segments, _, sections, names = fields
    if segments and segment_size != _SEGMENTS[word_size].size:
        raise ElfError("its header is damaged")
    name = _MACHINES.get(machine, f"ELF machine {machine}")
    return Header(word_size, name, kind, segments_at, segments, sections_at, sections, names)


def parse_segments(data: bytes, word_size: int) -> list[Segment]:
    rows = _SEGMENTS[word_size].iter_unpack(data)
    if word_size == 8:
        return list(map(Segment._make, rows))
    return [Segment._make((kind, flags, *places, alignment)) for kind, *places, flags, alignment in rows]


def parse_symbol(data: bytes, offset: int, word_size: int) -> SymbolEntry:
    fields = SYMBOLS[word_size].unpack_from(data, offset)
    if word_size == 8:
        name, info, section, value, size = fields
    else:
        name, value, size, info, section = fields
    is_thread_local = info & 0xF == 6  # its value is no address
    return SymbolEntry(name, section != 0 and not is_thread_local, value, size)


def parse_notes(data: bytes, alignment: int = 4) -> Iterator[Note]:
    at = 0
    while at + _NOTE.size <= len(data):
        owner_size, size, kind = _NOTE.unpack_from(data, at)
        owner = at + _NOTE.size
        start = align_up(owner + owner_size, alignment)
        if start + size > len(data):
            return
        yield Note(data[owner : owner + owner_size].rstrip(b"\0"), kind, data[start : start + size])
        at = align_up(start + size, alignment)


def find_build_id(segments: list[Segment], contents: Callable[[Segment], bytes | None]) -> str:
    """The build id in hex, or "". `contents` gives the bytes of a segment."""
    notes = [segment for segment in segments if segment.type == PT_NOTE]
    for segment in notes[:16]:
        if segment.file_size <= _MAX_NOTES_SIZE and (found := build_id_in(contents(segment) or b"")):
            return found
    return ""


def build_id_in(notes: bytes) -> str:
    for note in parse_notes(notes):
        if note.owner == b"GNU" and note.type == _NT_GNU_BUILD_ID and len(note.data) <= _MAX_BUILD_ID_SIZE:
            return note.data.hex()
    return ""


def parse_dynamic(data: bytes, word_size: int) -> dict[int, int]:
    """A dynamic section: pairs of a tag and a value."""
    entry = struct.Struct("<QQ" if word_size == 8 else "<II")
    return dict(entry.iter_unpack(data[: len(data) - len(data) % entry.size]))


def c_string(data: bytes, offset: int = 0, limit: int = 4096) -> bytes:
    return data[offset : offset + limit].partition(b"\0")[0]


def align_up(value: int, alignment: int) -> int:
    return value + -value % alignment
