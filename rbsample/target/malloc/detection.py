"""Tells which allocator a process uses."""

import os
import re
from typing import NamedTuple

from rbsample.profile.text import escape_control_chars
from rbsample.target.base import Target
from rbsample.target.bulk import BulkReader
from rbsample.target.elf.binary import Binary
from rbsample.target.malloc.glibc import Glibc
from rbsample.target.malloc.jemalloc import Jemalloc
from rbsample.target.malloc.model import Allocator
from rbsample.target.memory import Memory
from rbsample.target.residency import Residency
from rbsample.target.spans import SpanSet

GLIBC, JEMALLOC = "glibc", "jemalloc"

# A function that only that allocator exports.
_SIGNS = {
    GLIBC: "gnu_get_libc_version",
    JEMALLOC: "mallctl",
    "tcmalloc": "tc_malloc",
    "mimalloc": "mi_malloc",
}
_MAX_LIBC_DATA = 1 << 20


class Malloc(NamedTuple):
    name: str
    binary: Binary | None

    def open(self, memory: Memory, residency: Residency, others: SpanSet) -> Allocator | None:
        """None if its structs are not known. `others`: memory that it is known not to have mapped."""
        if self.binary and self.name == GLIBC:
            return Glibc(memory, self.binary, residency, others)
        if self.binary and self.name == JEMALLOC:
            return Jemalloc(memory, self.binary, residency)
        return None


def find_malloc(target: Target) -> Malloc:
    """A library that exports malloc may have been loaded too late to count. The C library calls the one."""
    exporters = [binary for binary in target.binaries() if binary.exported("malloc")]
    libc = next((binary for binary in exporters if binary.exported("printf")), None)
    others = (each for each in exporters if each is not libc and (not libc or _calls(target, libc, each)))
    binary = next(others, libc)
    return Malloc(_name(binary) if binary else "unknown", binary)


def _calls(target: Target, libc: Binary, other: Binary) -> bool:
    """The dynamic linker of an older glibc exports a small malloc of its own, which this rules out too."""
    data = SpanSet.of((start, start + min(size, _MAX_LIBC_DATA)) for start, size in libc.data_spans()[:2])
    reader = BulkReader(target.memory)
    return any(
        len(places)
        for symbol in filter(None, map(other.exported, ("malloc", "free")))
        for places, _ in reader.scan(data, symbol.address, symbol.address + 1)
    )


def _name(binary: Binary) -> str:
    for name, sign in _SIGNS.items():
        if binary.exported(sign):
            return name
    file = os.path.basename(binary.path)
    return "musl" if "musl" in file else escape_control_chars(re.sub(r"^lib|\.so.*", "", file))
