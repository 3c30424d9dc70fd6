"""Picks a layout out of a build's declarations."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rubystructs import heap, wanted
from rubystructs.layout import Layout
from rubystructs.macros import Series, macros_for
from rubystructs.structs import Declarations, Member, Struct


class Contents(NamedTuple):
    structs: Mapping[str, wanted.WantedStruct]
    constants: Sequence[str]
    essential: Sequence[str]  # structs without which there is no layout


MAIN = Contents(
    wanted.STRUCTS,
    wanted.CONSTANTS,
    ("vm", "thread", "context", "frame", "iseq", "body", "method", "string", "array"),
)
HEAP = Contents(heap.STRUCTS, heap.CONSTANTS, ("objspace", "page"))


class NoLayout(Exception):
    """The file's DWARF does not describe a Ruby."""


def derive_layout(
    declared: Declarations, series: Series, contents: Contents = MAIN, earlier: Declarations | None = None
) -> Layout:
    """With an `earlier` build to compare with, members that have since moved or been renamed are found."""
    fields, sizes, followed = {}, {}, {}
    constants = {
        name: declared.enumerators[name] for name in contents.constants if name in declared.enumerators
    }
    for name, sought in contents.structs.items():
        struct = declared.struct(sought.tags)
        if struct is None:
            continue
        sizes[name] = struct.size
        for field_name, paths in sought.fields.items():
            key = f"{name}.{field_name}"
            if series < wanted.SINCE.get(key, series):
                continue
            if member := _member(struct, paths, earlier.struct(sought.tags) if earlier else None):
                fields[key] = member.field
                if member.path not in paths.split():
                    followed[key] = member.path
                if key in heap.LENGTHS and (length := re.search(r"\[(\d{1,3})\]$", member.type)):
                    constants[heap.LENGTHS[key]] = int(length[1])
    if lacking := [name for name in contents.essential if name not in sizes]:
        raise NoLayout(f"its DWARF does not define {contents.structs[lacking[0]].tags.split()[0]}")
    return Layout(series, fields, sizes, macros_for(series) | constants, tuple(followed.items()))


def _member(struct: Struct, paths: str, earlier: Struct | None) -> Member | None:
    listed = struct.member(paths)
    if earlier is None or (known := earlier.member(paths)) is None:
        return listed
    # An old Ruby's path for a field may now be that of the struct around it.
    return struct.successor(known, earlier) or (None if listed and listed.has_members else listed)
