"""The names of IDs, from the VM's global symbol table (symbol.c)."""

from rbsample.ruby.objects.basic import Objects, is_pointer, read_fields
from rbsample.target.memory import WORD, BadMemory

_ENTRY_WORDS = 2  # the String, then the Symbol
_STATIC_SYMBOL_TAG = 0x0C
_MAX_NAMES = 100_000
UNNAMED = "(unreadable name)"


class Ids:
    def __init__(self, objects: Objects, variable: int) -> None:
        """`variable` points to the table's list of pages, which compaction may move. 0 if it is unknown."""
        self.variable = variable
        self._objects = objects
        self._names: dict[int, str] = {}  # a serial number is never given out twice

    def name(self, identifier: int) -> str:
        constants = self._objects.constants
        is_operator = identifier <= constants["tLAST_OP_ID"]
        return self.name_of_serial(
            identifier if is_operator else identifier >> constants["RUBY_ID_SCOPE_SHIFT"]
        )

    def name_of_serial(self, serial: int) -> str:
        name = self._names.get(serial) if self.variable else UNNAMED
        if name is None:
            objects = self._objects
            page_number, index = divmod(serial, objects.constants["ID_ENTRY_UNIT"])
            name = objects.string(self._string_in(self._page(page_number), index))
            if len(self._names) < _MAX_NAMES:
                self._names[serial] = name
        return name

    def _page(self, number: int) -> int:
        """The list is an Array, and from 4.1 an object that wraps a struct id_entry_dir."""
        objects, pages = self._objects, self._objects.memory.word(self.variable)
        if not objects.layout.has("id_directory.pages"):
            return objects.array_item(pages, number)
        fields = objects.layout.unpacker("id_directory", "capacity pages")
        capacity, first = read_fields(objects.memory, fields, objects.typed_data(pages)[1])
        if number >= capacity:
            raise BadMemory("an ID past the end of the table")
        return objects.memory.word(first + number * WORD)

    def _string_in(self, page: int, index: int) -> int:
        """A page is an Array, and from 4.1 an object that wraps a darray of struct sym_id_entry."""
        objects, layout = self._objects, self._objects.layout
        if not layout.has("id_entry.name"):
            return objects.array_item(page, index * _ENTRY_WORDS)
        entries = objects.wrapped(page) + objects.constants["DARRAY_HEADER_SIZE"]
        return objects.memory.word(
            entries + index * layout.sizes["id_entry"] + layout.offset("id_entry.name")
        )

    def name_if_any(self, identifier: int) -> str:
        """The VM keeps some things under IDs that have no name."""
        try:
            return self.name(identifier) if self.variable else ""
        except BadMemory:
            return ""

    def symbol_name(self, value: int) -> str | None:
        """None if `value` is not a Symbol."""
        objects = self._objects
        if value & 0xFF == _STATIC_SYMBOL_TAG:
            return self.name(value >> 8)
        if is_pointer(value) and objects.is_a(value, "RUBY_T_SYMBOL"):
            return objects.string(objects.memory.word(value + objects.constants["RSYMBOL_FSTR_OFFSET"]))
        return None

    def is_valid(self) -> bool:
        """An operator's ID is its character, in every Ruby."""
        return all(self.name_if_any(ord(operator)) == operator for operator in "+-*")
