"""From a place in an iseq's code to its source line."""

import struct
from array import array
from bisect import bisect_right
from typing import NamedTuple

from rubystructs.layout import Layout

_INT = 4

# The succinct index of iseq.c: a rank of 7 bits for each of the first positions, nine to a word,
# then blocks of 512 positions, each with the rank so far, a word of partial ranks, and a bit a position.
_IMMEDIATE_POSITIONS = 54
_IMMEDIATE_BYTES = _IMMEDIATE_POSITIONS // 9 * 8
_BLOCK_POSITIONS = 512
_BLOCK = struct.Struct("<I4xQ64s")


class LineEntry(NamedTuple):
    """An iseq_insn_info_entry (iseq.h), counted in ints."""

    size: int
    line: int
    position: int | None  # where it has none, the succinct index has

    @classmethod
    def of(cls, layout: Layout) -> "LineEntry":
        if not layout.has("line.line"):  # then no entries are copied
            return cls(1, 0, None)
        position = layout.offset("line.position") // _INT if layout.has("line.position") else None
        return cls(layout.sizes["line"] // _INT, layout.offset("line.line") // _INT, position)


class LineTable:
    __slots__ = ("_index", "_lines", "_positions")

    def __init__(self, entry: LineEntry, data: bytes, count: int) -> None:
        """`data` has the entries, and then their index."""
        stride, line_at, position_at = entry
        size = count * stride * _INT
        numbers = array("i", data[:size])
        self._lines = numbers[line_at::stride]
        self._positions = None if position_at is None else numbers[position_at::stride]
        self._index = data[size:]

    def line_at(self, position: int) -> int:
        """0 if it has none."""
        if len(self._lines) <= 1:
            return self._lines[0] if self._lines else 0
        if self._positions is None:
            rank = _rank(self._index, position)
        else:
            rank = max(bisect_right(self._positions, position), 1)
        return self._lines[rank - 1] if 0 < rank <= len(self._lines) else 0


def index_size(code_words: int) -> int:
    if code_words < _IMMEDIATE_POSITIONS:
        return -(-code_words // 9) * 8
    return _IMMEDIATE_BYTES + -(-(code_words - _IMMEDIATE_POSITIONS) // _BLOCK_POSITIONS) * _BLOCK.size


def _rank(index: bytes, position: int) -> int:
    """How many entries of the table start at or before `position`."""
    if position < _IMMEDIATE_POSITIONS:
        word, slot = divmod(position, 9)
        return int.from_bytes(index[8 * word : 8 * word + 8], "little") >> 7 * slot & 0x7F
    block, bit = divmod(position - _IMMEDIATE_POSITIONS, _BLOCK_POSITIONS)
    start = _IMMEDIATE_BYTES + block * _BLOCK.size
    if start >= len(index):
        return 0
    before, _, bits = _BLOCK.unpack_from(index, start)
    return int(before) + (int.from_bytes(bits, "little") & (2 << bit) - 1).bit_count()
