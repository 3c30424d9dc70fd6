"""The references from a batch of objects, each with a label. It mirrors gc_mark_children in gc.c."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from rbsample.arrays import Mask, Words
from rbsample.profile.analysis.heap.graph import GUESSED_PART, PART, REMOTE_PART, Labels, Tier
from rbsample.ruby.heap.contents import DELETED_HASH, ST_ENTRY_WORDS, Contents, Spans
from rbsample.ruby.heap.data_types import DataType, DataTypes
from rbsample.ruby.heap.pages import Batch, Slots
from rbsample.ruby.heap.roots import Roots
from rbsample.target.memory import WORD, BadMemory

_LARGE = 256  # items, above which a buffer is checked for having moved while it was read
_TRIES = 5
_INT = (1 << 32) - 1
_ENV_DATA_WORDS = 2  # between the last local and ep, in vm_core.h
_BLOCK_WORDS, _CAPTURED_TYPES = 4, 2  # struct rb_block: self, ep, code and type
_SET_ENTRY_WORDS = 2
_CATCH_WORDS = 4
_FEWEST_C_WORDS, _MOST_C_WORDS = 8, 128
_QUEUE_TYPES = ("queue", "sized_queue", "Thread::Queue", "Thread::SizedQueue")
_HIDDEN = " (hidden variable)"


class Edges(NamedTuple):
    sources: Words  # indexes in the batch
    targets: Words  # words that may be addresses of objects
    labels: Words | int


class References:
    def __init__(self, contents: Contents, data_types: DataTypes, labels: Labels, roots: Roots) -> None:
        self._contents = contents
        self._layout = contents.layout
        self._constants = contents.constants
        self._reader = contents.reader
        self._values = contents.values
        self._labels = labels
        self._roots = roots
        self._names: dict[tuple[str, int], list[int]] = {}
        self._data_types = data_types
        self._c_data = labels.of(" (C data)", Tier.GUESSED)

    def of(self, batch: Batch, classes: Words) -> Iterator[Edges]:
        """`classes`: the number of each object's class."""
        contents = self._contents
        readers: dict[tuple[str, ...], Callable[[Slots], Iterator[Edges]]] = {
            ("OBJECT",): lambda slots: self._objects(slots, classes),
            ("STRUCT",): lambda slots: self._structs(slots, classes),
            ("ARRAY",): self._arrays,
            ("HASH",): self._hashes,
            ("STRING",): self._strings,
            ("CLASS", "MODULE"): self._modules,
            ("ICLASS",): self._included_modules,
            ("DATA",): self._data,
            ("IMEMO",): self._memos,
            ("FILE",): self._files,
            ("REGEXP", "MATCH", "RATIONAL", "COMPLEX", "SYMBOL"): self._parts,
        }
        for types, read in readers.items():
            if slots := contents.of_type(batch, *types):
                yield from read(slots)
        if owners := contents.with_generic_variables(batch):
            yield from self._generic_variables(owners, classes)
        yield from self._classes_of(batch.slots.where(batch.types != self._constants["RUBY_T_IMEMO"]))

    def _classes_of(self, slots: Slots) -> Iterator[Edges]:
        """A class that is a root needs no other path, which spares a reference for nearly every object."""
        others = slots.where(~np.isin(slots.word(WORD), self._roots.modules, kind="sort"))
        classes = others.word(WORD)
        is_singleton = self._reader.word(classes) & self._constants["RUBY_FL_SINGLETON"] != 0
        is_iclass = others.flags & self._constants["RUBY_T_MASK"] == self._constants["RUBY_T_ICLASS"]
        yield Edges(
            others.index, classes, np.where(is_singleton | is_iclass, PART, self._labels.of(" class"))
        )

    def _arrays(self, arrays: Slots) -> Iterator[Edges]:
        contents, constants = self._contents, self._constants
        mask = constants["RARRAY_EMBED_FLAG"] | constants["RUBY_ELTS_SHARED"]
        is_read = arrays.flags & mask != constants["RUBY_ELTS_SHARED"]
        shared = arrays.where(~is_read)
        roots = contents.field(shared, "array.capacity")
        yield Edges(shared.index, roots, PART)
        # A queue shares its items with a hidden Array that is replaced as it fills, and so may not be read.
        is_large = contents.field(shared, "array.length") > _LARGE
        sharers = contents.field_at(roots[is_large], "array.capacity")
        is_root = self._reader.word(roots[is_large]) & constants["RARRAY_SHARED_ROOT_FLAG"] != 0
        is_read[np.flatnonzero(~is_read)[is_large]] = is_root & (sharers <= 1)
        label = self._labels.of("[]")
        yield from self._steadily(
            arrays.where(is_read), contents.array_items, lambda slots, spans: self._words(slots, spans, label)
        )

    def _strings(self, strings: Slots) -> Iterator[Edges]:
        mask = self._constants["RSTRING_NOEMBED"] | self._constants["RUBY_ELTS_SHARED"]
        shared = strings.where(strings.flags & mask == mask)
        yield Edges(shared.index, self._contents.field(shared, "string.capacity"), PART)

    def _hashes(self, hashes: Slots) -> Iterator[Edges]:
        contents, flag = self._contents, self._constants["RHASH_ST_TABLE_FLAG"]
        key, value = self._labels.of(" key"), self._labels.of(" value")

        def pairs(slots: Slots, spans: Spans, width: int = ST_ENTRY_WORDS) -> Iterator[Edges]:
            deleted = DELETED_HASH if width == ST_ENTRY_WORDS else self._constants["RUBY_Qundef"]
            for owners, _, rows in contents.items(spans, width, slots):
                rows[rows[:, 0] == deleted] = 0  # its value stays behind
                yield Edges(slots.index[owners], rows[:, -1], value)
                yield Edges(slots.index[owners], rows[:, -2], key)

        small = hashes.where(~hashes.has(flag))
        yield from pairs(small, contents.small_hash_pairs(small), 2)
        yield from self._steadily(hashes.where(hashes.has(flag)), contents.large_hash_entries, pairs)
        yield Edges(hashes.index, contents.field(hashes, "hash.default"), self._labels.of(" default"))

    def _steadily(
        self, slots: Slots, locate: Callable[[Slots], Spans], read: Callable[[Slots, Spans], Iterator[Edges]]
    ) -> Iterator[Edges]:
        """A leaking Array or Hash moves its items whenever it grows, and one miss would lose them all."""
        is_large = locate(slots).counts > _LARGE
        small, large = slots.where(~is_large), slots.where(is_large)
        yield from read(small, locate(small))
        for tries_left in reversed(range(_TRIES)):
            if not (large := large and large.read_again(self._reader)):
                return
            spans = locate(large)
            edges = list(map(keep_pointers, read(large, spans)))
            again = large.read_again(self._reader)
            before = np.isin(large.index, again.index)
            # Taking items off the front advances the address too. They may have gone to the back since.
            now, was = locate(again), Spans(spans.addresses[before], spans.counts[before])
            advance = now.addresses - was.addresses
            has_moved = (advance < 0) | (advance > was.counts * WORD // 2)
            if (has_advanced := ~has_moved & (advance > 0)).any():
                advanced = again.where(has_advanced)
                edges += map(keep_pointers, read(advanced, locate(advanced)))
            large = again.where(has_moved & (tries_left > 0))
            edges.reverse()
            while edges:
                sources, targets, labels = edges.pop()
                yield Edges(sources, targets * ~np.isin(sources, large.index), labels)

    def _objects(self, objects: Slots, classes: Words | None = None) -> Iterator[Edges]:
        """Also an imemo_fields, which is laid out as an object is."""
        contents = self._contents
        if is_extensible := self._layout.has("object.extended"):
            is_embedded = contents.is_embedded(objects)
            extended, objects = objects.where(~is_embedded), objects.where(is_embedded)
            yield Edges(extended.index, contents.field(extended, "object.extended"), PART)
        is_complex = contents.is_complex(objects)
        others, shaped = objects.where(is_complex), objects.where(~is_complex)
        if is_extensible:
            yield from self._variable_tables(
                others, others.addresses + self._layout.offset("object.embedded")
            )
        else:
            yield from self._variable_tables(others, contents.field(others, "object.pointer"))
        yield from self._variables(shaped, contents.object_variables(shaped), classes)

    def _variables(self, slots: Slots, spans: Spans, classes: Words | None) -> Iterator[Edges]:
        """Their names are in each object's shape or, before 3.2, in its class."""
        contents, variables = self._contents, self._values.variables

        def names(key: int, _: int) -> list[str]:
            if contents.has_shapes:
                places = variables.shape_slots(key) or {}
            else:
                places = variables.class_slots(contents.classes.addresses[key])
            at = {index: name for name, index in places.items()}
            return [_variable_label(at.get(index, "")) for index in range(max(at, default=-1) + 1)]

        keys = contents.shape_ids(slots) if contents.has_shapes or classes is None else classes[slots.index]
        yield from self._named(slots, spans, keys, names, _HIDDEN)

    def _variable_tables(self, slots: Slots, tables: Words) -> Iterator[Edges]:
        if self._constants.get("COMPLEX_SHAPE_HAS_ID_TABLE"):
            for sources, serials, values in self._id_table(slots, tables):
                yield Edges(
                    sources,
                    values,
                    self._id_labels(serials, self._values.ids.name_of_serial, _variable_label),
                )
            return
        for owners, _, rows in self._contents.items(self._contents.st_entries(tables), ST_ENTRY_WORDS):
            kept = (rows[:, 0] != DELETED_HASH) & may_be_object(rows[:, 2])
            labels = self._id_labels(rows[kept, 1], self._values.ids.name, _variable_label)
            yield Edges(slots.index[owners[kept]], rows[kept, 2], labels)

    def _generic_variables(self, owners: Slots, classes: Words) -> Iterator[Edges]:
        contents = self._contents
        tables = contents.generic_variables(owners)
        if "imemo_fields" in self._constants:
            yield Edges(owners.index, tables, PART)
            return
        is_complex, heads = contents.is_complex(owners), self._reader.word(tables)
        yield from self._variable_tables(owners.where(is_complex), heads[is_complex])
        shaped = owners.where(~is_complex)
        counts = heads[~is_complex] & _INT
        if contents.has_shapes:
            counts = np.minimum(counts, contents.shape_field(shaped, "count"))
        yield from self._variables(shaped, Spans(tables[~is_complex] + WORD, counts), classes)

    def _structs(self, structs: Slots, classes: Words) -> Iterator[Edges]:
        def names(_: int, address: int) -> list[str]:
            return [f" .{name}" for name in self._values.members(address)]

        spans = self._contents.struct_items(structs)
        yield from self._named(structs, spans, classes[structs.index], names, " member")
        if self._layout.has("struct.variables"):
            yield Edges(structs.index, self._contents.field(structs, "struct.variables"), PART)
        elif "imemo_fields" in self._constants:  # its instance variables follow its members
            is_embedded = structs.has(self._constants["RSTRUCT_EMBED_LEN_MASK"])
            offsets = self._layout.offset("struct.embedded") + np.where(is_embedded, spans.counts, 2) * WORD
            has_fields = (offsets < structs.sizes) & (self._contents.shape_ids(structs) != 0)
            owners = structs.where(has_fields)
            yield Edges(owners.index, owners.copy.words[owners.at + offsets[has_fields] // WORD], PART)

    def _modules(self, modules: Slots) -> Iterator[Edges]:
        contents, layout, addresses = self._contents, self._layout, modules.addresses
        field = contents.classes.field
        for sources, serials, entries in self._id_table(modules, field(addresses, "constants")):
            labels = self._id_labels(serials, self._values.ids.name_of_serial, "::{}".format)
            yield Edges(sources, contents.field_at(entries, "constant.value"), labels)

        if layout.has("class_extension.fields"):
            yield Edges(modules.index, field(addresses, "fields"), PART)
        elif layout.has("class_extension.variable_table"):
            yield from self._variable_tables(modules, field(addresses, "variable_table"))
        else:
            places, is_complex = field(addresses, "variables"), contents.is_complex(modules)
            yield from self._variable_tables(modules.where(is_complex), places[is_complex])
            shaped = modules.where(~is_complex)
            yield from self._variables(
                shaped, Spans(places[~is_complex], contents.shape_field(shaped, "count")), None
            )
        if layout.has("class_extension.path"):
            yield Edges(modules.index, field(addresses, "path"), GUESSED_PART)

        for sources, _, methods in self._id_table(modules, field(addresses, "methods")):
            yield Edges(sources, methods, PART)
        yield Edges(modules.index, field(addresses, "super"), self._labels.of(" ancestor"))
        yield from self._caches(modules)

    def _caches(self, modules: Slots) -> Iterator[Edges]:
        """From 4.0 the tables of a class's caches are objects, which its slot refers to."""
        if "imemo_fields" in self._constants:
            spans = Spans(modules.addresses + 2 * WORD, modules.sizes // WORD - 2)
            yield from self._words(modules, spans, REMOTE_PART)

    def _included_modules(self, iclasses: Slots) -> Iterator[Edges]:
        """Most share their module's methods, but after a `prepend` one has the class's own."""
        field = self._contents.classes.field
        tables = field(iclasses.addresses, "methods")
        is_first = np.zeros(len(iclasses), bool)
        is_first[np.unique(tables, return_index=True)[1]] = True
        for sources, _, methods in self._id_table(iclasses.where(is_first), tables[is_first]):
            yield Edges(sources, methods, GUESSED_PART)
        yield Edges(iclasses.index, field(iclasses.addresses, "super"), PART)
        yield from self._caches(iclasses)

    def _memos(self, memos: Slots) -> Iterator[Edges]:
        constants = self._constants
        kinds = memos.flags >> constants["FL_USHIFT"] & constants["IMEMO_MASK"]
        for name, read in (
            ("env", self._environments),
            ("ment", self._methods),
            ("iseq", self._code),
            ("fields", self._objects),
            *(
                (name, self._memo_words)
                for name in ("cref", "svar", "throw_data", "ifunc", "memo", "constcache")
            ),
        ):
            if slots := memos.where(kinds == constants.get(f"imemo_{name}", -1)):
                yield from read(slots)

    def _memo_words(self, memos: Slots) -> Iterator[Edges]:
        for offset in range(WORD, 5 * WORD, WORD):
            yield Edges(memos.index, memos.word(offset) * (offset < memos.sizes), GUESSED_PART)

    def _environments(self, envs: Slots) -> Iterator[Edges]:
        """An rb_env_t holds the locals that a closure has captured."""
        iseqs, eps, firsts = (envs.word(index * WORD) for index in (1, 2, 3))
        spans = Spans(firsts, np.where(eps != 0, (eps - firsts) // WORD - _ENV_DATA_WORDS, 0))
        yield from self._named(envs, spans, iseqs, lambda iseq, _: self._roots.local_labels(iseq), " local")
        method, special, flags = self._reader.rows(eps - _ENV_DATA_WORDS * WORD, _ENV_DATA_WORDS + 1).T
        is_outermost = flags & self._constants["VM_ENV_FLAG_LOCAL"] != 0
        outer = self._reader.word((special[~is_outermost] & ~3) + WORD)
        yield Edges(envs.index[~is_outermost], outer, PART)
        yield Edges(envs.index[is_outermost], special[is_outermost], self._labels.of(" block"))
        yield Edges(envs.index, method, GUESSED_PART)
        yield Edges(envs.index, iseqs, GUESSED_PART)

    def _methods(self, methods: Slots) -> Iterator[Edges]:
        contents = self._contents
        definitions = contents.field(methods, "method.definition")
        kinds, code = (contents.field_at(definitions, f"definition.{name}") for name in ("type", "code"))
        is_proc = kinds == self._constants["VM_METHOD_TYPE_BMETHOD"]
        names = contents.field(methods, "method.called_id")[is_proc]
        labels = self._id_labels(names, self._values.ids.name, " method {}".format)
        yield Edges(methods.index[is_proc], code[is_proc], labels)
        yield Edges(methods.index[~is_proc], code[~is_proc], GUESSED_PART)
        is_ruby = kinds == self._constants["VM_METHOD_TYPE_ISEQ"]
        scopes = self._reader.word(definitions[is_ruby] + self._layout.offset("definition.code") + WORD)
        yield Edges(methods.index[is_ruby], scopes, GUESSED_PART)

    def _code(self, iseqs: Slots) -> Iterator[Edges]:
        """Literals and inner blocks are among the words of the instructions, which are not decoded."""
        contents, layout = self._contents, self._layout
        bodies = contents.field(iseqs, "iseq.body")
        code, length, calls, call_count = (
            contents.field_at(bodies, f"body.{name}")
            for name in ("code", "code_words", "calls", "call_count")
        )
        for spans in (
            Spans(code, length),
            Spans(bodies, np.full(len(iseqs), layout.sizes["body"] // WORD)),
            Spans(calls, call_count * (self._constants.get("CALL_DATA_SIZE", 0) // WORD)),
        ):
            yield from self._words(iseqs, spans, GUESSED_PART)
        # The table of rescue and ensure clauses is packed: its entries begin after a count of 4 bytes.
        tables = self._reader.word(bodies + layout.offset("body.parent_iseq") - WORD)
        for owners, _, rows in contents.items(Spans(tables, self._reader.word(tables) & _INT), _CATCH_WORDS):
            yield Edges(iseqs.index[owners], rows[:, 1] >> 32 & _INT | rows[:, 2] << 32, GUESSED_PART)

    def _parts(self, slots: Slots) -> Iterator[Edges]:
        for offset in range(2 * WORD, 5 * WORD, WORD):
            yield Edges(slots.index, slots.word(offset) * (offset < slots.sizes), GUESSED_PART)

    def _files(self, files: Slots) -> Iterator[Edges]:
        yield from self._c_structs(files, files.word(2 * WORD))

    def _data(self, slots: Slots) -> Iterator[Edges]:
        if not self._layout.has("data.typed_flag"):
            typed = slots.where(self._contents.is_typed(slots))
            yield Edges(typed.index, typed.word(2 * WORD), PART)  # its instance variables
        for kind, same, structs in self._data_types.of(slots):
            yield from self._wrapped(same, structs, kind)

    def _wrapped(self, slots: Slots, structs: Words, kind: DataType) -> Iterator[Edges]:
        labels = self._labels
        if kind.name in ("proc", "binding"):
            if self._layout.has("block.type"):
                names = ("block.self", "block.ep", "block.code", "block.type")
                receiver, ep, code, block_type = (self._contents.field_at(structs, name) for name in names)
            else:
                receiver, ep, code, block_type = self._reader.rows(structs, _BLOCK_WORDS).T
            has_env = block_type & _INT < _CAPTURED_TYPES
            yield Edges(slots.index[has_env], self._reader.word(ep[has_env] + WORD), PART)
            yield Edges(slots.index[has_env], code[has_env], GUESSED_PART)
            yield Edges(slots.index, receiver, labels.of(" self"))
        elif kind.name == "method":
            yield Edges(slots.index, self._reader.word(structs), labels.of(" receiver"))
        elif kind.name in _QUEUE_TYPES and self._constants["QUEUE_IS_A_RING"]:
            capacity, length, start, buffer = self._reader.rows(
                structs + self._constants["QUEUE_ARRAY_OFFSET"], 4
            ).T
            to_end = np.minimum(length, capacity - start)
            for spans in (Spans(buffer + start * WORD, to_end), Spans(buffer, length - to_end)):
                yield from self._words(slots, spans, labels.of("[]"))
        elif kind.name in _QUEUE_TYPES:
            yield Edges(slots.index, self._reader.word(structs + self._constants["QUEUE_ARRAY_OFFSET"]), PART)
        elif kind.name == "set" and self._layout.has("set.entries"):
            spans = self._contents.st_entries(structs, "set", _SET_ENTRY_WORDS)
            for owners, _, rows in self._contents.items(spans, _SET_ENTRY_WORDS):
                members = rows[:, 1] * (rows[:, 0] != DELETED_HASH)
                yield Edges(slots.index[owners], members, labels.of(" member"))
        elif kind.name in ("fiber", "VM/thread"):
            find = self._roots.held_by_fiber if kind.name == "fiber" else self._roots.held_by_thread
            for index, struct in zip(slots.index.tolist(), structs.tolist(), strict=True):
                held = np.array(find(struct), np.int64).reshape(-1, 2)
                yield Edges(np.full(len(held), index), held[:, 1], held[:, 0])
            yield from self._c_structs(slots, structs)
        elif kind.offsets:
            for offset in kind.offsets:
                yield Edges(slots.index, self._reader.word(structs + offset), labels.of(" (C data)"))
        elif kind.has_references:
            yield Edges(slots.index, structs, GUESSED_PART)  # some wrap an object, and no struct
            yield from self._c_structs(slots, structs)

    def _c_structs(self, slots: Slots, structs: Words) -> Iterator[Edges]:
        """Only its mark function knows a struct, so any word in it that points to an object counts.

        It ends with its slot, or where glibc's size field before it says. Another malloc cuts it short.
        """
        offsets = structs - slots.addresses
        is_inside = (offsets > 0) & (offsets < slots.sizes)
        counts = (slots.sizes - offsets) // WORD
        chunks = self._reader.word(structs[~is_inside] - WORD) // (2 * WORD) * 2 - 1
        counts[~is_inside] = np.where((chunks > 1) & (chunks < 1 << 16), chunks, _FEWEST_C_WORDS)
        yield from self._words(slots, Spans(structs, np.minimum(counts, _MOST_C_WORDS)), self._c_data)

    def _words(self, slots: Slots, spans: Spans, label: int) -> Iterator[Edges]:
        for owners, _, rows in self._contents.items(spans, 1, slots):
            yield Edges(slots.index[owners], rows[:, 0], label)

    def _named(
        self, slots: Slots, spans: Spans, keys: Words, names: Callable[[int, int], list[str]], other: str
    ) -> Iterator[Edges]:
        """Objects with the same key have the same names for their words: `names(key, one's address)`."""
        unnamed = self._label(other)
        for owners, positions, rows in self._contents.items(spans, 1, slots):
            kept = may_be_object(rows[:, 0])
            owners, positions = owners[kept], positions[kept]
            distinct, first, inverse = np.unique(keys[owners], return_index=True, return_inverse=True)
            lists = []
            for key, address in zip(distinct.tolist(), slots.addresses[owners[first]].tolist(), strict=True):
                if (other, key) not in self._names:
                    self._names[other, key] = [unnamed]
                    with suppress(BadMemory):
                        self._names[other, key] = [*map(self._label, names(key, address)), unnamed]
                lists.append(self._names[other, key])
            lengths = np.array(list(map(len, lists)), np.int64)
            labels = np.array([label for each in lists for label in each], np.int64)
            at = (np.cumsum(lengths) - lengths)[inverse] + np.minimum(positions, lengths[inverse] - 1)
            yield Edges(slots.index[owners], rows[kept, 0], labels[at])

    def _id_table(self, slots: Slots, tables: Words) -> Iterator[tuple[Words, Words, Words]]:
        """The index of the owner, the ID's serial number and the value of each item."""
        for owners, serials, values in self._contents.id_entries(tables):
            yield slots.index[owners], serials, values

    def _id_labels(self, keys: Words, name: Callable[[int], str], label: Callable[[str], str]) -> Words:
        distinct, inverse = np.unique(keys, return_inverse=True)
        labels = np.full(len(distinct), GUESSED_PART)  # the VM keeps some things under IDs that have no name
        for index, key in enumerate(distinct.tolist()):
            with suppress(BadMemory):
                labels[index] = self._label(label(name(key)))
        return labels[inverse]

    def _label(self, text: str) -> int:
        return self._labels.of(text, Tier.GUESSED if text == _HIDDEN else Tier.CERTAIN)


def _variable_label(name: str) -> str:
    """The VM hides some variables from Ruby code by giving them no @."""
    return f" {name}" if name.startswith("@") else " variables" if name == "locals" else _HIDDEN


def may_be_object(words: Words) -> Mask:
    return (words > 0xFFF) & (words & 7 == 0)


def keep_pointers(edges: Edges) -> Edges:
    kept = np.flatnonzero(may_be_object(edges.targets))
    labels = edges.labels if isinstance(edges.labels, int) else edges.labels[kept].astype(np.int32)
    return Edges(edges.sources[kept].astype(np.int32), edges.targets[kept], labels)
