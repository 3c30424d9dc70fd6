"""The one interface to a target's bytes, live or from a core file."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

Span = tuple[int, int]  # address, size

WORD = 8
MAX_READ = 64 << 20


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

    def read_joined(self, spans: Sequence[Span]) -> bytes:
        """The bytes of all spans end to end, read in order and as close in time as can be, or BadMemory."""
        return b"".join([self.read(address, size) for address, size in spans])

    def prepare(self, spans: Sequence[Span]) -> Callable[[], bytes]:
        """`read_joined`, set up once for spans that are read again and again."""
        return lambda: self.read_joined(spans)
