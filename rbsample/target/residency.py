"""Which pages of an address space are in RAM, and which have been written at all."""

import os
from typing import NamedTuple

import numpy as np

from rbsample.arrays import Mask, Words, joined
from rbsample.target.base import Target
from rbsample.target.proc.maps import Mapping
from rbsample.target.process import LiveProcess
from rbsample.target.spans import SpanSet

_PAGE = os.sysconf("SC_PAGESIZE")
_ENTRY = 8
_PAGES_PER_READ = 1 << 16
_MOST_PAGES = 1 << 28  # a sanitizer reserves terabytes
_PRESENT, _SWAPPED = 0x80, 0x40  # in the top byte of an entry of pagemap


class Residency(NamedTuple):
    mappings: list[Mapping]
    resident: SpanSet | None  # a core doesn't tell
    written: SpanSet  # all that a scan may read: reading any other page would make the kernel map it

    def anonymous(self, permissions: str = "rw") -> SpanSet:
        return SpanSet.of(
            (each.start, each.end)
            for each in self.mappings
            if is_anonymous(each) and each.permissions.startswith(permissions)
        )


def is_anonymous(mapping: Mapping) -> bool:
    return not mapping.path or mapping.path.startswith(("[heap", "[stack", "[anon"))


def read_residency(target: Target) -> Residency:
    mappings = target.mappings()
    readable = SpanSet.of((each.start, each.end) for each in mappings if each.permissions[0] == "r")
    if isinstance(target, LiveProcess):
        try:
            return Residency(mappings, *_read_pagemap(target.pid, readable))
        except OSError:  # as under gVisor
            pass
    return Residency(mappings, None, readable)


def _read_pagemap(pid: int, spans: SpanSet) -> tuple[SpanSet, SpanSet]:
    resident: list[Words] = []
    written: list[Words] = []
    left = _MOST_PAGES
    with open(f"/proc/{pid}/pagemap", "rb", buffering=0) as pagemap:
        for start, end in sorted(spans, key=lambda span: span[1] - span[0]):
            count = min((end - start) // _PAGE, left)
            left -= count
            for done in range(0, count, _PAGES_PER_READ):
                first = start // _PAGE + done
                data = os.pread(pagemap.fileno(), min(count - done, _PAGES_PER_READ) * _ENTRY, first * _ENTRY)
                flags = np.frombuffer(data, np.uint8)[_ENTRY - 1 :: _ENTRY]
                resident.append(_edges(flags & _PRESENT != 0, first))
                written.append(_edges(flags & (_PRESENT | _SWAPPED) != 0, first))
    return SpanSet(*joined(resident).reshape(-1, 2).T), SpanSet(*joined(written).reshape(-1, 2).T)


def _edges(pages: Mask, first: int) -> Words:
    """Where each run of pages starts and ends, by turns."""
    return (np.flatnonzero(np.diff(pages, prepend=False, append=False)) + first) * _PAGE
