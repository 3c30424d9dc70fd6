"""Derives a layout from the DWARF in an ELF file."""

import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, BinaryIO, NamedTuple

from elftools.elf.elffile import ELFFile

from rubystructs import heap, wanted
from rubystructs.layout import Field, Layout
from rubystructs.macros import Series, macros_for

_AGGREGATES = ("DW_TAG_structure_type", "DW_TAG_union_type")
_ALIASES = ("DW_TAG_typedef", "DW_TAG_const_type", "DW_TAG_volatile_type", "DW_TAG_atomic_type")
_MAX_UNITS = 5000
_MAX_SIZE = 1 << 30
_MAX_SECONDS = 120
_MAX_NESTING = 16
_POINTER_SIZE = 8

Die = Any


class Contents(NamedTuple):
    """What to take from the DWARF."""

    structs: Mapping[str, wanted.WantedStruct]
    constants: Sequence[str]
    source_files: Sequence[str]
    essential: Sequence[str]  # structs without which there is no layout


MAIN = Contents(
    wanted.STRUCTS,
    wanted.CONSTANTS,
    wanted.SOURCE_FILES,
    ("vm", "thread", "context", "frame", "iseq", "body", "method", "string", "array"),
)
HEAP = Contents(heap.STRUCTS, heap.CONSTANTS, heap.SOURCE_FILES, ("objspace", "page"))


class NoLayout(Exception):
    """The file's DWARF does not describe a Ruby."""


def derive_layout(file: BinaryIO, series: Series, contents: Contents = MAIN) -> Layout:
    try:
        return _derive(file, series, contents)
    except NoLayout:
        raise
    except Exception as error:  # pyelftools fails in many ways on a damaged file
        raise NoLayout(f"its DWARF can't be read ({type(error).__name__})") from error


def _derive(file: BinaryIO, series: Series, contents: Contents) -> Layout:
    definitions: dict[str, Die] = {}
    enumerators: dict[str, int] = {}
    for die in _top_level(_units(file, contents.source_files)):
        if die.tag == "DW_TAG_structure_type" and "DW_AT_byte_size" in die.attributes:
            definitions.setdefault(_name(die), die)
        elif die.tag == "DW_TAG_enumeration_type":
            enumerators.update(_enumerators(die))

    fields, sizes = {}, {}
    for name, sought in contents.structs.items():
        struct = next((definitions[tag] for tag in sought.tags.split() if tag in definitions), None)
        if struct is None:
            continue
        sizes[name] = struct.attributes["DW_AT_byte_size"].value
        for field_name, paths in sought.fields.items():
            if series < wanted.SINCE.get(f"{name}.{field_name}", series):
                continue
            if field := next(filter(None, (_field(struct, path) for path in paths.split())), None):
                fields[f"{name}.{field_name}"] = field
    if lacking := [name for name in contents.essential if name not in sizes]:
        raise NoLayout(f"its DWARF does not define {contents.structs[lacking[0]].tags.split()[0]}")

    # This enum is declared inside a struct before 3.2.
    enumerators.update(_enumerators(_type(_member(definitions["rb_iseq_constant_body"], "type"))))
    constants = {name: enumerators[name] for name in contents.constants if name in enumerators}
    return Layout(series, fields, sizes, macros_for(series) | constants)


def _units(file: BinaryIO, source_files: Sequence[str]) -> list[Die]:
    """The compilation units worth reading: a whole Ruby's would take minutes."""
    elf = ELFFile(file)
    if not elf.get_section_by_name(".debug_info") and not elf.get_section_by_name(".zdebug_info"):
        raise NoLayout("it has no DWARF")
    if sum(section.data_size for section in elf.iter_sections() if "debug" in section.name) > _MAX_SIZE:
        raise NoLayout(f"its DWARF exceeds the limit of {_MAX_SIZE >> 20} MB")
    units = [unit.get_top_DIE() for unit in islice(elf.get_dwarf_info().iter_CUs(), _MAX_UNITS)]
    in_c = [unit for unit in units if _name(unit).endswith((".c", ".h"))]  # YJIT's, in Rust, are huge
    return [unit for unit in in_c if _name(unit).rpartition("/")[2] in source_files] or in_c[:8]


def _top_level(units: list[Die]) -> Iterator[Die]:
    """dwz, which distributions run, moves what units have in common into units that they import."""
    deadline = time.monotonic() + _MAX_SECONDS
    seen = {unit.offset for unit in units}
    for unit in units:  # which grows
        for die in unit.iter_children():
            if time.monotonic() > deadline:
                raise NoLayout(f"reading its DWARF takes more than {_MAX_SECONDS} seconds")
            if die.tag != "DW_TAG_imported_unit":
                yield die
            elif (imported := die.get_DIE_from_attribute("DW_AT_import")).offset not in seen:
                seen.add(imported.offset)
                units.append(imported)


def _name(die: Die) -> str:
    attribute = die.attributes.get("DW_AT_name")
    return str(attribute.value.decode(errors="replace")) if attribute else ""


def _enumerators(die: Die) -> Iterator[tuple[str, int]]:
    for child in die.iter_children():
        yield _name(child), child.attributes["DW_AT_const_value"].value & 0xFFFFFFFF


def _type(die: Die) -> Die:
    for _ in range(_MAX_NESTING):
        die = die.get_DIE_from_attribute("DW_AT_type")
        if die.tag not in _ALIASES:
            return die
    raise NoLayout("its DWARF has a type that is defined as itself")


def _member(struct: Die, name: str) -> Die | None:
    members = struct.iter_children() if struct.tag in _AGGREGATES else ()
    return next((die for die in members if die.tag == "DW_TAG_member" and _name(die) == name), None)


def _field(struct: Die, path: str) -> Field | None:
    offset = 0
    for name in path.split("."):
        member = _member(struct, name)
        if member is None:
            return None
        values = {key: attribute.value for key, attribute in member.attributes.items()}
        offset += values.get("DW_AT_data_member_location", 0)
        struct = _type(member)
    size = struct.attributes["DW_AT_byte_size"].value if "DW_AT_byte_size" in struct.attributes else 0
    if bits := values.get("DW_AT_bit_size"):
        # DWARF 4 and older may count from the other end of the word.
        from_top = values.get("DW_AT_bit_offset")
        first = values["DW_AT_data_bit_offset"] if from_top is None else 8 * size - from_top - bits
        return Field(offset + first // 8, 1 if first % 8 + bits <= 8 else size, first % 8, bits)
    # Of an array or a struct only the place is wanted.
    return Field(offset, size if size in (1, 2, 4) and struct.tag not in _AGGREGATES else _POINTER_SIZE)
