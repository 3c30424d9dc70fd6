"""A program or library that a target has loaded."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import BinaryIO, NamedTuple, Protocol

from rbsample.profile.text import escape_control_chars
from rbsample.target.elf import records as elf
from rbsample.target.elf.debug_files import open_debug_file
from rbsample.target.elf.file import SymbolTable, try_elf_file
from rbsample.target.elf.image import Image
from rbsample.target.files import FoundFile, TargetFiles
from rbsample.target.memory import Memory, Span
from rbsample.target.proc.maps import Mapping

MAX_BINARIES = 4096

_MAX_MAPPINGS = 256  # of one binary


class Symbol(NamedTuple):
    address: int  # in the target
    size: int
    source: str


class BinaryFiles(Protocol):
    """How a kind of target gets at the files behind its binaries."""

    def open_mapped(self, binary: "Binary") -> FoundFile | None:
        """The very file that is mapped."""

    def debug_roots(self) -> Sequence[TargetFiles]:
        """The file systems in which to look for debug files."""


class Binary:
    """Reads nothing until it is asked, and keeps no file open."""

    def __init__(
        self, image: Image, mappings: list[Mapping], is_executable: bool, files: BinaryFiles
    ) -> None:
        self.image = image
        self.mappings = mappings
        self.is_executable = is_executable
        self.bias = image.bias
        self.machine = image.header.machine
        self.word_size = image.header.word_size
        self._files = files

    @cached_property
    def path(self) -> str:
        """As the target knows it: untrusted text, and no way to open the file."""
        return self.mappings[0].path or self.image.soname or f"[image at {self.image.start:#x}]"

    @property
    def build_id(self) -> str:
        return self.image.build_id

    @property
    def identity(self) -> object:
        """Equal for two loads of one file, so it can key a cache."""
        head = self.mappings[0]
        return self.build_id, head.device, head.inode, head.path, tuple(self.image.segments)

    @cached_property
    def origin(self) -> str:
        if found := self._files.open_mapped(self):
            found.file.close()
            return escape_control_chars(found.origin)
        reason = "was deleted or replaced" if self.mappings[0].deleted else "is not at hand"
        return f"the mapped image, as the file {reason}"

    def data_spans(self) -> list[Span]:
        """Its writable data and bss, as far as they are mapped."""
        return self._mapped(elf.PF_W)

    def code_spans(self) -> list[Span]:
        return self._mapped(elf.PF_X)

    def exported(self, name: str) -> Symbol | None:
        """A symbol of .dynsym. This opens no file."""
        entry = self.image.exported(name)
        return entry and Symbol(self.bias + entry.value, entry.size, ".dynsym")

    def symbol(self, name: str) -> Symbol | None:
        if symbol := self.exported(name):
            return symbol
        if self._full_table is None:
            return None
        table, source = self._full_table
        entry = table.find(name)
        return entry and Symbol(self.bias + entry.value, entry.size, source)

    def symbol_table(self) -> SymbolTable | None:
        """The fullest there is: .symtab, its own or a debug file's, or else .dynsym."""
        return self._full_table[0] if self._full_table else self.image.exported_table()

    def open_elf(self) -> BinaryIO | None:
        """The very file that is mapped, never its successor on disk. The caller closes it."""
        found = self._files.open_mapped(self)
        return found and found.file

    def open_debug_elf(self) -> BinaryIO | None:
        """The file with its DWARF, or failing that a separate one with just symbols. The caller closes it."""
        if file := self.open_elf():
            own = try_elf_file(file)
            if own and own.has_dwarf:
                return file
            file.close()
        found = self._open_separate_debug_file()
        return found and found.file

    def _open_separate_debug_file(self) -> FoundFile | None:
        link = None
        if file := self.open_elf():
            with file:
                own = try_elf_file(file)
                link = own.debug_link() if own else None
        return open_debug_file(self.path, self.build_id, link, self._files.debug_roots())

    @cached_property
    def _full_table(self) -> tuple[SymbolTable, str] | None:
        if (file := self.open_elf()) and (table := _take_symbol_table(file)):
            return table, ".symtab"
        if (found := self._open_separate_debug_file()) and (table := _take_symbol_table(found.file)):
            return table, f"debug file {escape_control_chars(found.origin)}"
        return None

    def _mapped(self, flag: int) -> list[Span]:
        limit = self.mappings[-1].end
        spans = self.image.spans(flag)
        return [
            (start, min(size, limit - start)) for start, size in spans if self.image.start <= start < limit
        ]


def find_binaries(
    memory: Memory, mappings: list[Mapping], heads: list[Mapping], in_executable: int, files: BinaryFiles
) -> Iterator[Binary]:
    """The binaries that begin at any of `heads`. `in_executable` is an address in the main program."""
    starts = [mapping.start for mapping in mappings]
    magics = memory.read_each([(head.start, len(elf.MAGIC)) for head in heads])
    heads = [head for head, magic in zip(heads, magics, strict=True) if magic == elf.MAGIC]
    taken = 0
    for head in heads[:MAX_BINARIES]:
        image = Image.at(memory, head.start) if head.start >= taken else None
        if image is None:
            continue
        first = bisect_left(starts, image.start)
        own = mappings[first : min(bisect_left(starts, image.end), first + _MAX_MAPPINGS)]
        if _is_loaded(head, own):
            taken = image.end
            yield Binary(image, own, image.start <= in_executable < image.end, files)


def _is_loaded(head: Mapping, mappings: list[Mapping]) -> bool:
    """Tells a binary from an ELF file that was mapped to be read. Under an emulator no code is executable."""
    return any(
        mapping.path == head.path and ("x" in mapping.permissions or "w" in mapping.permissions)
        for mapping in mappings
    )


def _take_symbol_table(file: BinaryIO) -> SymbolTable | None:
    with file:
        parsed = try_elf_file(file)
        return parsed.symbol_table() if parsed else None
