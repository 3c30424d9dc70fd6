"""Which pages of a process exist. Reading one that does not would make the kernel map it for the target."""

import os
import re
from collections.abc import Iterator

from rbsample.target.memory import Span

_PAGE = os.sysconf("SC_PAGESIZE")
_ENTRY = 8
_PAGES_PER_READ = 1 << 16
_PRESENT_OR_SWAPPED = re.compile(rb"[\x40-\xff]+")  # the top byte of each entry


def populated_spans(pid: int, start: int, end: int) -> Iterator[Span]:
    """The whole range where the kernel does not tell."""
    try:
        with open(f"/proc/{pid}/pagemap", "rb", buffering=0) as pagemap:
            while start < end:
                count = min((end - start) // _PAGE, _PAGES_PER_READ)
                entries = os.pread(pagemap.fileno(), count * _ENTRY, start // _PAGE * _ENTRY)
                for run in _PRESENT_OR_SWAPPED.finditer(entries[_ENTRY - 1 :: _ENTRY]):
                    yield start + run.start() * _PAGE, len(run[0]) * _PAGE
                start += count * _PAGE
    except OSError:
        yield start, end - start
