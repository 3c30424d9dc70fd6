"""The chunks of malloc that the slots of objects point to, and how good a claim to them that is."""

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from rbsample.arrays import Words
from rbsample.ruby.heap.contents import Contents
from rbsample.ruby.heap.data_types import DataTypes
from rbsample.ruby.heap.pages import Batch, Slots
from rbsample.target.memory import WORD

_MOST_WORDS = 20


class Rank(IntEnum):
    """The best claim to a chunk wins."""

    BUFFER = 0  # of a String, an Array and so on. It counts in the object's size already, and leads nowhere
    TABLE = 1  # the same, but it leads to more
    OWNED = 2
    GLOBAL = 3
    BORROWED = 4
    STRAY = 5  # from a stack, garbage, or any other memory
    NONE = 6


class Claim(NamedTuple):
    slots: Slots
    addresses: Words  # one for each
    rank: Rank
    has_references: bool = False  # the memory may hold Ruby objects that nothing else tells of


class Claims:
    def __init__(self, contents: Contents, data_types: DataTypes) -> None:
        self._contents = contents
        self._data_types = data_types

    def of(self, batch: Batch) -> Iterator[Claim]:
        contents, constants = self._contents, self._contents.constants
        owners = contents.may_own(batch)
        if strings := contents.of_type(owners, "STRING"):
            strings = strings.where(strings.has(constants["RSTRING_NOEMBED"]))
            yield Claim(strings, contents.field(strings, "string.pointer"), Rank.BUFFER)
        for name, locate in (("ARRAY", contents.array_items), ("STRUCT", contents.struct_items)):
            if slots := contents.of_type(owners, name):
                yield Claim(slots, locate(slots).addresses, Rank.BUFFER)
        if numbers := contents.of_type(owners, "BIGNUM"):
            yield Claim(numbers, numbers.word(3 * WORD), Rank.BUFFER)
        if contents.layout.has("object.pointer") and (objects := contents.of_type(owners, "OBJECT")):
            yield from self._objects(objects)
        if hashes := contents.of_type(owners, "HASH"):
            yield from self._hashes(hashes)
        if "imemo_fields" not in constants and (slots := contents.with_generic_variables(batch)):
            yield Claim(slots, contents.generic_variables(slots), Rank.TABLE)

        if slots := contents.of_type(batch, "CLASS", "MODULE", "REGEXP", "MATCH", "FILE", "IMEMO"):
            yield from self.words(slots, Rank.OWNED, has_references=True)
        if slots := contents.of_type(batch, "ICLASS"):  # most of its tables are its module's
            yield from self.words(slots, Rank.BORROWED, has_references=True)
        if slots := contents.of_type(batch, "DATA"):
            for kind, same, structs in self._data_types.of(slots):
                rank = Rank.OWNED if kind.frees else Rank.BORROWED
                is_inside = (structs > same.addresses) & (structs < same.addresses + same.sizes)
                yield Claim(same.where(~is_inside), structs[~is_inside], rank, kind.has_references)
                yield from self.words(same.where(is_inside), rank, kind.has_references)

    def words(self, slots: Slots, rank: Rank, has_references: bool = False) -> Iterator[Claim]:
        """Every word after the first, which is the flags."""
        for at in range(WORD, _MOST_WORDS * WORD, WORD):
            if at >= self._contents.constants["SMALLEST_SLOT"] and not (
                slots := slots.where(slots.sizes > at)
            ):
                return
            words = slots.word(at)
            yield Claim(slots, np.where(words & 7, 0, words), rank, has_references)

    def _objects(self, objects: Slots) -> Iterator[Claim]:
        contents = self._contents
        is_complex = contents.is_complex(objects)
        plain = objects.where(~contents.is_embedded(objects) & ~is_complex)
        for slots, rank in ((plain, Rank.BUFFER), (objects.where(is_complex), Rank.TABLE)):
            yield Claim(slots, contents.field(slots, "object.pointer"), rank)

    def _hashes(self, hashes: Slots) -> Iterator[Claim]:
        contents, constants = self._contents, self._contents.constants
        offset, is_large = constants["RHASH_TABLE_OFFSET"], hashes.has(constants["RHASH_ST_TABLE_FLAG"])
        large = hashes.where(is_large)
        if constants["RHASH_TABLE_IS_EMBEDDED"]:
            for at in range(offset, offset + contents.layout.sizes["table"], WORD):
                yield Claim(large, large.word(at), Rank.BUFFER)
        else:
            small = hashes.where(~is_large)
            yield Claim(small, small.word(offset), Rank.BUFFER)
            yield Claim(large, large.word(offset), Rank.TABLE)
            yield Claim(large, contents.large_hash_entries(large).addresses, Rank.BUFFER)
