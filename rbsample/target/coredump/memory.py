"""The memory that a core file holds."""

import os
from bisect import bisect_right
from collections.abc import Callable
from typing import BinaryIO

from rbsample.target.elf import records as elf
from rbsample.target.memory import MAX_READ, BadMemory, Memory


class NotDumped(BadMemory):
    """The core file lacks that memory, and no binary at hand supplies it."""


class CoreMemory(Memory):
    def __init__(
        self, file: BinaryIO, loads: list[elf.Segment], omitted: Callable[[int, int], bytes] | None = None
    ) -> None:
        """`omitted(address, size)` supplies up to `size` bytes that were not dumped, or none."""
        self._file = file
        self._loads = [load for load in loads if load.file_size]
        self._starts = [load.address for load in self._loads]
        self._omitted = omitted

    def read(self, address: int, size: int) -> bytes:
        if address < 0 or not 0 <= size <= MAX_READ:
            raise BadMemory("an address or size out of range")
        parts = []
        while size:
            part = self.read_some(address, size)
            if not part:
                raise NotDumped(f"the core file lacks the memory at {address:#x}")
            parts.append(part)
            address += len(part)
            size -= len(part)
        return b"".join(parts)

    def read_some(self, address: int, size: int) -> bytes:
        """Up to `size` bytes, all from one place."""
        following = bisect_right(self._starts, address)
        if following:
            load = self._loads[following - 1]
            if (within := address - load.address) < load.file_size:
                return read_at(self._file, load.offset + within, min(size, load.file_size - within))
        if following < len(self._starts):
            size = min(size, self._starts[following] - address)
        return self._omitted(address, size) if self._omitted else b""


def read_at(file: BinaryIO, offset: int, size: int) -> bytes:
    try:
        return os.pread(file.fileno(), size, offset)
    except (OSError, OverflowError):
        return b""
