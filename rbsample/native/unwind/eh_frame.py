"""Finds a function's unwind instructions in .eh_frame, through the sorted index in .eh_frame_hdr.

Only the entries that are asked for get decoded: pyelftools takes seconds over all of libruby's.
Both sections are read from the process's memory, so they are at hand when the file is not.
"""

from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from rbsample.native.unwind.cursor import BadUnwindTable, Cursor
from rbsample.native.unwind.rules import Cie, Rule, rule_at
from rbsample.target.memory import BadMemory, Memory

_MAX_ENTRY_SIZE = 64 << 10
_INDEX_ENCODING = 0x3B  # signed 4-byte offsets from the header, which is all that linkers write
_HEADER_SIZE = 20


class Fde(NamedTuple):
    """One function, or one part of a function that the compiler split."""

    start: int
    end: int
    cie: Cie
    instructions: bytes
    rows: list[tuple[range, Rule]]  # those that have been worked out

    def rule(self, address: int) -> Rule | None:
        offset = address - self.start
        for offsets, rule in self.rows:
            if offset in offsets:
                return rule
        try:
            self.rows.append(rule_at(offset, self.cie, self.instructions))
        except BadUnwindTable:
            return None
        return self.rows[-1][1]


class EhFrame:
    """What is damaged reads as absent."""

    def __init__(self, memory: Memory, header_address: int) -> None:
        self._memory = memory
        self._header = header_address
        self._fdes: dict[int, Fde | None] = {}
        self._cies: dict[int, Cie] = {}

    def find(self, address: int) -> Fde | None:
        starts, places = self._index
        number = bisect_right(starts, address - self._header) - 1
        if number < 0:
            return None
        if number not in self._fdes:
            try:
                self._fdes[number] = self._read_fde(self._header + places[number])
            except (BadMemory, BadUnwindTable):
                self._fdes[number] = None
        fde = self._fdes[number]
        return fde if fde and fde.start <= address < fde.end else None

    @cached_property
    def _index(self) -> tuple[Sequence[int], Sequence[int]]:
        try:
            cursor = Cursor(self._memory.read(self._header, _HEADER_SIZE))
            version, frames_encoding, count_encoding, index_encoding = cursor.take(4)
            if version != 1 or index_encoding != _INDEX_ENCODING:
                return (), ()
            cursor.number(frames_encoding)
            count = max(cursor.number(count_encoding), 0)
            table = self._memory.read(self._header + _HEADER_SIZE - len(cursor.rest()), 8 * count)
        except (BadMemory, BadUnwindTable):
            return (), ()
        pairs = memoryview(table).cast("i")
        return pairs[::2], pairs[1::2]

    def _read_fde(self, address: int) -> Fde:
        cursor = self._read_record(address)
        cie_address = address + 4 - cursor.integer(4)
        if cie_address not in self._cies:
            self._cies[cie_address] = _parse_cie(self._read_record(cie_address))
        cie = self._cies[cie_address]
        start = cursor.pointer(cie.pointer_encoding)
        size = cursor.number(cie.pointer_encoding)
        if cie.has_augmentation:
            cursor.block()
        return Fde(start, start + size, cie, cursor.rest(), [])

    def _read_record(self, address: int) -> Cursor:
        size = int.from_bytes(self._memory.read(address, 4), "little")
        if size > _MAX_ENTRY_SIZE:
            raise BadUnwindTable(f"an entry of {size} bytes")
        return Cursor(self._memory.read(address + 4, size), address + 4)


def _parse_cie(cursor: Cursor) -> Cie:
    if cursor.integer(4) != 0 or cursor.byte() not in (1, 3):
        raise BadUnwindTable("not a CIE")
    augmentation = cursor.string().decode("latin-1")
    code_factor, data_factor, link = cursor.uleb(), cursor.sleb(), cursor.uleb()
    if augmentation and not augmentation.startswith("z"):
        raise BadUnwindTable(f"augmentation {augmentation!r}")
    pointer_encoding = 0
    data = cursor.block() if augmentation else cursor
    for letter in augmentation[1:]:
        if letter == "R":
            pointer_encoding = data.byte()
        elif letter == "P":
            data.number(data.byte())
        elif letter == "L":
            data.byte()
    return Cie(
        code_factor,
        data_factor,
        link,
        pointer_encoding,
        bool(augmentation),
        "S" in augmentation,
        cursor.rest(),
    )
