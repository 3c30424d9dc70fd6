"""One ABI's offsets and constants, and readers built from them."""

import json
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import NamedTuple

from rubystructs.macros import Series, macros_for

_CODES = {1: "B", 2: "H", 4: "I", 8: "Q"}


class Field(NamedTuple):
    offset: int
    size: int
    shift: int = 0  # of a bit field, within the `size` bytes at `offset`
    bits: int = 0  # 0 unless it is a bit field

    def extract(self, word: int) -> int:
        return word >> self.shift & (1 << self.bits) - 1 if self.bits else word


class Unpacker(NamedTuple):
    """Takes some fields out of the `size` bytes at `start` in a struct.

    construct takes over ten times as long, and importing it would slow every snapshot.
    """

    start: int
    size: int
    unpack: Callable[[bytes], tuple[int, ...]]


@dataclass(frozen=True)
class Layout:
    series: Series
    fields: Mapping[str, Field]  # by "struct.field", as named in wanted.py
    sizes: Mapping[str, int]
    constants: Mapping[str, int]
    # Only in a layout from DWARF: the members that fields were found to have become, and the fields left out.
    followed: tuple[tuple[str, str], ...] = ()
    lost: frozenset[str] = frozenset()

    @property
    def name(self) -> str:
        return "{}.{}".format(*self.series)

    def has(self, field: str) -> bool:
        return field in self.fields

    def field(self, name: str) -> Field:
        return self.fields[name]

    def offset(self, field: str) -> int:
        return self.field(field).offset

    def moved(self, offsets: Mapping[str, int | None]) -> "Layout":
        """This layout with some fields at other offsets, or gone where the offset is None."""
        fields = dict(self.fields)
        for name, offset in offsets.items():
            field = fields.pop(name)
            if offset is not None:
                fields[name] = field._replace(offset=offset)
        return replace(self, fields=fields)

    def extent(self, name: str) -> int:
        """How many bytes of struct `name` hold all of its fields."""
        return max(field.offset + field.size for field in self._fields_of(name).values())

    def unpacker(self, name: str, field_names: str) -> Unpacker:
        """Unpacks two or more fields in the order given. One that this layout lacks reads as 0.

        A bit field comes as its whole word: see Field.extract.
        """
        wanted = [self.fields.get(f"{name}.{field}") for field in field_names.split()]
        places = sorted({(field.offset, field.size) for field in wanted if field})
        start = end = places[0][0]
        codes = "<"
        for offset, size in places:
            codes += f"{offset - end}x{_CODES[size]}"
            end = offset + size
        unpack_from = struct.Struct(codes).unpack_from
        order = [places.index(field[:2]) if field else len(places) for field in wanted]
        if order == list(range(len(places))):
            return Unpacker(start, end - start, unpack_from)
        arrange = itemgetter(*order)
        return Unpacker(start, end - start, lambda data: arrange((*unpack_from(data), 0)))

    def to_json(self) -> str:
        """One entry a line, so that a diff between two Rubies reads well."""
        macros = macros_for(self.series)
        tables: dict[str, Mapping[str, object]] = {
            "fields": {name: field if field.bits else field[:2] for name, field in self.fields.items()},
            "sizes": self.sizes,
            "constants": {name: value for name, value in self.constants.items() if macros.get(name) != value},
        }
        parts = [f'"series": "{self.name}"']
        for title, table in tables.items():
            entries = ",\n".join(f'  "{name}": {json.dumps(value)}' for name, value in table.items())
            parts.append(f'"{title}": {{\n{entries}\n}}')
        return "{\n" + ",\n".join(parts) + "\n}\n"

    @classmethod
    def from_json(cls, text: str) -> "Layout":
        data = json.loads(text)
        major, minor = map(int, data["series"].split("."))
        fields = {name: Field(*map(int, values)) for name, values in data["fields"].items()}
        return cls((major, minor), fields, data["sizes"], macros_for((major, minor)) | data["constants"])

    def _fields_of(self, name: str) -> dict[str, Field]:
        return {key: field for key, field in self.fields.items() if key.partition(".")[0] == name}
