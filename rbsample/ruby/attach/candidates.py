"""Where in a target a Ruby may be, and which version it says it is."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from rbsample.target.base import Target
from rbsample.target.elf import records as elf
from rbsample.target.elf.binary import Binary
from rbsample.target.elf.file import try_elf_file
from rbsample.target.memory import Span
from rbsample.target.process import LiveProcess
from rubystructs.catalog import series_of

FORCED = "--force-version"

_MAX_VERSION_BYTES = 32
_MAX_BLIND_SCANS = 512
_MAX_BLIND_SPAN = 1 << 20
_MAX_REMEMBERED = 1000
_DESCRIPTION = re.compile(rb"ruby (\d{1,2}\.\d{1,2}\.\d{1,3})\w{0,16} \(\d{4}-\d\d-\d\d")

_described: dict[object, str] = {}  # a program that is no Ruby is asked again and again


class Candidate(NamedTuple):
    """A binary that may hold the Ruby VM."""

    binary: Binary | None  # None where a core lacks its ELF header
    data_spans: list[Span]
    version: str
    version_source: str
    is_ruby: bool  # False until a VM is found there


def find_candidates(target: Target, force_version: str | None) -> Iterator[Candidate]:
    """Likeliest first. A program that embeds Ruby may hold a copy of `ruby_version`, so there can be two."""
    binaries = [binary for binary in target.binaries() if binary.word_size == 8]
    binaries.sort(key=lambda binary: (not _is_named_ruby(binary), not binary.is_executable))
    has_symbol = False
    for binary in binaries:
        is_likely = binary.is_executable or _is_named_ruby(binary)
        if symbol := binary.symbol("ruby_version") if is_likely else binary.exported("ruby_version"):
            has_symbol = True
            version = force_version or _text_at(target, symbol.address)
            source = FORCED if force_version else f"ruby_version in {symbol.source}"
            if series_of(version):
                yield Candidate(binary, binary.data_spans(), version, source, True)
    if has_symbol:
        return
    if force_version:
        places: list[tuple[Binary | None, list[Span]]]
        places = [(binary, spans) for binary in binaries if (spans := binary.data_spans())]
        if not isinstance(target, LiveProcess):  # a core may keep some ELF headers and lack Ruby's
            places += [(None, spans) for spans in _likely_data(target, binaries)]
        for place, spans in places[:_MAX_BLIND_SCANS]:
            yield Candidate(place, spans, force_version, FORCED, False)
        return
    for binary in binaries:
        if binary.is_executable and (version := _described_version(binary)):
            yield Candidate(binary, binary.data_spans(), version, "the text of RUBY_DESCRIPTION", False)


def has_ruby(target: Target) -> bool:
    return any(binary.exported("ruby_version") for binary in target.binaries())


def _is_named_ruby(binary: Binary) -> bool:
    return "ruby" in binary.path.rpartition("/")[2]


def _text_at(target: Target, address: int) -> str:
    return elf.c_string(target.memory.try_read(address, _MAX_VERSION_BYTES) or b"").decode("ascii", "replace")


def _described_version(binary: Binary) -> str:
    """For a stripped program that exports nothing. Its file is searched, so that no page of it is loaded."""
    if binary.identity not in _described:
        if len(_described) >= _MAX_REMEMBERED:
            _described.clear()
        _described[binary.identity] = _search_constants(binary)
    return _described[binary.identity]


def _search_constants(binary: Binary) -> str:
    file = binary.open_elf()
    if file is None:
        return ""
    with file:
        parsed = try_elf_file(file)
        section = parsed.section(b".rodata") if parsed else None
        constants = parsed.read(section.offset, section.size) if parsed and section else None
    match = _DESCRIPTION.search(constants or b"")
    return match[1].decode() if match else ""


def _likely_data(target: Target, known: list[Binary]) -> list[list[Span]]:
    """Where binaries other than the `known` ones may keep their variables.

    That is where their mappings turn writable, and their bss may be the mapping after.
    """
    taken = {mapping.start for binary in known for mapping in binary.mappings}
    mappings = target.mappings()
    found = []
    for index, mapping in enumerate(mappings[1:], 1):
        before = mappings[index - 1]
        turns_writable = mapping.permissions[:2] == "rw" and before.permissions[:2] != "rw"
        if turns_writable and before.end == mapping.start and mapping.start not in taken:
            spans = [(m.start, min(m.end - m.start, _MAX_BLIND_SPAN)) for m in mappings[index : index + 2]]
            found.append(spans)
    # Threads' stacks look the same, after their guard pages, but are larger.
    return sorted(found, key=lambda spans: spans[0][1])
