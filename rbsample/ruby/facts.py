"""A cache keyed on addresses that notices when the GC has freed, reused or moved what was there."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from rbsample.target.evidence import Evidence, Witness, joined, outdated

T = TypeVar("T")
Key = tuple[str, int]

_MAX_FACTS = 12_000


class Facts:
    """Each fact keeps every byte that it was decoded from, names and line tables too.

    Addresses alone would not do: reloaded code often lands exactly where the old code was.
    """

    def __init__(self, witness: Witness) -> None:
        self._witness = witness
        self.memory = witness.memory  # what is read through this is no part of a fact's evidence
        self._known: dict[Key, tuple[Any, Evidence]] = {}
        self._trusted: dict[Key, tuple[Any, Evidence]] = {}
        self._used: set[Key] = set()

    def doubt(self) -> None:
        """Check each fact again before its next use."""
        self._used.update(self._trusted)
        self._trusted.clear()

    def forget_unused(self) -> None:
        """Drops what has not been used since the last call: code that was replaced leaves dead facts."""
        self.doubt()
        self._known = {key: fact for key, fact in self._known.items() if key in self._used}
        self._used = set()

    def inherit(self, parent: "Facts") -> None:
        self._known = dict(parent._known)

    def get(self, kind: str, address: int, decode: Callable[[int], T]) -> T:
        key = (kind, address)
        fact = self._trusted.get(key)
        if fact is None:
            fact = self._known.get(key)
            if fact is None or not fact[1].holds(self.memory):
                fact = self.learn(decode, address)
                if len(self._known) >= _MAX_FACTS:
                    self.forget_unused()
                    if len(self._known) > _MAX_FACTS // 2:
                        self._known.clear()
                self._known[key] = fact
            self._trusted[key] = fact
        if self._witness.seen is not None:  # the fact that is being learned rests on this one
            self._witness.seen.append(fact[1])
        value: T = fact[0]
        return value

    def knows(self, kind: str, address: int) -> bool:
        """Whether there is such a fact that needs no checking."""
        return (kind, address) in self._trusted

    def check(self, keys: Iterable[Key]) -> None:
        """Does for many facts, in one read, what `get` would do for each."""
        known, trusted = self._known, self._trusted
        doubted = [key for key in keys if key not in trusted and key in known]
        if len(doubted) > 1:
            facts = [known[key] for key in doubted]
            changed = outdated(self.memory, [fact[1] for fact in facts])
            trusted.update(zip(doubted, facts, strict=True))
            for index in changed:
                del known[doubted[index]], trusted[doubted[index]]

    def learn(self, decode: Callable[[int], T], address: int) -> tuple[T, Evidence]:
        witness = self._witness
        outer = witness.seen
        seen: list[Any] = []
        witness.seen = seen
        try:
            return decode(address), joined(seen)
        finally:
            witness.seen = outer
