"""The instance variables of plain objects, classes and modules, as variable.c and shape.h keep them."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

from rbsample.ruby.attach.data_scan import DataScan
from rbsample.ruby.objects.basic import SLOT_SIZE, Objects, is_pointer, read_fields, read_words
from rbsample.ruby.objects.ids import Ids
from rbsample.ruby.objects.tables import Tables
from rbsample.target.memory import WORD, BadMemory

Slots = dict[str, int]  # the index of each variable, by name

_MAX_VARIABLES = 4096
_MAX_ANCESTORS = 1000
_MAX_CACHED = 10_000
_EMBEDDED_BEFORE_SHAPES = 3


ABSENT = (1 << 64) - 1


class _Fields(NamedTuple):
    """Variables that lie side by side."""

    slots: Slots
    address: int
    length: int


_Storage = _Fields | dict[str, int]  # or else they are in a table, which has been read


class Variables:
    """Strings, Arrays and other builtin types keep their variables in a global table, which is not read."""

    def __init__(self, objects: Objects, ids: Ids, vm: int, scan: Callable[[], DataScan]) -> None:
        self._objects = objects
        self._memory = objects.memory
        self._layout = layout = objects.layout
        self._constants = objects.constants
        self._ids = ids
        self._vm = vm
        self._scan = scan
        self._tables = Tables(objects)
        self._object = layout.unpacker("object", "flags class length pointer").unpack
        self._has_shapes = layout.has("shape.name")
        self._slots_by_shape: dict[int, Slots | None] = {}  # a shape never changes and is never freed
        self._slots_by_entries: dict[bytes, Slots] = {}

    def of(self, value: int) -> dict[str, int]:
        """By name, in Ruby's order. Those that the VM hides have no @, such as a Struct's `__members__`."""
        storage = self._storage(value)
        if isinstance(storage, dict):
            return storage
        slots, address, length = storage
        words, unset = read_words(self._memory, address, length), self._constants["RUBY_Qundef"]
        return {name: words[at] for name, at in slots.items() if at < length and words[at] != unset}

    def place_of(self, value: int, name: str) -> tuple[int, int] | None:
        """Where all objects of this one's shape keep the variable. None if they need not agree.

        That is the offset of a pointer in the object and an offset from it, or else ABSENT and an offset in
        the object. Both are ABSENT if they have no such variable.
        """
        storage = self._storage(value)
        if isinstance(storage, dict):
            return None
        slots, fields, length = storage
        if slots.get(name, length) >= length:
            return (ABSENT, ABSENT) if self._has_shapes else None
        offset = slots[name] * WORD
        if fields - value == self._layout.offset("object.embedded"):
            return ABSENT, fields - value + offset
        words = enumerate(read_words(self._memory, value, SLOT_SIZE // WORD))
        found = ((at * WORD, fields - word + offset) for at, word in words if fields - word in (0, 2 * WORD))
        return next(found, None)

    def class_of(self, value: int) -> int:
        """As Object#class, which passes over singleton classes. 0 for one of the VM's hidden objects."""
        return next(self.lineage(self._memory.word(value + self._layout.offset("object.class"))), 0)

    def lineage(self, start: int) -> Iterator[int]:
        """A class and its superclasses, without singleton classes and included modules."""
        constants, layout = self._constants, self._layout
        for _ in range(_MAX_ANCESTORS):
            if not start:
                return
            flags = self._memory.word(start)
            kind = flags & constants["RUBY_T_MASK"]
            if kind not in (constants["RUBY_T_CLASS"], constants["RUBY_T_ICLASS"]):
                raise BadMemory(f"{start:#x} is not a class")
            if kind == constants["RUBY_T_CLASS"] and not flags & constants["RUBY_FL_SINGLETON"]:
                yield start
            if layout.has("class.super"):
                start = self._memory.word(start + layout.offset("class.super"))
            else:
                start = self.extension_word(start, "super")
        raise BadMemory("superclasses without end")

    def _storage(self, value: int) -> _Storage:
        constants, kind = self._constants, self._objects.type_of(value)
        if kind == constants["RUBY_T_OBJECT"]:
            return self._of_object(value)
        is_module = kind in (constants["RUBY_T_CLASS"], constants["RUBY_T_MODULE"])
        return self._of_module(value) if is_module else {}

    def _of_object(self, value: int) -> _Storage:
        """Also reads an imemo_fields, which is laid out as an object is."""
        constants = self._constants
        if self._layout.has("object.extended"):
            return self._of_extensible_object(value)
        flags, _, length, pointer = self._object(self._memory.read(value, SLOT_SIZE))
        if "ROBJECT_HEAP" in constants:
            is_embedded = not flags & constants["ROBJECT_HEAP"]
        else:
            is_embedded = bool(flags & constants["ROBJECT_EMBED"])
        fields = value + self._layout.offset("object.embedded") if is_embedded else pointer
        if self._has_shapes:
            return self._by_shape(flags, fields, pointer)
        length = _EMBEDDED_BEFORE_SHAPES if is_embedded else min(length, _MAX_VARIABLES)
        return _Fields(self.class_slots(self.class_of(value)), fields, length)

    def _of_extensible_object(self, value: int) -> _Storage:
        """From 4.1, variables that outgrow an object move to an imemo_fields, which may embed an st_table."""
        constants, layout = self._constants, self._layout
        flags = self._memory.word(value)
        storage = flags >> constants["SHAPE_FLAG_SHIFT"] & constants["SHAPE_ID_LAYOUT_MASK"]
        if storage == constants["SHAPE_ID_LAYOUT_EXTENDED"]:
            value = self._memory.word(value + layout.offset("object.extended"))
            flags = self._memory.word(value)
        fields = value + layout.offset("object.embedded")
        return self._by_shape(flags, fields, fields)

    def _of_module(self, module: int) -> _Storage:
        if self._layout.has("class_extension.variable_table"):
            return self._in_table(self.extension_word(module, "variable_table"))
        if self._layout.has("class_extension.fields"):
            fields = self.extension_word(module, "fields")
            return self._of_object(fields) if fields else {}
        fields = self.extension_word(module, "variables")
        return self._by_shape(self._memory.word(module), fields, fields)

    def _by_shape(self, flags: int, fields: int, table: int) -> _Storage:
        constants = self._constants
        shape = flags >> constants["SHAPE_FLAG_SHIFT"]
        if not shape & constants.get("SHAPE_ID_FL_COMPLEX", constants.get("SHAPE_ID_FL_TOO_COMPLEX", 0)):
            slots = self.shape_slots(shape & constants["SHAPE_ID_OFFSET_MASK"])
            if slots is not None:
                return _Fields(slots, fields, max(slots.values(), default=-1) + 1)
        if constants["COMPLEX_SHAPE_HAS_ID_TABLE"]:
            return {self._ids.name_of_serial(key): value for key, value in self._tables.id_pairs(table)}
        return self._in_table(table)

    def _in_table(self, table: int) -> dict[str, int]:
        pairs = self._tables.st_pairs(table)
        return {name: value for key, value in pairs if (name := self._ids.name_if_any(key))}

    def class_slots(self, owner: int) -> Slots:
        """Before 3.2 a class numbers the variables of all its instances, in the order of its table."""
        if not owner:
            return {}
        entries = self._tables.st_entries(self.extension_word(owner, "variable_index"))
        key = entries[1::3].tobytes()
        if key not in self._slots_by_entries:
            if len(self._slots_by_entries) >= _MAX_CACHED:
                self._slots_by_entries.clear()
            names = map(self._ids.name_if_any, entries[1::3])
            self._slots_by_entries[key] = {name: at for at, name in enumerate(names) if name}
        return self._slots_by_entries[key]

    def shape_slots(self, shape: int) -> Slots | None:
        """None for the shape of objects that keep their variables in a hash table."""
        if shape not in self._slots_by_shape:
            if len(self._slots_by_shape) >= _MAX_CACHED:
                self._slots_by_shape.clear()
            self._slots_by_shape[shape] = self._read_shape_slots(shape)
        return self._slots_by_shape[shape]

    def _read_shape_slots(self, shape: int) -> Slots | None:
        if not self.shapes:
            raise BadMemory("the table of shapes was not found")
        found: list[tuple[str, int]] = []
        for _ in range(_MAX_VARIABLES):
            if not shape:
                return dict(reversed(found))
            key, count, shape, kind = self._shape(self.shapes, shape)
            if kind == self._constants.get("SHAPE_OBJ_TOO_COMPLEX"):
                return None
            if kind == self._constants["SHAPE_IVAR"] and (name := self._ids.name_if_any(key)):
                if not 0 < count <= _MAX_VARIABLES:
                    break
                found.append((name, count - 1))
            if not count:
                shape = 0
        raise BadMemory("a shape with no root")

    def _shape(self, shapes: int, index: int) -> tuple[int, ...]:
        fields = self._layout.unpacker("shape", "name count parent type")
        return read_fields(self._memory, fields, shapes + index * self._layout.sizes["shape"])

    @cached_property
    def shapes(self) -> int:
        """From 3.3 a global variable points to the list of shapes, or to a struct that begins with it."""
        if self._layout.has("vm.shapes"):
            return self._memory.word(self._vm + self._layout.offset("vm.shapes"))
        parent = self._layout.field("shape.parent")
        for _, value, pointee in self._scan().pointers:
            if pointee[0] == pointee[1] and is_pointer(pointee[0]) and self._is_shape_list(pointee[0]):
                return pointee[0]
            has_no_parent = pointee.tobytes().startswith(b"\xff\xff", parent.offset)
            if has_no_parent and self._is_shape_list(value):
                return value
        return 0

    def _is_shape_list(self, address: int) -> bool:
        """It begins with the root, and Ruby's own first variables follow, each after its parent."""
        try:
            (name, count, parent, kind), *others = (self._shape(address, index) for index in range(16))
        except BadMemory:
            return False
        is_root = not (name or count or kind) and parent & 0xFFFF == 0xFFFF
        children = [each for each in enumerate(others, 1) if each[1][3] == self._constants["SHAPE_IVAR"]]
        return is_root and bool(children) and all(name and up < at for at, (name, _, up, _) in children)

    def extension_of(self, module: int) -> int:
        """The address of its rb_classext_t."""
        layout = self._layout
        if layout.has("class.extension"):
            return self._memory.word(module + layout.offset("class.extension"))
        return module + layout.sizes["class"]

    def extension_word(self, module: int, field: str) -> int:
        return self._memory.word(self.extension_of(module) + self._layout.offset(f"class_extension.{field}"))
