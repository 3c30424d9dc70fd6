"""The mappings of an address space, as /proc/PID/maps lists them."""

import os
from typing import NamedTuple

_DELETED = " (deleted)"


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
