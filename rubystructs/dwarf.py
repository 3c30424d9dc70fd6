"""Reads the declarations of Ruby's structs from the DWARF in an ELF file."""

import time
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, BinaryIO

from elftools.elf.elffile import ELFFile

from rubystructs import heap, wanted
from rubystructs.derive import NoLayout
from rubystructs.layout import Field
from rubystructs.structs import Declarations, Member, Struct

_AGGREGATES = ("DW_TAG_structure_type", "DW_TAG_union_type")
_QUALIFIERS = ("DW_TAG_const_type", "DW_TAG_volatile_type", "DW_TAG_atomic_type")
_ALIASES = ("DW_TAG_typedef", *_QUALIFIERS)
_OPAQUE = ("ccan_list_", "list_", "rb_nativethread_", "pthread_", "timespec")  # whose members don't matter
_MAX_UNITS = 5000
_MAX_SIZE = 1 << 30
_MAX_SECONDS = 120
_MAX_NESTING = 16
_MAX_MEMBERS = 1000
_POINTER_SIZE = 8

Die = Any


def read_declarations(file: BinaryIO) -> Declarations:
    """Of the structs and enumerators that a main or a heap layout wants."""
    try:
        return _read(file)
    except NoLayout:
        raise
    except Exception as error:  # pyelftools fails in many ways on a damaged file
        raise NoLayout(f"its DWARF can't be read ({type(error).__name__})") from error


def _read(file: BinaryIO) -> Declarations:
    definitions: dict[str, Die] = {}
    enumerators: dict[str, int] = {}
    for die in _top_level(_units(file, wanted.SOURCE_FILES + heap.SOURCE_FILES)):
        if die.tag == "DW_TAG_structure_type" and "DW_AT_byte_size" in die.attributes:
            definitions.setdefault(_name(die), die)
        elif die.tag == "DW_TAG_enumeration_type":
            enumerators.update(_enumerators(die))
    if body := definitions.get("rb_iseq_constant_body"):
        for member in body.iter_children():
            if _name(member) == "type":  # its enum is declared inside the struct before 3.2
                enumerators.update(_enumerators(_type(member)))

    tags = (tag for each in (*wanted.STRUCTS.values(), *heap.STRUCTS.values()) for tag in each.tags.split())
    return Declarations(
        {tag: _struct(definitions[tag]) for tag in dict.fromkeys(tags) if tag in definitions},
        {name: enumerators[name] for name in wanted.CONSTANTS + heap.CONSTANTS if name in enumerators},
    )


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


def _type_name(die: Die, depth: int = 0) -> str:
    """Of the type of `die`, without qualifiers."""
    if "DW_AT_type" not in die.attributes or depth > _MAX_NESTING:
        return "void"
    die = die.get_DIE_from_attribute("DW_AT_type")
    if die.tag in _QUALIFIERS:
        return _type_name(die, depth + 1)
    if die.tag == "DW_TAG_pointer_type":
        return _type_name(die, depth + 1) + "*"
    if die.tag == "DW_TAG_array_type":
        bounds = {key: each.value for key, each in next(die.iter_children()).attributes.items()}
        length = bounds.get("DW_AT_count", bounds.get("DW_AT_upper_bound", -1) + 1)  # clang's, or gcc's
        return f"{_type_name(die, depth + 1)}[{length}]"
    return _name(die) or str(die.tag).removeprefix("DW_TAG_").removesuffix("_type")


def _struct(die: Die) -> Struct:
    return Struct(die.attributes["DW_AT_byte_size"].value, list(islice(_members(die), _MAX_MEMBERS)))


def _members(struct: Die, prefix: str = "", start: int = 0, depth: int = 0) -> Iterator[Member]:
    for die in struct.iter_children():
        if die.tag != "DW_TAG_member":
            continue
        name, kind, type_name = _name(die), _type(die), _type_name(die)
        field = _field(die, kind, start)
        if kind.tag not in _AGGREGATES or type_name.startswith(_OPAQUE) or depth > _MAX_NESTING:
            yield Member(prefix + name, type_name, field)
        else:  # as in C, the members of one that has no name count as its parent's
            yield Member(prefix + name, "{}", field)
            yield from _members(kind, f"{prefix}{name}." if name else prefix, field.offset, depth + 1)


def _field(member: Die, kind: Die, start: int) -> Field:
    values = {key: attribute.value for key, attribute in member.attributes.items()}
    offset = start + values.get("DW_AT_data_member_location", 0)
    size = kind.attributes["DW_AT_byte_size"].value if "DW_AT_byte_size" in kind.attributes else 0
    if bits := values.get("DW_AT_bit_size"):
        # DWARF 4 and older may count from the other end of the word.
        from_top = values.get("DW_AT_bit_offset")
        first = values["DW_AT_data_bit_offset"] if from_top is None else 8 * size - from_top - bits
        return Field(offset + first // 8, 1 if first % 8 + bits <= 8 else size, first % 8, bits)
    # Of an array or a struct only the place is wanted.
    return Field(offset, size if size in (1, 2, 4) and kind.tag not in _AGGREGATES else _POINTER_SIZE)
