"""Where each type of object keeps its contents and how large they are, for a batch of objects at a time.

The sizes mirror obj_memsize_of in gc.c. `ruby/objects/` reads the same structs one object at a time.
"""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rbsample.arrays import PIECE_WORDS, Mask, Words, pieces, ranges
from rbsample.ruby.attach.data_scan import DataScan
from rbsample.ruby.heap.classes import ClassTable
from rbsample.ruby.heap.objspace import Objspace
from rbsample.ruby.heap.pages import Batch, Slots
from rbsample.ruby.heap.tables import find_generic_variables
from rbsample.ruby.objects.values import Values
from rbsample.target.bulk import MAX_ADDRESS, BulkReader
from rbsample.target.memory import WORD, BadMemory

SLOT_ONLY_TYPES = ("CLASS", "MODULE", "ICLASS", "REGEXP", "MATCH", "FILE", "DATA", "IMEMO")
DELETED_HASH = -1
ST_ENTRY_WORDS = 3  # hash, key and value
ID_ITEM_WORDS = 2  # serial number and value

_ID_TABLE_WORDS = 3
_EMBEDDED_BEFORE_SHAPES = 3
_INT = (1 << 32) - 1
_BIGNUM_EMBEDDED, _DIGIT_SIZE = 1 << 14, 4
_MAX_POWER = 40
_BIN_WIDENS_AT = (8, 16, 32)  # powers of two, in the table of features of st.c
_FIRST_SHAPES = 32


class Spans(NamedTuple):
    """For each of some objects, the address and the number of its items."""

    addresses: Words
    counts: Words


class Items(NamedTuple):
    owners: Words  # indexes of the spans
    positions: Words  # within the span
    rows: Words  # the words of each item


def _st_size(power: int) -> int:
    """Of the entries and the bins of an st_table. A small one has no bins; a bin is as wide as an index."""
    bins = 0 if power <= 4 else 2 << power + bisect_right(_BIN_WIDENS_AT, power)
    return (ST_ENTRY_WORDS * WORD << power) + bins


_ST_SIZES = np.array([_st_size(power) if power <= _MAX_POWER else 0 for power in range(256)])


