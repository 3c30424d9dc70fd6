"""A process's code, region by region: binaries, and memory that a JIT writes."""

import os
import time
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property

from rbsample.native.capture.registers import IS_ARM
from rbsample.native.symbolize.catalog import Catalog
from rbsample.native.symbolize.perf_map import PerfMap, open_perf_map
from rbsample.native.symbolize.symbols import Symbols
from rbsample.native.unwind.eh_frame import EhFrame
from rbsample.native.unwind.instructions import aarch64
from rbsample.native.unwind.instructions.common import Prologue
from rbsample.native.unwind.rules import RETURN_FROM_SIGNAL, Rule
from rbsample.profile.frames import Frame, Kind, NativeCode
from rbsample.profile.text import escape_control_chars
from rbsample.target.elf.binary import Binary
from rbsample.target.proc.maps import Mapping
from rbsample.target.process import LiveProcess

_PT_GNU_EH_FRAME = 0x6474E550
_MAX_SITES = 50_000
_MAPS_LIFETIME = 2.0  # seconds; a library can be unloaded and another take its place
_JIT_BINARY = "[jit]"


@dataclass(eq=False, slots=True)
class Site:
    """An instruction, with all that is known of it. For a caller, the last byte of its call."""

    address: int
    library: "Library | None"  # None in code that no file holds
    rule: Rule | None
    function: int | None  # where its function starts
    symbol: str
    frame: Frame
    # Of a binary's code, which does not change, once it has been looked at.
    call_target: int | None = None
    prologue: Prologue | None = None


def unwind_index(binary: Binary) -> int | None:
    """Where its .eh_frame_hdr is."""
    segments = binary.image.segments
    return next((binary.bias + each.address for each in segments if each.type == _PT_GNU_EH_FRAME), None)


class Library:
    """A binary at the place where one process has it."""

    def __init__(self, binary: Binary, process: LiveProcess, catalog: Catalog) -> None:
        self.binary = binary
        self._path = escape_control_chars(binary.path)
        self._catalog = catalog
        self._memory = process.memory
        index = unwind_index(binary)
        self._eh_frame = EhFrame(process.memory, index) if index else None

    @cached_property
    def _symbols(self) -> Symbols:
        return self._catalog.symbols(self.binary)

    def extent(self, address: int) -> range | None:
        """The function that holds `address`."""
        if fde := self._eh_frame and self._eh_frame.find(address):
            return range(fde.start, fde.end)
        bias = self.binary.bias
        function = self._symbols.find(address - bias)
        return function and range(bias + function.start, bias + function.start + function.size)

    def site(self, address: int) -> Site:
        bias, path = self.binary.bias, self._path
        fde = self._eh_frame and self._eh_frame.find(address)
        function = self._symbols.find(address - bias, fde.start - bias if fde else None)
        start = bias + function.start if function else fde.start if fde else None
        name = function.name if function else f"{os.path.basename(path)}+{(start or address) - bias:#x}"
        frame = Frame(name, kind=Kind.NATIVE, code=NativeCode(path, self.binary.build_id, address - bias))
        rule = fde.rule(address) if fde else None
        # As a caller's, the address is one less than where a handler returns to.
        if IS_ARM and aarch64.is_return_from_signal(self._memory, address + 1 & ~3):
            rule = RETURN_FROM_SIGNAL
        return Site(address, self, rule, start, function.name if function else "", frame)


class Regions:
    def __init__(self, process: LiveProcess, catalog: Catalog) -> None:
        self.memory = process.memory
        self._process = process
        self._catalog = catalog
        self._perf_map = PerfMap(lambda: open_perf_map(process))
        self._libraries: dict[object, Library] = {}
        self._file_code: list[Mapping] = []
        self._starts: list[int] = []
        self._regions: list[tuple[int, Library | None]] = []  # the end of each
        self._sites: dict[int, Site] = {}
        self._read_at = 0.0
        self.reread()

    def site(self, address: int) -> Site | None:
        """None outside the code that is known."""
        found = self._sites.get(address)
        if found is not None:
            return found
        number = bisect_right(self._starts, address) - 1
        if number < 0 or address >= self._regions[number][0]:
            return None
        if len(self._sites) >= _MAX_SITES:
            self._sites.clear()
        library = self._regions[number][1]
        found = self._sites[address] = library.site(address) if library else self._jit_site(address)
        return found

    def reread_if_old(self) -> None:
        if time.monotonic() - self._read_at > _MAPS_LIFETIME:
            self.reread()

    def reread(self) -> None:
        self._read_at = time.monotonic()
        mappings = self._process.mappings()
        if not mappings:  # it has exited, and what is known must do
            return
        file_code = [mapping for mapping in mappings if "x" in mapping.permissions and mapping.inode]
        if file_code != self._file_code:
            self._file_code = file_code
            self._find_libraries()
        regions: list[tuple[int, int, Library | None]] = [
            (start, start + size, library)
            for library in self._libraries.values()
            for start, size in library.binary.code_spans()
        ]
        taken = [(start, end) for start, end, _ in regions]
        regions += [(start, end, None) for start, end in _jit_spans(mappings, taken)]
        regions.sort(key=lambda region: region[0])
        self._starts = [start for start, _, _ in regions]
        self._regions = [(end, library) for _, end, library in regions]

    def _find_libraries(self) -> None:
        known = self._libraries
        self._libraries = {}
        for binary in self._process.binaries():
            key = binary.bias, binary.mappings[0].inode, binary.build_id
            self._libraries[key] = known.get(key) or Library(binary, self._process, self._catalog)
        current = {None, *self._libraries.values()}
        self._sites = {address: site for address, site in self._sites.items() if site.library in current}

    def _jit_site(self, address: int) -> Site:
        name = self._perf_map.name(address)
        frame = Frame(name or "(JIT code)", kind=Kind.NATIVE, code=NativeCode(_JIT_BINARY, "", 0))
        return Site(address, None, None, None, name or "", frame)


def _jit_spans(mappings: list[Mapping], taken: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Code outside binaries, along with the reserved memory after it, which a JIT grows into."""
    spans: list[tuple[int, int]] = []
    for mapping in mappings:
        if "x" in mapping.permissions and not any(
            start < mapping.end and mapping.start < end for start, end in taken
        ):
            spans.append((mapping.start, mapping.end))
        elif spans and spans[-1][1] == mapping.start and mapping.permissions == "---p" and not mapping.inode:
            spans[-1] = spans[-1][0], mapping.end
    return spans
