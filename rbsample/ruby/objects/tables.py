"""The keys and values in the VM's hash tables."""

import struct

from rbsample.ruby.objects.basic import Objects, read_fields, read_words
from rbsample.target.memory import WORD, BadMemory

Pairs = list[tuple[int, int]]

_MAX_ENTRIES = 16_384  # slots, of which an ID table may use only a quarter
_DELETED_HASH = (1 << 64) - 1
_ENTRY_WORDS = 3  # hash, key and value, in st.c
_LINK_INDEX = 4  # of the list node in an entry of Ruby 2.3
_ID_TABLE = struct.Struct("<I12xQ")  # capacity and items, in id_table.c
_ID_ITEM = struct.Struct("<I4xQ")


class Tables:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._memory = objects.memory
        self._layout = objects.layout
        self._header = objects.layout.unpacker("table", "entries end packed")

    def st_pairs(self, table: int) -> Pairs:
        if not table:
            return []
        entries, end, packed = read_fields(self._memory, self._header, table)
        if self._layout.has("table.packed") and not self._layout.fields["table.packed"].extract(packed):
            return self._linked_pairs(table + self._layout.offset("table.list"))
        words = read_words(self._memory, entries, _bounded(end) * _ENTRY_WORDS)
        return [
            (words[at + 1], words[at + 2])
            for at in range(0, len(words), _ENTRY_WORDS)
            if words[at] != _DELETED_HASH
        ]

    def id_pairs(self, table: int) -> Pairs:
        """Keyed by the IDs' serial numbers."""
        if not table:
            return []
        capacity, items = _ID_TABLE.unpack(self._memory.read(table, _ID_TABLE.size))
        data = self._memory.read(items, _bounded(capacity) * _ID_ITEM.size)
        return [(serial, value) for serial, value in _ID_ITEM.iter_unpack(data) if serial]

    def hash_pairs(self, value: int) -> Pairs:
        constants = self._objects.constants
        if not self._objects.is_a(value, "RUBY_T_HASH"):
            return []
        flags = self._memory.word(value)
        is_embedded = constants["RHASH_TABLE_IS_EMBEDDED"]
        table = value + constants["RHASH_TABLE_OFFSET"]
        if not is_embedded:
            table = self._memory.word(table)
        if flags & constants["RHASH_ST_TABLE_FLAG"]:
            return self.st_pairs(table)
        count = flags >> constants["RHASH_AR_TABLE_BOUND_SHIFT"] & 0xF
        words = read_words(self._memory, table + WORD if is_embedded else table, 2 * count)
        return [
            pair for pair in zip(words[::2], words[1::2], strict=True) if pair[0] != constants["RUBY_Qundef"]
        ]

    def _linked_pairs(self, head: int) -> Pairs:
        pairs: Pairs = []
        link = self._memory.word(head)
        while link != head:
            _, key, value, _, link = read_words(self._memory, link - _LINK_INDEX * WORD, _LINK_INDEX + 1)
            pairs.append((key, value))
            _bounded(len(pairs))
        return pairs


def _bounded(count: int) -> int:
    if count > _MAX_ENTRIES:
        raise BadMemory(f"a table of {count} entries")
    return count
