"""The segments and notes of an ELF core file."""

import os
import struct
from itertools import islice
from typing import BinaryIO, NamedTuple

from rbsample.target.elf import records as elf
from rbsample.target.elf.file import MAX_TABLE_SIZE, ElfFile
from rbsample.target.elf.records import ElfError
from rbsample.target.maps import Mapping, split_deleted

MAX_SEGMENTS = 1 << 18

_NT_PRSTATUS, _NT_PRPSINFO, _NT_AUXV, _NT_FILE = 1, 3, 6, 0x46494C45
_AT_PHDR = 3  # in the auxiliary vector: where the main program's segment table is
_MANY_SEGMENTS = 0xFFFF  # the true count is in the first section header
_MAX_NOTES = 1 << 18
_COMPRESSORS = {
    b"\x1f\x8b": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x04\x22\x4d\x18": "lz4",
    b"\xfd7zXZ": "xz",
}


class TruncatedCore(ElfError):
    def __init__(self, size: int, needed: int) -> None:
        super().__init__(f"it has {size:,} bytes of at least {needed:,}")


class CoreContents(NamedTuple):
    header: elf.Header
    loads: list[elf.Segment]  # in order of address
    mappings: list[Mapping]
    pid: int
    thread_ids: frozenset[int]
    command_line: list[str]
    program_headers: int


def parse_core(file: BinaryIO) -> CoreContents:
    start = os.pread(file.fileno(), 8, 0)
    for magic, compressor in _COMPRESSORS.items():
        if start.startswith(magic):
            raise ElfError(f"it is compressed; unpack it with `{compressor} -d`")
    core = ElfFile(file)
    if core.header.type != elf.ET_CORE:
        raise ElfError("it is an ELF program, library or object")
    segments = _segments(core)
    loads = sorted((s for s in segments if s.type == elf.PT_LOAD and s.memory_size), key=lambda s: s.address)
    if not any(load.file_size for load in loads):
        raise ElfError("it holds no memory")
    notes = _notes(core, segments)
    word_size = core.header.word_size
    first = {note.type: note.data for note in reversed(notes)}
    # struct elf_prpsinfo begins differently on each machine, but ends in pid, 3 more ids, name[16], args[80].
    process = first.get(_NT_PRPSINFO, b"")
    tid_at = 16 + 2 * word_size
    return CoreContents(
        core.header,
        loads,
        _mappings(loads, _file_table(first.get(_NT_FILE, b""), word_size)),
        _integer(process[-112:-108]),
        frozenset(_integer(note.data[tid_at : tid_at + 4]) for note in notes if note.type == _NT_PRSTATUS),
        os.fsdecode(elf.c_string(process[-80:])).split(),
        elf.parse_tagged_words(first.get(_NT_AUXV, b"")[:4096], word_size).get(_AT_PHDR, 0),
    )


def _segments(core: ElfFile) -> list[elf.Segment]:
    header = core.header
    if header.segment_count == _MANY_SEGMENTS:
        if not core.sections:
            raise TruncatedCore(core.size, header.sections_offset + 1)
        header = header._replace(segment_count=core.sections[0].info)
    if header.segment_count > MAX_SEGMENTS:
        raise ElfError(f"it has {header.segment_count:,} segments, and the limit is {MAX_SEGMENTS:,}")
    table = core.read(header.segments_offset, header.segments_size)
    if table is None:
        raise TruncatedCore(core.size, header.segments_offset + header.segments_size)
    segments = elf.parse_segments(table, header.word_size)
    needed = max((segment.offset + segment.file_size for segment in segments if segment.file_size), default=0)
    if needed > core.size:
        raise TruncatedCore(core.size, needed)
    return segments


def _notes(core: ElfFile, segments: list[elf.Segment]) -> list[elf.Note]:
    holders = [segment for segment in segments if segment.type == elf.PT_NOTE]
    if sum(holder.file_size for holder in holders) > MAX_TABLE_SIZE:
        raise ElfError(f"its notes exceed the limit of {MAX_TABLE_SIZE >> 20} MB")
    notes = (
        note
        for holder in holders
        for note in elf.parse_notes(core.read(holder.offset, holder.file_size) or b"")
    )
    return [note for note in islice(notes, _MAX_NOTES) if note.owner == b"CORE"]


def _file_table(data: bytes, word_size: int) -> dict[int, Mapping]:
    """The file mappings by their start. A damaged table counts as none."""
    count, page_size = _integer(data[:word_size]), _integer(data[word_size : 2 * word_size])
    names_at = (2 + 3 * count) * word_size
    if count > MAX_SEGMENTS or names_at > len(data):
        return {}
    rows = struct.iter_unpack("<QQQ" if word_size == 8 else "<III", data[2 * word_size : names_at])
    return {
        start: Mapping(start, end, "r--p", page * page_size, 0, 0, *split_deleted(os.fsdecode(name[:4096])))
        for (start, end, page), name in zip(rows, data[names_at:].split(b"\0", count), strict=False)
        if start < end
    }


def _mappings(loads: list[elf.Segment], files: dict[int, Mapping]) -> list[Mapping]:
    """gcore gives no segment to a file mapping that it leaves out, so that one's permissions are unknown."""
    mappings = dict(files)
    for load in loads:
        flags = zip("rwx", (elf.PF_R, elf.PF_W, elf.PF_X), strict=True)
        permissions = "".join(letter if load.flags & flag else "-" for letter, flag in flags) + "p"
        anonymous = Mapping(load.address, load.address + load.memory_size, "", 0, 0, 0, "", False)
        mappings[load.address] = files.get(load.address, anonymous)._replace(permissions=permissions)
    return sorted(mappings.values())


def _integer(data: bytes) -> int:
    return int.from_bytes(data, "little")
