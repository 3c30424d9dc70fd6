"""An ELF file on disk: its segments, sections and symbol table."""

import os
import struct
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import BinaryIO, NamedTuple

from rbsample.target.elf import records as elf
from rbsample.target.elf.records import ElfError

MAX_FILE_SIZE = 8 << 30
MAX_TABLE_SIZE = 128 << 20

_SHT_SYMTAB, _SHT_NOBITS = 2, 8
_SECTIONS = {4: struct.Struct("<II8xIIII8x"), 8: struct.Struct("<II16xQQII16x")}
_MAX_MATCHES = 64


class Section(NamedTuple):
    name_offset: int
    type: int
    offset: int
    size: int
    link: int
    info: int


class SymbolTable:
    """Finds a name by searching the raw tables, which is far quicker than parsing them."""

    def __init__(self, entries: bytes, names: bytes, word_size: int) -> None:
        self.entries = entries
        self.names = names
        self._word_size = word_size

    def find(self, name: str) -> elf.SymbolEntry | None:
        size = elf.SYMBOLS[self._word_size].size
        # Linkers let a name share the tail of a longer one, so any occurrence may be the one in use.
        for name_offset in islice(_occurrences(self.names, name.encode() + b"\0"), _MAX_MATCHES):
            for at in islice(_occurrences(self.entries, struct.pack("<I", name_offset)), _MAX_MATCHES**2):
                if at % size == 0 and at + size <= len(self.entries):
                    entry = elf.parse_symbol(self.entries, at, self._word_size)
                    if entry.is_defined:
                        return entry
        return None


class ElfFile:
    """Borrows `file`. Only a bad header raises ElfError: a damaged table reads as absent."""

    def __init__(self, file: BinaryIO) -> None:
        self._descriptor = file.fileno()
        self.size = os.fstat(self._descriptor).st_size
        self.header = elf.parse_header(self.read(0, min(self.size, elf.HEADER_SIZE)) or b"")

    def read(self, offset: int, size: int) -> bytes | None:
        if offset + size > self.size or size > MAX_TABLE_SIZE:
            return None
        try:
            data = os.pread(self._descriptor, size, offset)
        except OSError:
            return None
        return data if len(data) == size else None

    @cached_property
    def segments(self) -> list[elf.Segment]:
        table = self.read(self.header.segments_offset, self.header.segments_size)
        return elf.parse_segments(table or b"", self.header.word_size)

    @cached_property
    def sections(self) -> list[Section]:
        layout = _SECTIONS[self.header.word_size]
        table = self.read(self.header.sections_offset, self.header.section_count * layout.size)
        return list(map(Section._make, layout.iter_unpack(table or b"")))

    @cached_property
    def build_id(self) -> str:
        # A separate debug file keeps the section, but its segments may point anywhere.
        if section := self.section(b".note.gnu.build-id"):
            return elf.build_id_in(self.read(section.offset, min(section.size, 4096)) or b"")
        return elf.find_build_id(self.segments, lambda segment: self.read(segment.offset, segment.file_size))

    @property
    def has_dwarf(self) -> bool:
        return bool(self.section(b".debug_info") or self.section(b".zdebug_info"))

    def section(self, name: bytes) -> Section | None:
        names, wanted = self._section_names, name + b"\0"
        for section in self.sections:
            if section.type != _SHT_NOBITS and names.startswith(wanted, section.name_offset):
                return section
        return None

    def debug_link(self) -> tuple[str, int] | None:
        """The name and CRC-32 of its separate debug file."""
        section = self.section(b".gnu_debuglink")
        data = section and self.read(section.offset, min(section.size, 4096))
        if not data:
            return None
        return os.fsdecode(elf.c_string(data)), int.from_bytes(data[-4:], "little")

    def symbol_table(self) -> SymbolTable | None:
        table = next((section for section in self.sections if section.type == _SHT_SYMTAB), None)
        if table is None:
            return None
        entries, names = self.read(table.offset, table.size), self._contents(table.link)
        return SymbolTable(entries, names, self.header.word_size) if entries and names else None

    @cached_property
    def _section_names(self) -> bytes:
        return self._contents(self.header.names_index)

    def _contents(self, index: int) -> bytes:
        if index >= len(self.sections):
            return b""
        return self.read(self.sections[index].offset, self.sections[index].size) or b""


def try_elf_file(file: BinaryIO) -> ElfFile | None:
    try:
        return ElfFile(file)
    except ElfError:
        return None


def _occurrences(data: bytes, part: bytes) -> Iterator[int]:
    at = data.find(part)
    while at >= 0:
        yield at
        at = data.find(part, at + 1)
