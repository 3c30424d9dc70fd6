"""From a place in an iseq's code to its source line."""

import struct
from array import array
from bisect import bisect_right

from rbsample.target.memory import BadMemory, Memory, pack_spans
from rubystructs.layout import Layout

_MAX_ENTRIES = 1 << 20

# The succinct index of iseq.c: a rank of 7 bits for each of the first positions, nine to a word,
# then blocks of 512 positions, each with the rank so far, a word of partial ranks, and a bit a position.
_IMMEDIATE_POSITIONS = 54
_IMMEDIATE_BYTES = _IMMEDIATE_POSITIONS // 9 * 8
_BLOCK_POSITIONS = 512
_BLOCK = struct.Struct("<I4xQ64s")


class LineTable:
    __slots__ = ("_index", "_lines", "_positions")

    def __init__(self, memory: Memory, layout: Layout, entries: int, count: int, index: int, code_words: int):
        if count > _MAX_ENTRIES:
            raise BadMemory(f"a line table of {count} entries")
        stride = layout.sizes["line"] // 4
        size = count * stride * 4
        has_positions = layout.has("line.position")
        index_size = 0 if has_positions or count <= 1 else _index_size(code_words)
        data = memory.read_packed(pack_spans([(entries, size), (index, index_size)]), size + index_size)
        numbers = array("i", data[:size])
        self._lines = numbers[layout.offset("line.line") // 4 :: stride]
        self._positions = numbers[layout.offset("line.position") // 4 :: stride] if has_positions else None
        self._index = data[size:]

    def line_at(self, position: int) -> int:
        if len(self._lines) <= 1:
            return self._lines[0] if self._lines else 0
        if self._positions is None:
            rank = _rank(self._index, position)
        else:
            rank = max(bisect_right(self._positions, position), 1)
        if not 0 < rank <= len(self._lines):
            raise BadMemory("a position with no line")
        return self._lines[rank - 1]


def _index_size(code_words: int) -> int:
    if code_words < _IMMEDIATE_POSITIONS:
        return -(-code_words // 9) * 8
    return _IMMEDIATE_BYTES + -(-(code_words - _IMMEDIATE_POSITIONS) // _BLOCK_POSITIONS) * _BLOCK.size


def _rank(index: bytes, position: int) -> int:
    """How many entries of the table start at or before `position`."""
    if position < _IMMEDIATE_POSITIONS:
        word, slot = divmod(position, 9)
        return int.from_bytes(index[8 * word : 8 * word + 8], "little") >> 7 * slot & 0x7F
    block, bit = divmod(position - _IMMEDIATE_POSITIONS, _BLOCK_POSITIONS)
    before, _, bits = _BLOCK.unpack_from(index, _IMMEDIATE_BYTES + block * _BLOCK.size)
    return int(before) + (int.from_bytes(bits, "little") & (2 << bit) - 1).bit_count()
