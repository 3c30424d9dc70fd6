"""The keys and values in the VM's hash tables: st.c, id_table.c, and the small tables of hash.c."""

import struct
from array import array

from rbsample.ruby.objects.basic import Objects, is_pointer, read_fields, read_words
from rbsample.target.memory import WORD, BadMemory

Pairs = list[tuple[int, int]]

_MAX_ENTRIES = 16_384  # slots, of which an ID table may use only a quarter
_DELETED_HASH = (1 << 64) - 1
_ENTRY_WORDS = 3  # hash, key and value, in st.c
_SET_ENTRY_WORDS = 2  # hash and key
_LINK_INDEX = 4  # of the list node in an entry of Ruby 2.3
_ID_TABLE = struct.Struct("<II8xQ")  # capacity, count and items, in id_table.c
_KEY_SIZE = 4
_ID_ITEM = struct.Struct("<I4xQ")


class Tables:
    """A method with a `limit` gives that many pairs at most. Without one it refuses a very large table."""

    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._memory = objects.memory
        self._layout = objects.layout
        self._header = objects.layout.unpacker("table", "entries start end count")

    def st_pairs(self, table: int, limit: int | None = None) -> Pairs:
        words = self.st_entries(table, limit)
        entries = zip(words[::3], words[1::3], words[2::3], strict=True)
        return [(key, value) for hashed, key, value in entries if hashed != _DELETED_HASH][:limit]

    def st_entries(self, table: int, limit: int | None = None) -> "array[int]":
        """The hash, key and value of each entry in turn, those that were deleted included."""
        if not table:
            return array("Q")
        entries, start, end, count = read_fields(self._memory, self._header, table)
        if self._layout.has("table.packed"):
            if not self._layout.field("table.packed").extract(count):  # they share a word
                return self._linked_entries(table + self._layout.offset("table.list"), limit)
            count = end
        return self._entries(entries, start, end, count, limit, _ENTRY_WORDS)

    def id_pairs(self, table: int) -> Pairs:
        """Keyed by the IDs' serial numbers."""
        if not table:
            return []
        capacity, count, items = _ID_TABLE.unpack(self._memory.read(table, _ID_TABLE.size))
        if self._objects.constants["ID_TABLE_IS_SPLIT"]:
            return self._split_id_pairs(items, _bounded(capacity), count)
        data = self._memory.read(items, _bounded(capacity) * _ID_ITEM.size)
        return [(serial, value) for serial, value in _ID_ITEM.iter_unpack(data) if serial]

    def _split_id_pairs(self, items: int, capacity: int, count: int) -> Pairs:
        data = self._memory.read(items, capacity * (WORD + _KEY_SIZE)) if capacity else b""
        values, serials = array("Q", data[: capacity * WORD]), array("I", data[capacity * WORD :])
        pairs = [(serial, value) for serial, value in zip(serials, values, strict=True) if serial]
        # DWARF can't tell this format. One entry may be on its way in or out.
        if abs(len(pairs) - count) > 1:
            raise BadMemory("an ID table whose keys are not where they should be")
        return pairs

    def set_items(self, table: int, limit: int) -> tuple[list[int], int]:
        """The first members of a set_table, which Set has had since 4.0, and how many it holds."""
        header = self._layout.unpacker("set", "entries start end count")
        entries, start, end, count = read_fields(self._memory, header, table)
        words = self._entries(entries, start, end, count, limit, _SET_ENTRY_WORDS)
        keys = [key for hashed, key in zip(words[::2], words[1::2], strict=True) if hashed != _DELETED_HASH]
        return keys[:limit], count

    def hash_pairs(self, value: int, limit: int | None = None) -> Pairs:
        """In the Hash's order. Empty for anything but a Hash."""
        table, small = self.hash_table(value)
        return self.st_pairs(table, limit) if table else small[:limit]

    def hash_size(self, value: int) -> int:
        table, small = self.hash_table(value)
        if not table:
            return len(small)
        return self._layout.field("table.count").extract(read_fields(self._memory, self._header, table)[-1])

    def hash_table(self, value: int) -> tuple[int, Pairs]:
        """The st_table of a Hash; or, if it is small enough to have none, 0 and its pairs."""
        constants = self._objects.constants
        flags, _, pointer = read_words(self._memory, value, 3) if is_pointer(value) else (0, 0, 0)
        if flags & constants["RUBY_T_MASK"] != constants["RUBY_T_HASH"]:
            return 0, []
        is_embedded = constants["RHASH_TABLE_IS_EMBEDDED"]
        table = value + constants["RHASH_TABLE_OFFSET"] if is_embedded else pointer
        if "RHASH_ST_TABLE_FLAG" not in constants or flags & constants["RHASH_ST_TABLE_FLAG"] or not table:
            return table, []
        count, step = (
            flags >> constants["RHASH_AR_TABLE_BOUND_SHIFT"] & 0xF,
            constants["AR_TABLE_ENTRY_WORDS"],
        )
        words = read_words(self._memory, table + WORD if is_embedded else table, step * count)
        pairs = zip(words[step - 2 :: step], words[step - 1 :: step], strict=True)
        return 0, [pair for pair in pairs if pair[0] != constants["RUBY_Qundef"]]

    def _entries(
        self, entries: int, start: int, end: int, count: int, limit: int | None, step: int
    ) -> "array[int]":
        slots = end - start
        if slots < count:
            raise BadMemory("a table with more entries than slots")
        if limit is None:
            _bounded(slots)
        else:  # every deleted entry may come first
            slots = min(slots, limit + min(slots - count, max(limit, _MAX_ENTRIES)))
        return read_words(self._memory, entries + start * step * WORD, slots * step)

    def _linked_entries(self, head: int, limit: int | None) -> "array[int]":
        words = array("Q")
        link = self._memory.word(head)
        while link != head and len(words) // _ENTRY_WORDS != limit:
            *entry, _, link = read_words(self._memory, link - _LINK_INDEX * WORD, _LINK_INDEX + 1)
            words.extend(entry)
            if limit is None:
                _bounded(len(words) // _ENTRY_WORDS)
        return words


def _bounded(count: int) -> int:
    if count > _MAX_ENTRIES:
        raise BadMemory(f"a table of {count} entries")
    return count
