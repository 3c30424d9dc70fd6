"""The one interface to a target's bytes, live or from a core file."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from itertools import pairwise, takewhile

Span = tuple[int, int]  # address, size

SPAN = struct.Struct("<QQ")  # a struct iovec
WORD = 8
MAX_READ = 64 << 20

_PAGE = 4096


class BadMemory(Exception):
    """The target's memory is unmapped there, or does not hold what it should."""


class TargetGone(Exception):
    """The process has exited, or may no longer be read."""


class Memory(ABC):
    @abstractmethod
    def read(self, address: int, size: int) -> bytes:
        """Exactly `size` bytes, or BadMemory. Any address and size may be passed."""

    def word(self, address: int) -> int:
        return int.from_bytes(self.read(address, WORD), "little")

    def try_read(self, address: int, size: int) -> bytes | None:
        try:
            return self.read(address, size)
        except BadMemory:
            return None

    def read_each(self, spans: Sequence[Span]) -> list[bytes | None]:
        """The bytes of each span, or None for one that can't be read."""
        return [self.try_read(address, size) for address, size in spans]

    def read_packed(self, spans: bytes, size: int) -> bytes:
        """The `size` bytes of packed spans end to end, read in order and as close in time as can be."""
        return b"".join([self.read(*span) for span in SPAN.iter_unpack(spans)])

    def read_prefix(self, address: int, size: int) -> bytes:
        """The bytes up to the first page that can't be read."""
        starts = [address, *range(address - address % _PAGE + _PAGE, address + size, _PAGE)]
        pieces = self.read_each([(start, end - start) for start, end in pairwise([*starts, address + size])])
        return b"".join(filter(None, takewhile(bool, pieces)))


def pack_spans(spans: Iterable[Span]) -> bytes:
    """Spans as the kernel takes them. Packed spans can be joined, and kept for the next read."""
    try:
        return b"".join([SPAN.pack(*span) for span in spans])
    except struct.error:
        raise BadMemory("an address or size out of range") from None
