"""The names of a binary's functions, by address."""

import re
from array import array
from bisect import bisect_left, bisect_right
from typing import NamedTuple

from rbsample.profile.text import escape_control_chars
from rbsample.target.elf import records as elf
from rbsample.target.elf.file import SymbolTable

_FUNCTION_TYPES = (2, 10)  # STT_FUNC, STT_GNU_IFUNC
_LOCAL = 0
_MAX_ALIASES = 32
# A symbol's version, and what compilers add to the pieces and copies that they make of a function.
_SUFFIXES = re.compile(r"(?:\.(?:cold|constprop|isra|llvm|localalias|lto_priv|part)(?:\.\d+)?)*(?:@.*)?\Z")


class Function(NamedTuple):
    name: str  # still mangled
    start: int  # as the file counts
    size: int  # 0 where assembly code did not say


def is_mangled(symbol: str) -> bool:
    return symbol.startswith(("_Z", "_R"))


class Symbols:
    def __init__(self, table: SymbolTable | None) -> None:
        layout = elf.SYMBOLS[8]
        entries = table.entries[: len(table.entries) // layout.size * layout.size] if table else b""
        self._names = table.names if table else b""
        self._found: dict[int, Function | None] = {}
        functions = sorted(
            (start, size, name, info >> 4)
            for name, info, section, start, size in layout.iter_unpack(entries)
            if info & 0xF in _FUNCTION_TYPES and section
        )
        self._starts, self._sizes, self._name_offsets, self._bindings = (
            array("Q", [function[column] for function in functions]) for column in range(4)
        )

    def find(self, address: int, known_start: int | None = None) -> Function | None:
        """The function that holds `address`. One without a size counts only if it is at `known_start`."""
        end = bisect_right(self._starts, address)
        if not end:
            return None
        start, size = self._starts[end - 1], self._sizes[end - 1]
        if address >= start + size and (size or start != known_start):
            return None
        if end not in self._found:
            aliases = range(bisect_left(self._starts, start), end)[-_MAX_ALIASES:]
            name = min(self._ranked_name(alias) for alias in aliases if self._sizes[alias] == size)[-1]
            self._found[end] = Function(name, start, size) if name else None
        return self._found[end]

    def _ranked_name(self, number: int) -> tuple[int, bool, int, str]:
        """Of aliases, the public one sorts first: `malloc` before `__libc_malloc`."""
        raw = elf.c_string(self._names, self._name_offsets[number]).decode(errors="surrogateescape")
        name = escape_control_chars(_SUFFIXES.sub("", raw, count=1))
        return len(name) - len(name.lstrip("_")), self._bindings[number] == _LOCAL, len(name), name
