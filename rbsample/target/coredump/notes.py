"""The segments and notes of an ELF core file."""

import os
from functools import partial
from itertools import islice
from typing import Any, BinaryIO, NamedTuple

from construct import (
    Array,
    Bytes,
    Check,
    ConstructError,
    GreedyBytes,
    GreedyRange,
    Int16ul,
    Int32ul,
    Int64ul,
    NullTerminated,
    Padding,
    Seek,
    Struct,
    this,
)

from rbsample.target.elf import records as elf
from rbsample.target.elf.file import MAX_TABLE_SIZE, ElfFile
from rbsample.target.elf.records import ElfError
from rbsample.target.proc.maps import Mapping, split_deleted

MAX_SEGMENTS = 1 << 18

_NT_PRSTATUS, _NT_PRPSINFO, _NT_AUXV, _NT_FILE = 1, 3, 6, 0x46494C45
_AT_PHDR = 3  # in the auxiliary vector: where the main program's segment table is
_MANY_SEGMENTS = 0xFFFF  # the true count is in the first section header
_MAX_NOTES = 1 << 18
_MAX_AUXV_SIZE = 4096
_COMPRESSORS = {
    b"\x1f\x8b": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x04\x22\x4d\x18": "lz4",
    b"\xfd7zXZ": "xz",
}


def _note_structs(word: Any) -> dict[int, Any]:
    """By the type of note, as linux/elfcore.h and fs/binfmt_elf.c write them."""
    return {
        _NT_PRSTATUS: Struct(
            "signal_info" / Array(3, Int32ul),
            "signal" / Int16ul,
            Padding(2),
            "pending_signals" / word,
            "blocked_signals" / word,
            "tid" / Int32ul,
        ),
        # It begins differently on each machine, but always ends like this.
        _NT_PRPSINFO: Struct(
            Seek(-112, os.SEEK_END),
            "pid" / Int32ul,
            "parent_group_and_session" / Array(3, Int32ul),
            "name" / Bytes(16),
            "arguments" / NullTerminated(GreedyBytes, require=False),
        ),
        _NT_AUXV: GreedyRange(Struct("tag" / word, "value" / word)),
        _NT_FILE: Struct(
            "count" / word,
            Check(this.count <= MAX_SEGMENTS),
            "page_size" / word,
            "ranges" / Array(this.count, Struct("start" / word, "end" / word, "page" / word)),
            "paths" / GreedyBytes,
        ),
    }


_NOTE_STRUCTS = {4: _note_structs(Int32ul), 8: _note_structs(Int64ul)}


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
    first = {note.type: note.data for note in reversed(notes)}
    parse = partial(_parse_note, core.header.word_size)
    process = parse(_NT_PRPSINFO, first.get(_NT_PRPSINFO, b""))
    threads = (parse(note.type, note.data) for note in notes if note.type == _NT_PRSTATUS)
    vector = parse(_NT_AUXV, first.get(_NT_AUXV, b"")[:_MAX_AUXV_SIZE])
    return CoreContents(
        core.header,
        loads,
        _mappings(loads, _file_mappings(parse(_NT_FILE, first.get(_NT_FILE, b"")))),
        process.pid if process else 0,
        frozenset(thread.tid for thread in threads if thread),
        os.fsdecode(process.arguments).split() if process else [],
        next((entry.value for entry in vector if entry.tag == _AT_PHDR), 0),
    )


def _parse_note(word_size: int, kind: int, data: bytes) -> Any:
    """None for a note that is damaged or missing."""
    try:
        return _NOTE_STRUCTS[word_size][kind].parse(data)
    except ConstructError:
        return None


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


def _file_mappings(table: Any) -> dict[int, Mapping]:
    """By their start."""
    if table is None:
        return {}
    paths = (split_deleted(os.fsdecode(path[:4096])) for path in table.paths.split(b"\0", table.count))
    return {
        each.start: Mapping(each.start, each.end, "r--p", each.page * table.page_size, 0, 0, *path)
        for each, path in zip(table.ranges, paths, strict=False)
        if each.start < each.end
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
