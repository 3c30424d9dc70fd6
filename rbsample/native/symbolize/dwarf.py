"""The source line of an address, and the functions that are inlined there."""

import posixpath
import struct
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Any, BinaryIO, Generic, NamedTuple, TypeVar

from elftools.elf.elffile import ELFFile

_CACHED_UNITS = 256
_MAX_REFERENCES = 8
_SCOPES = {"DW_TAG_namespace", "DW_TAG_module", "DW_TAG_structure_type", "DW_TAG_class_type"}
_NAMES = ("DW_AT_linkage_name", "DW_AT_MIPS_linkage_name", "DW_AT_name")
_ARANGES_HEADER = struct.Struct("<I2xI6x")
_PAIR = struct.Struct("<QQ")

_Value = TypeVar("_Value")


class SourceLocation(NamedTuple):
    function: str  # still mangled; "" where unknown
    path: str
    line: int
    first_line: int


class _Ranges(Generic[_Value]):
    def __init__(self, ranges: Iterator[tuple[int, int, _Value]]) -> None:
        # The linker leaves the entries of code that it discarded at address 0.
        self._ranges = sorted((each for each in ranges if 0 < each[0] < each[1]), key=lambda each: each[0])

    def find(self, address: int) -> _Value | None:
        number = bisect_right(self._ranges, address, key=lambda each: each[0]) - 1
        return self._ranges[number][2] if number >= 0 and address < self._ranges[number][1] else None


class Dwarf:
    """On a damaged file, raises whatever pyelftools runs into."""

    def __init__(self, file: BinaryIO) -> None:
        self._info = ELFFile(file).get_dwarf_info(relocate_dwarf_sections=False, follow_links=False)
        self._unit_at = lru_cache(_CACHED_UNITS)(lambda offset: _Unit(self._info.get_CU_at(offset)))

    def locations(self, address: int) -> list[SourceLocation]:
        """The function that holds `address`, then those inlined into it there. Empty if unknown."""
        offset = self._units.find(address)
        return [] if offset is None else self._unit_at(offset).locations(address)

    @cached_property
    def _units(self) -> _Ranges[int]:
        return _Ranges(self._listed_ranges() if self._info.debug_aranges_sec else self._unit_ranges())

    def _listed_ranges(self) -> Iterator[tuple[int, int, int]]:
        table = self._info.debug_aranges_sec.stream.getvalue()
        at = 0
        while at + _ARANGES_HEADER.size <= len(table):
            length, unit = _ARANGES_HEADER.unpack_from(table, at)
            pairs = table[at + _ARANGES_HEADER.size : at + 4 + length]
            for start, size in _PAIR.iter_unpack(pairs[: len(pairs) - len(pairs) % _PAIR.size]):
                yield start, start + size, unit
            at += 4 + length

    def _unit_ranges(self) -> Iterator[tuple[int, int, int]]:
        """The slow way, for clang, which writes no .debug_aranges."""
        for unit in self._info.iter_CUs():
            for start, end in _spans(unit.get_top_DIE()):
                yield start, end, unit.cu_offset


class _Unit:
    def __init__(self, unit: Any) -> None:
        self._unit = unit
        self._functions = _Ranges(_functions_in(unit.get_top_DIE()))
        self._inner: dict[int, _Ranges[Any]] = {}
        self._program = unit.dwarfinfo.line_program_for_CU(unit)
        self._lines = _Ranges(self._line_ranges())

    def locations(self, address: int) -> list[SourceLocation]:
        file, line = self._lines.find(address) or (-1, 0)
        chain = [function] if (function := self._functions.find(address)) else []
        while chain and (inlined := self._inlined_in(chain[-1]).find(address)):
            chain.append(inlined)
        locations = []
        for function in reversed(chain):
            name = _text(_inherited(function, _NAMES[:2]) or _inherited(function, _NAMES))
            if name or function is chain[0]:  # dwz may have moved the name to a file that we lack
                first_line = _inherited(function, ("DW_AT_decl_line",)) or 0
                locations.append(SourceLocation(name, self._path(file), line, first_line))
            file, line = _value(function, "DW_AT_call_file", -1), _value(function, "DW_AT_call_line", 0)
        return locations[::-1] or ([SourceLocation("", self._path(file), line, 0)] if line else [])

    def _inlined_in(self, function: Any) -> _Ranges[Any]:
        if function.offset not in self._inner:
            self._inner[function.offset] = _Ranges(_inlined_calls(function))
        return self._inner[function.offset]

    def _line_ranges(self) -> Iterator[tuple[int, int, tuple[int, int]]]:
        last = None
        for row in self._program.get_entries() if self._program else ():
            if state := row.state:
                if last:
                    yield last.address, state.address, (last.file, last.line)
                last = None if state.end_sequence else state

    def _path(self, number: int) -> str:
        if self._program is None:
            return ""
        first = 0 if self._program["version"] >= 5 else 1  # before, 0 stood for the unit's own
        files, folders = self._program["file_entry"], self._program["include_directory"]
        if not 0 <= number - first < len(files):
            return ""
        file = files[number - first]
        folder = folders[file.dir_index - first] if 0 <= file.dir_index - first < len(folders) else b""
        base = _value(self._unit.get_top_DIE(), "DW_AT_comp_dir", b"")
        if folder == base:
            folder = b""
        return posixpath.normpath(posixpath.join(_text(base), _text(folder), _text(file.name)))


def _functions_in(scope: Any) -> Iterator[tuple[int, int, Any]]:
    for child in scope.iter_children():
        if child.tag == "DW_TAG_subprogram":
            for start, end in _spans(child):
                yield start, end, child
        elif child.tag in _SCOPES:
            yield from _functions_in(child)


def _inlined_calls(scope: Any) -> Iterator[tuple[int, int, Any]]:
    for child in scope.iter_children():
        if child.tag == "DW_TAG_inlined_subroutine":
            for start, end in _spans(child):
                yield start, end, child
        elif child.tag == "DW_TAG_lexical_block":
            yield from _inlined_calls(child)


def _spans(die: Any) -> Iterator[tuple[int, int]]:
    attributes = die.attributes
    if "DW_AT_high_pc" in attributes:
        start, end = _value(die, "DW_AT_low_pc", 0), attributes["DW_AT_high_pc"]
        yield start, end.value if end.form.startswith("DW_FORM_addr") else start + end.value
    elif "DW_AT_ranges" in attributes:
        base = _value(die.cu.get_top_DIE(), "DW_AT_low_pc", 0)
        lists = die.dwarfinfo.range_lists()
        for each in lists.get_range_list_at_offset(attributes["DW_AT_ranges"].value, die.cu):
            if hasattr(each, "base_address"):
                base = each.base_address
            else:
                origin = 0 if each.is_absolute else base
                yield origin + each.begin_offset, origin + each.end_offset


def _inherited(die: Any, names: tuple[str, ...]) -> Any:
    """The first of these attributes, on `die` or on the declaration that it is an instance of."""
    for _ in range(_MAX_REFERENCES):
        for name in names:
            if name in die.attributes:
                return die.attributes[name].value
        link = next(
            (n for n in ("DW_AT_abstract_origin", "DW_AT_specification") if n in die.attributes), None
        )
        if link is None or die.attributes[link].form.endswith(("_alt", "_sup4", "_sup8")):
            break
        die = die.get_DIE_from_attribute(link)
    return None


def _value(die: Any, name: str, default: Any) -> Any:
    return die.attributes[name].value if name in die.attributes else default


def _text(value: object) -> str:
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else ""
