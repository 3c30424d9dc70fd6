"""Which Python codec reads a string of a Ruby encoding."""

import codecs
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

from rbsample.ruby.attach.data_scan import DataScan
from rbsample.target.memory import WORD, BadMemory, Memory, TargetGone

_UTF_8 = "utf-8"
_LAST_UTF_8_INDEX = 2  # binary, UTF-8 and US-ASCII; a binary path is UTF-8 more often than not
_ENTRY_SIZES = (3 * WORD, 4 * WORD)  # of struct rb_encoding_entry in encoding.c, which grew in 4.0
_MAX_NAME = 24
_PYTHON_NAMES = {"Windows-31J": "cp932", "eucJP-ms": "euc_jp", "CP51932": "euc_jp", "Windows-874": "cp874"}


class _Table(NamedTuple):
    first_name: int  # the address of that field of the first entry
    entry_size: int


class Encodings:
    """Past the first few, an encoding's index depends on the build, so its name is read from the target."""

    def __init__(self, memory: Memory, scan: Callable[[], DataScan]) -> None:
        self._memory = memory
        self._scan = scan

    def codec_of(self, index: int) -> str:
        try:
            if index <= _LAST_UTF_8_INDEX or self._table is None:
                return _UTF_8
            name = self._name(self._table, index)
            codec = codecs.lookup(_PYTHON_NAMES.get(name, name)).name
            b"a".decode(codec, "backslashreplace")  # refuses the codecs that are not for text
        except (LookupError, ValueError, TargetGone):  # a copy may be decoded after its process has gone
            return _UTF_8
        return codec

    @cached_property
    def _table(self) -> _Table | None:
        return next((table for table in self._candidates() if self._name(table, 2) == "US-ASCII"), None)

    def _candidates(self) -> Iterator[_Table]:
        """The table is a global variable in some Rubies, and is pointed to by one in others."""
        for pointer in self._scan().pointers:
            if pointer.pointee.tobytes().startswith(b"UTF-8\0"):
                yield from (_Table(pointer.variable - size, size) for size in _ENTRY_SIZES)
        for pointer in self._scan().pointers:
            table = _Table(pointer.value, _ENTRY_SIZES[0])
            if pointer.pointee[0] and self._name(table, 1) == "UTF-8":
                yield table

    def _name(self, table: _Table, index: int) -> str:
        try:
            name = self._memory.word(table.first_name + index * table.entry_size)
            data = self._memory.read(name, _MAX_NAME)
        except BadMemory:
            return ""
        return data.partition(b"\0")[0].decode("ascii", "backslashreplace")
