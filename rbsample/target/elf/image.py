"""An ELF object as the loader left it in memory, which is all there is when its file is gone."""

import os
import struct
from array import array
from functools import cached_property

from rbsample.target.elf import records as elf
from rbsample.target.elf.file import SymbolTable
from rbsample.target.elf.records import ElfError
from rbsample.target.memory import BadMemory, Memory, Span

_DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_STRSZ, _DT_SONAME, _DT_GNU_HASH = 4, 5, 6, 10, 14, 0x6FFFFEF5
_MAX_SEGMENTS = 128
_MAX_DYNAMIC_SIZE = 1 << 16
_MAX_BUCKETS = 1 << 20
_MAX_CHAIN = 1024
_MAX_NAME = 256


class Image:
    def __init__(self, memory: Memory, start: int, header: elf.Header, segments: list[elf.Segment]) -> None:
        self.header = header
        self.segments = segments
        self.loads = [segment for segment in segments if segment.type == elf.PT_LOAD]
        if header.type not in (elf.ET_EXEC, elf.ET_DYN) or not self.loads:
            raise ElfError("it is neither a program nor a library")
        self.start = start
        self.bias = start - (self.loads[0].address - self.loads[0].offset)
        self.end = self.bias + max(load.address + load.memory_size for load in self.loads)
        self._memory = memory

    @classmethod
    def at(cls, memory: Memory, start: int) -> "Image | None":
        """The image whose ELF header is mapped at `start`."""
        try:
            header = elf.parse_header(memory.read(start, elf.HEADER_SIZE))
            if header.segment_count > _MAX_SEGMENTS:
                return None
            table = memory.read(start + header.segments_offset, header.segments_size)
            return cls(memory, start, header, elf.parse_segments(table, header.word_size))
        except (BadMemory, ElfError):
            return None

    @cached_property
    def build_id(self) -> str:
        return elf.find_build_id(
            self.segments, lambda note: self._memory.try_read(self.bias + note.address, note.file_size)
        )

    @property
    def soname(self) -> str:
        if _DT_SONAME not in self._dynamic:
            return ""
        name = self._memory.try_read(self._table(_DT_STRTAB) + self._dynamic[_DT_SONAME], _MAX_NAME)
        return os.fsdecode(elf.c_string(name or b""))

    def spans(self, flag: int) -> list[Span]:
        """Where the segments that have `flag` are."""
        return [(self.bias + load.address, load.memory_size) for load in self.loads if load.flags & flag]

    def exported(self, name: str) -> elf.SymbolEntry | None:
        """Looks `name` up in .dynsym as the loader would, through the hash table."""
        try:
            if _DT_GNU_HASH in self._dynamic:
                return self._find_by_gnu_hash(name.encode())
            if _DT_HASH in self._dynamic:
                return self._find_by_sysv_hash(name.encode())
        except BadMemory:
            pass
        return None

    def exported_table(self) -> SymbolTable | None:
        """The whole of .dynsym."""
        word_size = self.header.word_size
        try:
            size = self._count_symbols() * elf.SYMBOLS[word_size].size
            entries = self._memory.read(self._table(_DT_SYMTAB), size)
            names = self._memory.read(self._table(_DT_STRTAB), self._dynamic.get(_DT_STRSZ, 0))
        except BadMemory:
            return None
        return SymbolTable(entries, names, word_size) if entries and names else None

    def _count_symbols(self) -> int:
        if _DT_HASH in self._dynamic:
            return self._element(self._table(_DT_HASH), 1)
        if _DT_GNU_HASH not in self._dynamic:
            return 0
        # The table ends with the chain that starts last.
        buckets, bucket_count, first = self._gnu_hash_table()
        last = max(array("I", self._memory.read(buckets, 4 * min(bucket_count, _MAX_BUCKETS))), default=0)
        for index in range(last, last + _MAX_CHAIN) if last >= first else ():
            if self._element(buckets, bucket_count + index - first) & 1:
                return index + 1
        return first

    def _gnu_hash_table(self) -> tuple[int, int, int]:
        """The address of its buckets, their number, and the index of the first symbol that it covers."""
        table = self._table(_DT_GNU_HASH)
        bucket_count, first, bloom_words = struct.unpack("<III", self._memory.read(table, 12))
        return table + 16 + bloom_words * self.header.word_size, bucket_count, first

    def _find_by_gnu_hash(self, name: bytes) -> elf.SymbolEntry | None:
        wanted = 5381
        for byte in name:
            wanted = (wanted * 33 + byte) & 0xFFFFFFFF
        buckets, bucket_count, first = self._gnu_hash_table()
        if not bucket_count:
            return None
        start = self._element(buckets, wanted % bucket_count)
        if start < max(first, 1):
            return None
        for index in range(start, start + _MAX_CHAIN):
            code = self._element(buckets, bucket_count + index - first)
            if code | 1 == wanted | 1 and (entry := self._entry_if_named(index, name)):
                return entry
            if code & 1:
                break
        return None

    def _find_by_sysv_hash(self, name: bytes) -> elf.SymbolEntry | None:
        wanted = 0
        for byte in name:
            wanted = (wanted << 4) + byte
            wanted = (wanted ^ (wanted >> 24 & 0xF0)) & 0x0FFFFFFF
        table = self._table(_DT_HASH)
        bucket_count = self._element(table, 0)
        index = self._element(table, 2 + wanted % bucket_count) if bucket_count else 0
        for _ in range(_MAX_CHAIN):
            if not index:
                break
            if entry := self._entry_if_named(index, name):
                return entry
            index = self._element(table, 2 + bucket_count + index)
        return None

    def _element(self, table: int, index: int) -> int:
        return int.from_bytes(self._memory.read(table + 4 * index, 4), "little")

    def _entry_if_named(self, index: int, name: bytes) -> elf.SymbolEntry | None:
        size = elf.SYMBOLS[self.header.word_size].size
        data = self._memory.read(self._table(_DT_SYMTAB) + index * size, size)
        entry = elf.parse_symbol(data, 0, self.header.word_size)
        found = self._memory.try_read(self._table(_DT_STRTAB) + entry.name_offset, len(name) + 1)
        return entry if entry.is_defined and found == name + b"\0" else None

    def _table(self, tag: int) -> int:
        # glibc relocates these entries in place. musl does not, nor has glibc yet at the very start.
        address = self._dynamic.get(tag, 0)
        return address if self.start <= address < self.end else address + self.bias

    @cached_property
    def _dynamic(self) -> dict[int, int]:
        for segment in self.segments:
            if segment.type == elf.PT_DYNAMIC:
                size = min(segment.file_size, _MAX_DYNAMIC_SIZE)
                data = self._memory.try_read(self.bias + segment.address, size)
                return elf.parse_dynamic(data or b"", self.header.word_size)
        return {}
