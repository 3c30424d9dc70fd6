"""The bytes that something was decoded from. While they read the same, it still holds."""

from collections.abc import Sequence
from typing import NamedTuple

from rbsample.target.memory import SPAN, BadMemory, Memory, Span


class Fingerprint(NamedTuple):
    spans: bytes  # packed
    data: bytes

    def holds(self, memory: Memory) -> bool:
        try:
            return not self.spans or memory.read_packed(self.spans, len(self.data)) == self.data
        except BadMemory:
            return False

    def pieces(self) -> dict[Span, bytes]:
        pieces, start = {}, 0
        for address, size in SPAN.iter_unpack(self.spans):
            pieces[address, size] = self.data[start : start + size]
            start += size
        return pieces


NO_FINGERPRINT = Fingerprint(b"", b"")


def joined(parts: Sequence[tuple[bytes, bytes]]) -> Fingerprint:
    return Fingerprint(*map(b"".join, zip(*parts, strict=True))) if parts else NO_FINGERPRINT


class TracingMemory(Memory):
    """Notes what is read through it, while `trace` is a list."""

    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self.trace: list[tuple[bytes, bytes]] | None = None
        self.earlier: dict[Span, bytes] = {}  # these spans read as they were at an earlier moment

    def read(self, address: int, size: int) -> bytes:
        data = (self.earlier and self.earlier.get((address, size))) or self.memory.read(address, size)
        if self.trace is not None:
            self.trace.append((SPAN.pack(address, size), data))
        return data
