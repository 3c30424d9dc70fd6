"""The names of classes and files, cached by address, since much code shares each."""

from collections.abc import Callable
from typing import Any, TypeVar

from rbsample.target.fingerprint import Fingerprint, TracingMemory, joined

T = TypeVar("T")

_MAX_ENTRIES = 12_000


class NameCache:
    """Each entry keeps its fingerprint, since reloaded code often lands exactly where the old code was."""

    def __init__(self, traced: TracingMemory) -> None:
        self.traced = traced
        self.memory = traced.memory  # what is read through this is no part of a fingerprint
        self._entries: dict[tuple[str, int], tuple[Any, Fingerprint]] = {}
        self._checked: set[tuple[str, int]] = set()

    def invalidate(self) -> None:
        """Each entry is checked again before its next use."""
        self._checked.clear()

    def inherit(self, parent: "NameCache") -> None:
        self._entries = parent._entries  # an entry is checked in each process that uses it

    def get(self, kind: str, address: int, decode: Callable[[int], T]) -> T:
        key = (kind, address)
        entry = self._entries.get(key)
        if entry is None or not (key in self._checked or entry[1].holds(self.memory)):
            if len(self._entries) >= _MAX_ENTRIES:
                self._entries.clear()
            entry = self._entries[key] = self.fingerprinted(lambda: decode(address))
        self._checked.add(key)
        if self.traced.trace is not None:
            self.traced.trace.append(entry[1])
        value: T = entry[0]
        return value

    def fingerprinted(self, decode: Callable[[], T]) -> tuple[T, Fingerprint]:
        """What `decode` gives, and all that it read, through this cache too."""
        outer, self.traced.trace = self.traced.trace, []
        try:
            return decode(), joined(self.traced.trace)
        finally:
            self.traced.trace = outer