class Contents:
    def __init__(self, objspace: Objspace) -> None:
        self.vm = vm = objspace.vm
        self.objspace = objspace.address
        self.layout = objspace.layout
        self.constants = objspace.layout.constants
        self.reader = BulkReader(vm.memory)
        self.values = Values(vm)
        self.classes = ClassTable(self.layout, self.reader, self.values)
        self.has_shapes = self.layout.has("shape.name")
        self.implausible = 0  # objects whose length or size made no sense
        writable = (each for each in vm.target.mappings() if "w" in each.permissions)
        # No object is larger than the process, and objects don't overlap. The process may grow, though.
        self._most_bytes = 2 * sum(each.end - each.start for each in writable)
        self._words_left = self._most_bytes // WORD

    @cached_property
    def scan(self) -> DataScan:
        return DataScan(self.vm.target, self.vm.findings.data_spans)

    def of_type(self, batch: Batch, *names: str) -> Slots | None:
        kinds = batch.present & {self.constants[f"RUBY_T_{name}"] for name in names}
        return (
            batch.slots.where(np.logical_or.reduce([batch.types == each for each in kinds]))
            if kinds
            else None
        )

    def field(self, slots: Slots, name: str) -> Words:
        return self._narrowed(slots.word(self.layout.offset(name)), name)

    def field_at(self, structs: Words, name: str) -> Words:
        return self._narrowed(self.reader.word(structs + self.layout.offset(name) // WORD * WORD), name)

    def _narrowed(self, words: Words, name: str) -> Words:
        field = self.layout.fields[name]
        if field.size == WORD:
            return words
        return words >> field.offset % WORD * 8 + field.shift & (1 << (field.bits or 8 * field.size)) - 1

    def sizes(self, batch: Batch) -> Words:
        """Each object's slot and the memory that it owns, as ObjectSpace.memsize_of gives them."""
        sizes = batch.slots.sizes.copy()
        batch = self.may_own(batch)
        for name, measure in (
            ("STRING", self._string_sizes),
            ("ARRAY", self._array_sizes),
            ("HASH", self._hash_sizes),
            ("OBJECT", self._object_sizes),
            ("STRUCT", self._struct_sizes),
            ("BIGNUM", self._bignum_sizes),
            (None, self._generic_sizes),
        ):
            if slots := self.of_type(batch, name) if name else self.with_generic_variables(batch):
                for owners, owned in measure(slots):
                    is_plausible = (owned >= 0) & (owned <= self._most_bytes)
                    self.implausible += len(owned) - int(np.count_nonzero(is_plausible))
                    sizes[owners.index] += owned * is_plausible
        return sizes

    def may_own(self, batch: Batch) -> Batch:
        """Without the Strings, Arrays and so on that have all their contents in their slots."""
        masks, embedded = self._embedded_flags
        chosen = batch.slots.flags & masks.take(batch.types) != embedded.take(batch.types)
        return Batch(batch.slots.where(chosen), batch.types[chosen], batch.present, batch.is_old[chosen])

    @cached_property
    def _embedded_flags(self) -> tuple[Words, Words]:
        """By type, a mask and what is under it in an object that owns only its slot, as most do."""
        constants = self.constants
        masks = np.full(constants["RUBY_T_MASK"] + 1, constants["RUBY_FL_EXIVAR"])
        embedded = np.zeros_like(masks)
        for name, flag, is_set in (
            ("STRING", "RSTRING_NOEMBED", False),
            ("ARRAY", "RARRAY_EMBED_FLAG", True),
            ("HASH", "RHASH_ST_TABLE_FLAG", False),
        ):
            masks[constants[f"RUBY_T_{name}"]] |= constants[flag]
            embedded[constants[f"RUBY_T_{name}"]] = constants[flag] * is_set
        for name in ("OBJECT", "STRUCT", "BIGNUM", *["HASH"] * (not constants["RHASH_TABLE_IS_EMBEDDED"])):
            embedded[constants[f"RUBY_T_{name}"]] = -1  # no one flag tells
        return masks, embedded

    def _string_sizes(self, strings: Slots) -> Iterator[tuple[Slots, Words]]:
        constants = self.constants
        on_heap = constants["RSTRING_NOEMBED"]
        mask = on_heap | constants["RUBY_ELTS_SHARED"] | constants["STR_NOFREE"]
        if owners := strings.where(strings.flags & mask == on_heap):
            yield owners, self.field(owners, "string.capacity") + 1

    def _array_sizes(self, arrays: Slots) -> Iterator[tuple[Slots, Words]]:
        constants = self.constants
        if owners := arrays.where(
            ~arrays.has(constants["RARRAY_EMBED_FLAG"] | constants["RUBY_ELTS_SHARED"])
        ):
            is_root = owners.has(constants["RARRAY_SHARED_ROOT_FLAG"])  # its capacity is a reference count
            length, capacity = self.field(owners, "array.length"), self.field(owners, "array.capacity")
            yield owners, np.where(is_root, length, capacity) * WORD

    def _hash_sizes(self, hashes: Slots) -> Iterator[tuple[Slots, Words]]:
        constants = self.constants
        offset, is_large = constants["RHASH_TABLE_OFFSET"], hashes.has(constants["RHASH_ST_TABLE_FLAG"])
        large = hashes.where(is_large)
        if constants["RHASH_TABLE_IS_EMBEDDED"]:
            yield large, _ST_SIZES[large.word(offset + self.layout.offset("table.entry_power")) & 0xFF]
        else:
            yield large, self._table_sizes(large.word(offset))
            small = hashes.where(~is_large)
            yield small, (small.word(offset) != 0) * constants["RHASH_AR_TABLE_SIZE"]

    def _table_sizes(self, tables: Words) -> Words:
        """-1 for one that has been freed since its owner was read, going by its three first bytes."""
        heads = self.reader.word(tables + self.layout.offset("table.entry_power"))
        power, bin_power, bin_width = (heads >> shift & 0xFF for shift in (0, 8, 16))
        is_sound = (bin_power == power + 1) & (bin_width == np.searchsorted(_BIN_WIDENS_AT, power, "right"))
        return np.where(is_sound, _ST_SIZES[power] + self.layout.sizes["table"], -1)

    def _object_sizes(self, objects: Slots) -> Iterator[tuple[Slots, Words]]:
        if self.layout.has("object.extended"):  # what outgrows the slot is in an imemo_fields
            return
        if not (objects := objects.where(~self.is_embedded(objects) | self.is_complex(objects))):
            return
        if not self.has_shapes:
            yield objects, self.field(objects, "object.length") * WORD
            return
        is_complex = self.is_complex(objects)
        shaped, others = objects.where(~is_complex), objects.where(is_complex)
        yield shaped, self.shape_field(shaped, "capacity") * WORD
        tables = self.field(others, "object.pointer")
        if self.constants["COMPLEX_SHAPE_HAS_ID_TABLE"]:
            yield others, (self.id_items(tables).counts * ID_ITEM_WORDS + _ID_TABLE_WORDS) * WORD
        else:
            yield others, self._table_sizes(tables)

    def _struct_sizes(self, structs: Slots) -> Iterator[tuple[Slots, Words]]:
        owners = structs.where(~structs.has(self.constants["RSTRUCT_EMBED_LEN_MASK"]))
        yield owners, self.field(owners, "struct.length") * WORD

    def _bignum_sizes(self, numbers: Slots) -> Iterator[tuple[Slots, Words]]:
        owners = numbers.where(~numbers.has(_BIGNUM_EMBEDDED))
        yield owners, owners.word(2 * WORD) * _DIGIT_SIZE

    def _generic_sizes(self, owners: Slots) -> Iterator[tuple[Slots, Words]]:
        if "imemo_fields" not in self.constants:  # which are objects, and count by themselves
            tables = self.generic_variables(owners)
            has_array = (tables != 0) & ~self.is_complex(owners)
            yield owners.where(has_array), ((self.reader.word(tables[has_array]) & _INT) + 1) * WORD

    def array_items(self, arrays: Slots) -> Spans:
        constants = self.constants
        is_embedded = arrays.has(constants["RARRAY_EMBED_FLAG"])
        inside = (arrays.flags & constants["RARRAY_EMBED_LEN_MASK"]) >> constants["RARRAY_EMBED_LEN_SHIFT"]
        outside = self.field(arrays, "array.length")
        return Spans(self._place(arrays, "array", is_embedded), np.where(is_embedded, inside, outside))

    def struct_items(self, structs: Slots) -> Spans:
        constants = self.constants
        inside = (structs.flags & constants["RSTRUCT_EMBED_LEN_MASK"]) >> constants["RSTRUCT_EMBED_LEN_SHIFT"]
        counts = np.where(inside > 0, inside, self.field(structs, "struct.length"))
        return Spans(self._place(structs, "struct", inside > 0), counts)

    def object_variables(self, objects: Slots) -> Spans:
        """Of objects whose shape is not too complex."""
        if self.layout.has("object.extended"):
            return Spans(
                objects.addresses + self.layout.offset("object.embedded"), self.shape_field(objects, "count")
            )
        is_embedded = self.is_embedded(objects)
        if self.has_shapes:
            counts = self.shape_field(objects, "count")
        else:
            counts = np.where(is_embedded, _EMBEDDED_BEFORE_SHAPES, self.field(objects, "object.length"))
        return Spans(self._place(objects, "object", is_embedded), counts)

    def small_hash_pairs(self, hashes: Slots) -> Spans:
        constants = self.constants
        counts = hashes.flags >> constants["RHASH_AR_TABLE_BOUND_SHIFT"] & 0xF
        if constants["RHASH_TABLE_IS_EMBEDDED"]:
            return Spans(hashes.addresses + constants["RHASH_TABLE_OFFSET"] + WORD, counts)
        return Spans(hashes.word(constants["RHASH_TABLE_OFFSET"]), counts)

    def large_hash_entries(self, hashes: Slots) -> Spans:
        offset = self.constants["RHASH_TABLE_OFFSET"]
        if not self.constants["RHASH_TABLE_IS_EMBEDDED"]:
            return self.st_entries(hashes.word(offset))
        entries, start, end = (
            self._narrowed(hashes.word(offset + self.layout.offset(name)), name)
            for name in ("table.entries", "table.start", "table.end")
        )
        return Spans(entries + start * (ST_ENTRY_WORDS * WORD), end - start)

    def st_entries(self, tables: Words, struct: str = "table", width: int = ST_ENTRY_WORDS) -> Spans:
        rows = self.reader.rows(tables, self.layout.sizes[struct] // WORD)
        entries, start, end = (
            self._narrowed(rows[:, self.layout.offset(name) // WORD], name)
            for name in (f"{struct}.entries", f"{struct}.start", f"{struct}.end")
        )
        return Spans(entries + start * (width * WORD), end - start)

    def id_items(self, tables: Words) -> Spans:
        rows = self.reader.rows(tables, _ID_TABLE_WORDS)
        return Spans(rows[:, 2], rows[:, 0] & _INT)

    def id_entries(self, tables: Words) -> Iterator[tuple[Words, Words, Words]]:
        """The index of the table, the ID's serial number and the value of each entry."""
        spans, is_split = self.id_items(tables), self.constants["ID_TABLE_IS_SPLIT"]
        for owners, positions, rows in self.items(spans, 1 if is_split else ID_ITEM_WORDS):
            kept = rows[:, 0] != 0 if is_split else rows[:, 0] & _INT != 0
            owners, positions, keys = owners[kept], positions[kept], rows[kept, 0]
            if is_split:  # two keys to a word, after the values
                words = spans.addresses[owners] + (spans.counts[owners] + positions // 2) * WORD
                keys = self.reader.word(words) >> positions % 2 * 32
            yield owners, keys & _INT, rows[kept, -1]

    def _place(self, slots: Slots, struct: str, is_embedded: Mask) -> Words:
        inside = slots.addresses + self.layout.offset(f"{struct}.embedded")
        return np.where(is_embedded, inside, self.field(slots, f"{struct}.pointer"))

    def is_embedded(self, objects: Slots) -> Mask:
        if storage := self.constants.get("SHAPE_ID_LAYOUT_MASK"):
            return ~objects.has(storage << self.constants["SHAPE_FLAG_SHIFT"])
        if "ROBJECT_HEAP" in self.constants:
            return ~objects.has(self.constants["ROBJECT_HEAP"])
        return objects.has(self.constants["ROBJECT_EMBED"])

    def is_typed(self, wrappers: Slots) -> Mask:
        """In 4.0 a flag tells. From 4.1 every object that wraps C data has an rb_data_type_t."""
        flag = self.constants.get("RUBY_TYPED_FL_IS_TYPED_DATA")
        return wrappers.has(flag) if flag else np.ones(len(wrappers), bool)

    def shape_ids(self, slots: Slots) -> Words:
        return slots.flags >> self.constants["SHAPE_FLAG_SHIFT"] & self.constants["SHAPE_ID_OFFSET_MASK"]

    def shape_field(self, slots: Slots, name: str) -> Words:
        shapes, inverse = np.unique(self.shape_ids(slots), return_inverse=True)
        return self._of_shapes(shapes, name)[inverse] if len(shapes) else shapes

    def _of_shapes(self, shapes: Words, name: str) -> Words:
        if not 0 < (first := self.values.variables.shapes) < MAX_ADDRESS:
            raise BadMemory("the table of shapes was not found")
        return self.field_at(first + shapes * self.layout.sizes["shape"], f"shape.{name}")

    def is_complex(self, slots: Slots) -> Mask:
        """Whether each keeps its instance variables in a hash table."""
        constants = self.constants
        if not self.has_shapes:
            return np.zeros(len(slots), bool)
        if flag := constants.get("SHAPE_ID_FL_COMPLEX") or constants.get("SHAPE_ID_FL_TOO_COMPLEX"):
            return slots.has(flag << constants["SHAPE_FLAG_SHIFT"])
        return np.equal(self.shape_ids(slots), self._complex_shape)

    @cached_property
    def _complex_shape(self) -> int:
        """Before 4.0 all such objects have one shape, which is among the first that Ruby makes."""
        types = self._of_shapes(np.arange(_FIRST_SHAPES), "type")
        return int(next(iter(np.flatnonzero(types == self.constants["SHAPE_OBJ_TOO_COMPLEX"])), -1))

    def with_generic_variables(self, batch: Batch) -> Slots:
        """Those that may have instance variables in the global table."""
        constants = self.constants
        flag = (
            constants["RUBY_FL_EXIVAR"] or constants["SHAPE_ID_OFFSET_MASK"] << constants["SHAPE_FLAG_SHIFT"]
        )
        has_any = batch.slots.has(flag)
        for name in ("OBJECT", "CLASS", "MODULE", "IMEMO"):
            if constants[f"RUBY_T_{name}"] in batch.present:
                has_any &= batch.types != constants[f"RUBY_T_{name}"]
        return batch.slots.where(has_any)

    def generic_variables(self, owners: Slots) -> Words:
        """Each one's gen_ivtbl or, from 4.0, its imemo_fields. 0 if it had none when the table was read."""
        keys, values = self._generic_table
        at = np.searchsorted(keys, owners.addresses)
        return np.where(keys.take(at, mode="clip") == owners.addresses, values.take(at, mode="clip"), 0)

    @cached_property
    def generic_table_address(self) -> int:
        with suppress(BadMemory):
            return find_generic_variables(self.scan, self.values, self.layout)
        return 0

    @cached_property
    def _generic_table(self) -> tuple[Words, Words]:
        """Its keys in order, and their values."""
        parts = [np.zeros((1, 2), np.int64)]
        with suppress(BadMemory):
            table = np.array([self.generic_table_address])
            for _ in range(3):  # it moves when it grows
                del parts[1:]
                spans = self.st_entries(table)
                for _, _, rows in self.items(spans, ST_ENTRY_WORDS):
                    parts.append(rows[rows[:, 0] != DELETED_HASH, 1:])
                if self.st_entries(table).addresses == spans.addresses:
                    break
        pairs = np.concatenate(parts)
        order = np.argsort(pairs[:, 0])
        return pairs[order, 0], pairs[order, 1]

    def items(self, spans: Spans, width: int = 1, owners: Slots | None = None) -> Iterator[Items]:
        """The items of `width` words in each span. Those within the slots of `owners` come from the copy."""
        addresses, counts = spans
        is_plausible = (counts >= 0) & (counts <= self._words_left // width)
        is_plausible &= np.cumsum(counts * is_plausible) <= self._words_left // width
        self.implausible += len(counts) - int(np.count_nonzero(is_plausible))
        counts = counts * (is_plausible & (addresses != 0))
        self._words_left -= int(counts.sum()) * width

        def gather(words: Words, starts: Words, spans: Words, first: Words, counts: Words) -> Items:
            positions, chosen = ranges(first, counts), np.repeat(spans, counts)
            at = np.repeat(starts - first * width, counts) + positions * width
            return Items(chosen, positions, words.take(at[:, None] + np.arange(width), mode="clip"))

        if owners is not None:
            offsets = addresses - owners.addresses
            is_inside = (offsets > 0) & (offsets + counts * (width * WORD) <= owners.sizes)
            if len(inside := np.flatnonzero(is_inside & (counts > 0))):
                starts = owners.at[inside] + offsets[inside] // WORD
                yield gather(owners.copy.words, starts, inside, np.zeros_like(inside), counts[inside])
            counts = counts * ~is_inside
        for piece in pieces(counts, PIECE_WORDS // width):
            first_words = addresses[piece.spans] + piece.first * (width * WORD)
            yield gather(*self.reader.load(first_words, piece.counts * width), *piece)
