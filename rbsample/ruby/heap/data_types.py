"""Objects that wrap C data: where their structs are, and what their types say of those."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from rbsample.arrays import Words
from rbsample.ruby.heap.contents import Contents
from rbsample.ruby.heap.pages import Slots
from rbsample.ruby.objects.basic import read_words
from rbsample.target.memory import WORD, BadMemory

_TYPED_FLAGS = 3
_MOST_OFFSETS = 32
_REF_END = (1 << 64) - 1
_INT = (1 << 32) - 1
_WEAK_TYPES = ("weakmap", "weakkeymap", "VM/_id2ref_table", "VM/concurrent_set")


class DataType(NamedTuple):
    name: str  # "" for an untyped object
    has_references: bool
    frees: bool  # or else its struct is borrowed, as a node's is from its document
    offsets: list[int]  # of its references, if it declares them


class Wrappers(NamedTuple):
    """Objects of one type."""

    kind: DataType
    slots: Slots
    structs: Words


class DataTypes:
    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self._layout = contents.layout
        self._known: dict[int, DataType] = {}

    def of(self, slots: Slots) -> Iterator[Wrappers]:
        """Those that have a struct."""
        contents, constants = self._contents, self._contents.constants
        types = contents.field(slots, "data.type")
        if self._layout.has("data.typed_flag"):
            marks = contents.field(slots, "data.typed_flag")
            is_typed = (marks > 0) & (marks <= _TYPED_FLAGS)
        else:
            marks, is_typed = types, contents.is_typed(slots)
        is_embedded = is_typed & (marks & constants["TYPED_DATA_EMBEDDED"] != 0)
        inside = slots.addresses + self._layout.offset("data.pointer")
        structs = np.where(is_embedded, inside, contents.field(slots, "data.pointer"))

        keys = types & ~_TYPED_FLAGS
        if not is_typed.all():
            mark, free = (slots.word(self._layout.offset("untyped_data.mark") + at) != 0 for at in (0, WORD))
            keys = np.where(is_typed, keys, mark + 2 * free)
        for key in np.unique(keys[structs != 0]).tolist():
            chosen = (keys == key) & (structs != 0)
            kind = self._typed(key) if key & ~_TYPED_FLAGS else DataType("", bool(key & 1), bool(key & 2), [])
            yield Wrappers(kind, slots.where(chosen), structs[chosen])

    def _typed(self, address: int) -> DataType:
        if address not in self._known:
            memory, layout = self._contents.vm.memory, self._layout
            self._known[address] = DataType("", False, False, [])
            with suppress(BadMemory):
                text = memory.read(memory.word(address + layout.offset("data_type.name")), 32)
                name = text.partition(b"\0")[0].decode("ascii", "replace")
                mark, free = read_words(memory, address + layout.offset("data_type.mark"), 2)
                flags, offsets = memory.word(address + layout.offset("data_type.flags")), []
                if mark and flags & layout.constants.get("RUBY_TYPED_DECL_MARKING", 0):
                    listed = [*read_words(memory, mark, _MOST_OFFSETS), _REF_END]
                    offsets = [each & _INT for each in listed[: listed.index(_REF_END)]]
                self._known[address] = DataType(
                    name, bool(mark) and name not in _WEAK_TYPES, bool(free), offsets
                )
        return self._known[address]
