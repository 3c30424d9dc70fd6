"""Finds a function's unwind instructions in .eh_frame, through the sorted index in .eh_frame_hdr.

Only the entries that are asked for get decoded: pyelftools takes seconds over all of libruby's.
Both sections are read from the process's memory, so they are at hand when the file is not.
"""

from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from rbsample.native.unwind.cursor import BadUnwindTable, Cursor
from rbsample.native.unwind.rules import Preamble, Rule, rule_at
from rbsample.target.memory import BadMemory, Memory

_MAX_ENTRY_SIZE = 64 << 10
_INDEX_ENCODING = 0x3B  # signed 4-byte offsets from the header, which is all that linkers write
_HEADER_SIZE = 20


class Entry(NamedTuple):
    """One function, or one part of a function that the compiler split."""

    start: int
    end: int
    preamble: Preamble
    instructions: bytes
    rows: list[tuple[range, Rule]]  # those that have been worked out

    def rule(self, address: int) -> Rule | None:
        offset = address - self.start
        for offsets, rule in self.rows:
            if offset in offsets:
                return rule
        try:
            self.rows.append(rule_at(offset, self.preamble, self.instructions))
        except BadUnwindTable:
            return None
        return self.rows[-1][1]


class EhFrame:
    """What is damaged reads as absent."""

    def __init__(self, memory: Memory, header_address: int) -> None:
        self._memory = memory
        self._header = header_address
        self._entries: dict[int, Entry | None] = {}
        self._preambles: dict[int, Preamble] = {}

    def find(self, address: int) -> Entry | None:
        starts, places = self._index
        number = bisect_right(starts, address - self._header) - 1
        if number < 0:
            return None
        if number not in self._entries:
            try:
                self._entries[number] = self._read_entry(self._header + places[number])
            except (BadMemory, BadUnwindTable):
                self._entries[number] = None
        entry = self._entries[number]
        return entry if entry and entry.start <= address < entry.end else None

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

    def _read_entry(self, address: int) -> Entry:
        cursor = self._read_record(address)
        preamble_address = address + 4 - cursor.integer(4)
        if preamble_address not in self._preambles:
            self._preambles[preamble_address] = _parse_preamble(self._read_record(preamble_address))
        preamble = self._preambles[preamble_address]
        start = cursor.pointer(preamble.pointer_encoding)
        size = cursor.number(preamble.pointer_encoding)
        if preamble.has_augmentation:
            cursor.block()
        return Entry(start, start + size, preamble, cursor.rest(), [])

    def _read_record(self, address: int) -> Cursor:
        size = int.from_bytes(self._memory.read(address, 4), "little")
        if size > _MAX_ENTRY_SIZE:
            raise BadUnwindTable(f"an entry of {size} bytes")
        return Cursor(self._memory.read(address + 4, size), address + 4)


def _parse_preamble(cursor: Cursor) -> Preamble:
    if cursor.integer(4) != 0 or cursor.byte() not in (1, 3):
        raise BadUnwindTable("not a CIE")
    augmentation = cursor.string().decode("latin-1")
    code_factor, data_factor, _return_column = cursor.uleb(), cursor.sleb(), cursor.uleb()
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
    return Preamble(
        code_factor, data_factor, pointer_encoding, bool(augmentation), "S" in augmentation, cursor.rest()
    )
