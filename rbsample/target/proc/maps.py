"""An address space: its mappings, as /proc/PID/maps lists them, and which of their pages exist."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from rbsample.target.memory import Span

_DELETED = " (deleted)"
_PAGE = os.sysconf("SC_PAGESIZE")
_PAGEMAP_ENTRY = 8
_PAGES_PER_READ = 1 << 16
_PRESENT_OR_SWAPPED = re.compile(rb"[\x40-\xff]+")  # the top byte of each entry


class Mapping(NamedTuple):
    start: int
    end: int
    permissions: str  # such as "r-xp"
    offset: int
    device: int  # as in st_dev; 0 in a core file
    inode: int  # 0 for anonymous memory, and in a core file
    path: str  # untrusted text; "" or a name such as "[heap]" for anonymous memory
    deleted: bool


def parse_maps(text: bytes) -> list[Mapping]:
    """psutil reads smaps instead, for which the kernel walks every page table under the target's lock."""
    mappings = []
    for line in text.split(b"\n"):
        if not line:
            continue
        span, permissions, offset, device, inode, *name = line.split(None, 5)
        start, end = span.split(b"-")
        major, minor = device.split(b":")
        # A newline is the only character that the kernel escapes here.
        path, deleted = split_deleted(os.fsdecode(name[0].replace(b"\\012", b"\n"))) if name else ("", False)
        mappings.append(
            Mapping(
                int(start, 16),
                int(end, 16),
                permissions.decode(),
                int(offset, 16),
                os.makedev(int(major, 16), int(minor, 16)),
                int(inode),
                path,
                deleted,
            )
        )
    return mappings


def split_deleted(path: str) -> tuple[str, bool]:
    """A path without the mark that the kernel puts on an unlinked file, and whether it had one."""
    return path.removesuffix(_DELETED), path.endswith(_DELETED)


def populated_spans(pid: int, start: int, end: int) -> Iterator[Span]:
    """The pages that exist, or the whole range if the kernel does not tell.

    Reading a page that does not exist would make the kernel map it for the target.
    """
    try:
        with open(f"/proc/{pid}/pagemap", "rb", buffering=0) as pagemap:
            while start < end:
                count = min((end - start) // _PAGE, _PAGES_PER_READ)
                entries = os.pread(pagemap.fileno(), count * _PAGEMAP_ENTRY, start // _PAGE * _PAGEMAP_ENTRY)
                for run in _PRESENT_OR_SWAPPED.finditer(entries[_PAGEMAP_ENTRY - 1 :: _PAGEMAP_ENTRY]):
                    yield start + run.start() * _PAGE, len(run[0]) * _PAGE
                start += count * _PAGE
    except OSError:
        yield start, end - start
