"""The bytes that a conclusion was drawn from. While they read the same, it holds."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from rbsample.target.memory import SPAN, BadMemory, Memory


class Evidence(NamedTuple):
    spans: bytes  # packed
    data: bytes

    def holds(self, memory: Memory) -> bool:
        try:
            return memory.read_packed(self.spans, len(self.data)) == self.data
        except BadMemory:
            return False


NO_EVIDENCE = Evidence(b"", b"")


def joined(pieces: Sequence[Evidence]) -> Evidence:
    return Evidence(*map(b"".join, zip(*pieces, strict=True))) if pieces else NO_EVIDENCE


def outdated(memory: Memory, pieces: Sequence[Evidence]) -> list[int]:
    """The indexes of the pieces that no longer hold."""
    if not pieces:
        return []
    spans, expected = zip(*pieces, strict=True)
    *starts, size = accumulate(map(len, expected), initial=0)
    try:
        data = memory.read_packed(b"".join(spans), size)
    except BadMemory:
        if len(pieces) == 1:
            return [0]
        half = len(pieces) // 2
        return outdated(memory, pieces[:half]) + [half + index for index in outdated(memory, pieces[half:])]
    return [index for index, holds in enumerate(map(data.startswith, expected, starts)) if not holds]


class Witness(Memory):
    """Memory that notes what is read through it."""

    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self.seen: list[tuple[bytes, bytes]] | None = None

    def read(self, address: int, size: int) -> bytes:
        data = self.memory.read(address, size)
        if self.seen is not None:
            self.seen.append((SPAN.pack(address, size), data))
        return data
