"""The names of classes, cached by address."""

from collections.abc import Callable
from typing import Any, TypeVar

from rbsample.target.fingerprint import Fingerprint, TracingMemory, joined

T = TypeVar("T")
_Key = tuple[str, int]  # a kind and an address
_Entry = tuple[Any, Fingerprint]

_MAX_ENTRIES = 12_000


class NameCache:
    """Each entry keeps its fingerprint, since reloaded code often lands exactly where the old code was."""

    def __init__(self, traced: TracingMemory) -> None:
        self.traced = traced
        self.memory = traced.memory  # what is read through this is no part of a fingerprint
        self._entries: dict[_Key, _Entry] = {}
        self._checked: dict[_Key, tuple[int, _Entry]] = {}  # with the epoch in which it was found to hold
        self._epoch = 0

    def invalidate(self) -> None:
        """Each entry is checked again before its next use."""
        self._epoch += 1

    def inherit(self, parent: "NameCache") -> None:
        self._entries = parent._entries  # an entry is checked in each process that uses it

    def get(self, kind: str, address: int, decode: Callable[[int], T]) -> T:
        checked = self._checked.get(key := (kind, address))
        entry: tuple[T, Fingerprint] = (
            checked[1] if checked and checked[0] == self._epoch else self._check(key, decode)
        )
        value, fingerprint = entry
        if self.traced.trace is not None:
            self.traced.trace.append(fingerprint)
        return value

    def fingerprinted(self, decode: Callable[[], T]) -> tuple[T, Fingerprint]:
        """What `decode` gives, and all that it read, through this cache too."""
        outer, self.traced.trace = self.traced.trace, []
        try:
            return decode(), joined(self.traced.trace)
        finally:
            self.traced.trace = outer

    def _check(self, key: _Key, decode: Callable[[int], object]) -> _Entry:
        for table in (self._entries, self._checked):
            if len(table) >= _MAX_ENTRIES:
                table.clear()
        entry = self._entries.get(key)
        if entry is None or not entry[1].holds(self.memory):
            entry = self._entries[key] = self.fingerprinted(lambda: decode(key[1]))
        self._checked[key] = self._epoch, entry
        return entry
