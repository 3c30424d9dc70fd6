"""Reads what ObjectSpace.dump_all writes: a line of JSON for each object, and one for each kind of root."""

import json
import re
from array import array
from typing import Any, NamedTuple

import numpy as np

from rbsample.arrays import Words
from rbsample.errors import RecordingError
from rbsample.profile.io.limits import Limit
from rbsample.profile.io.streams import CutShort, Stream, lines
from rbsample.profile.text import escape_control_chars

LINE = Limit(1 << 30, "bytes in a line of a heap dump")  # an Array lists all its items
NAMES = Limit(4_000_000, "classes and allocation sites")

_START = re.compile(rb'\s*\{\s*"(?:address"\s*:\s*"0x|type"\s*:\s*"ROOT")')
_NO_OBJECTS = ("SHAPE", "NONE", "ZOMBIE", "MOVED")
_BASE_BYTES, _OBJECT_BYTES, _REFERENCE_BYTES = 80_000_000, 100, 28
_MAX_NAME, _MAX_SIZE = 1000, 1 << 40
_MOST_BAD_LINES = 1000

_decode = json.JSONDecoder(strict=False).decode


class Module(NamedTuple):
    name: str  # "" if it has none. Before 3.1 a singleton class has the name of its real class
    superclass: int  # 0 before 3.1
    is_singleton: bool
    is_included: bool


class HeapDump(NamedTuple):
    """The arrays have an item for each object, in the order of the file."""

    addresses: Words
    classes: Words  # addresses, or 0
    kinds: Words  # indexes of `kind_names`
    sizes: Words
    is_old: Words
    sites: Words  # indexes of `places`, whose first is ""
    reference_counts: Words
    references: Words  # those of all objects, end to end
    kind_names: list[str]  # such as "ARRAY", or for the VM's own objects "iseq"
    places: list[str]
    modules: dict[int, Module]
    roots: dict[str, list[int]]
    notes: list[str]


def is_heap_dump(stream: Stream) -> bool:
    return bool(_START.match(stream.peek(256)))


def read_heap_dump(stream: Stream, max_bytes: int) -> HeapDump:
    """The values of Strings, which a dump has, are not kept."""
    reader, notes = _Reader(), []
    bad: list[int] = []
    try:
        for number, line in lines(stream, LINE):
            try:
                reader.add(_decode(line.decode(errors="replace")))
            except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
                if not line.endswith((b"\n", b"\r")):
                    raise CutShort from None
                bad.append(number)
                if len(bad) > max(_MOST_BAD_LINES, number // 2):
                    raise RecordingError(
                        f"most of its lines are not objects, from line {bad[0]:,} on"
                    ) from None
            if reader.needed_bytes > max_bytes:
                raise RecordingError(
                    f"it would take more memory than the limit of {max_bytes / 1e6:,.0f} MB",
                    "Raise that with --max-memory if the machine can spare it.",
                )
    except CutShort:
        notes.append("The dump is cut short, so some objects and paths are missing.")
    if bad:
        notes.append(f"{len(bad):,} of the dump's lines could not be read, from line {bad[0]:,} on.")
    return reader.finish(notes)


class _Reader:
    def __init__(self) -> None:
        self._rows, self._references = array("q"), array("q")
        self._kinds: dict[str, int] = {}
        self._places: dict[tuple[str, int], int] = {("", 0): 0}
        self._modules: dict[int, Module] = {}
        self._roots: dict[str, list[int]] = {}

    @property
    def needed_bytes(self) -> int:
        return _BASE_BYTES + _OBJECT_BYTES * len(self._rows) // 7 + _REFERENCE_BYTES * len(self._references)

    def add(self, entry: dict[str, Any]) -> None:
        """Adds all of an entry or, if it raises, nothing."""
        kind, get = entry["type"], entry.get
        if kind in _NO_OBJECTS:
            return
        references = array("q", [int(each, 16) for each in get("references", ())])
        if kind == "ROOT":
            self._roots.setdefault(_text(entry["root"]), []).extend(each for each in references if each > 0)
            return
        address, size = int(entry["address"], 16), get("memsize", 0)
        if address <= 0 or not 0 <= size < _MAX_SIZE:
            raise ValueError
        place = get("file", "")[:_MAX_NAME], int(get("line", 0))
        name = get("imemo_type", "imemo") if kind == "IMEMO" else kind
        row = (
            address,
            0 if kind in ("IMEMO", "ICLASS", "NODE") else int(get("class", "0"), 16),
            self._kinds.setdefault(name[:_MAX_NAME] + "", len(self._kinds)),
            size,
            bool(get("flags", {}).get("old")),
            self._places.setdefault((place[0] + "", place[1]), len(self._places)),
            len(references),
        )
        packed = array("q", row)
        if kind in ("CLASS", "MODULE", "ICLASS"):
            superclass, is_singleton = int(get("superclass", "0"), 16), bool(get("singleton"))
            self._modules[address] = Module(
                _text(get("name", "")), superclass, is_singleton, kind == "ICLASS"
            )
        NAMES.check(len(self._modules) + len(self._places) + len(self._kinds))
        self._rows += packed
        self._references += references

    def finish(self, notes: list[str]) -> HeapDump:
        if not self._rows:
            raise RecordingError(
                "it has no objects", "Close the file after ObjectSpace.dump_all has written it."
            )
        addresses, classes, kinds, sizes, is_old, sites, counts = (
            np.frombuffer(self._rows, np.int64).reshape(-1, 7).T
        )
        return HeapDump(
            addresses,
            classes,
            kinds,
            sizes,
            is_old,
            sites,
            counts,
            np.frombuffer(self._references, np.int64),
            list(map(_text, self._kinds)),
            [path and f"{_text(path)}:{line}" for path, line in self._places],
            self._modules,
            self._roots,
            notes,
        )


def _text(value: str) -> str:
    return escape_control_chars(value[:_MAX_NAME] + "")
