"""A cache keyed on addresses that notices when the GC has freed, reused or moved what was there."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from rbsample.target.evidence import Evidence, Witness, joined, outdated

T = TypeVar("T")
Key = tuple[str, int]

_MAX_FACTS = 12_000


@dataclass(eq=False, slots=True)
class _Fact:
    value: Any
    evidence: Evidence
    premises: list["_Fact"]  # the facts that it was decoded with, such as its class's name


def _with_premises(facts: Iterable[_Fact]) -> set[_Fact]:
    return {each for fact in facts for each in (fact, *fact.premises)}


class Facts:
    """Each fact keeps the bytes that it was decoded from, down to those of its names.

    Addresses alone would not do: reloaded code often lands exactly where the old code was.
    """

    def __init__(self, witness: Witness) -> None:
        self.memory = witness.memory  # what is read through this is no part of a fact's evidence
        self._witness = witness
        self._known: dict[Key, _Fact] = {}
        self._trusted: dict[Key, _Fact] = {}
        self._sound: set[_Fact] = set()  # whose own evidence has held since the last doubt
        self._used: set[Key] = set()
        self._premises: list[_Fact] = []

    def doubt(self) -> None:
        """Check each fact again before its next use."""
        self._used.update(self._trusted)
        self._trusted.clear()
        self._sound.clear()

    def forget_unused(self) -> None:
        """Drops what has not been used since the last call: code that was replaced leaves dead facts."""
        self.doubt()
        self._known = {key: fact for key, fact in self._known.items() if key in self._used}
        self._used = set()

    def inherit(self, parent: "Facts") -> None:
        self._known = dict(parent._known)

    def get(self, kind: str, address: int, decode: Callable[[int], T]) -> T:
        key = (kind, address)
        if key not in self._trusted and key in self._known:
            self.check((key,))
        fact = self._trusted.get(key) or self._learn(key, decode)
        if self._witness.seen is not None:
            self._premises += (fact, *fact.premises)
        value: T = fact.value
        return value

    def trusted(self, kind: str, address: int) -> object:
        """The value of a fact that needs no checking, or None."""
        fact = self._trusted.get((kind, address))
        return fact and fact.value

    def check(self, keys: Iterable[Key]) -> None:
        """Trusts those of the facts that still hold and drops the others, in one read."""
        known, trusted, sound = self._known, self._trusted, self._sound
        doubted = {key: known[key] for key in keys if key not in trusted and key in known}
        if not doubted:
            return
        due = list(_with_premises(doubted.values()) - sound)
        failed = {due[index] for index in outdated(self.memory, [fact.evidence for fact in due])}
        sound.update(due)
        if failed:
            sound -= failed
            for key, fact in list(doubted.items()):
                if fact in failed or not failed.isdisjoint(fact.premises):
                    del known[key], doubted[key]
        trusted.update(doubted)

    def evidence_of(self, keys: Iterable[Key]) -> Evidence:
        facts = [self._trusted[key] for key in keys if key in self._trusted]
        return joined([each.evidence for each in _with_premises(facts)])

    def witnessed(self, decode: Callable[[], T]) -> tuple[T, Evidence]:
        """What `decode` gives, and all that it read."""
        witness = self._witness
        outer = witness.seen
        seen: list[Any] = []
        witness.seen = seen
        try:
            return decode(), joined(seen)
        finally:
            witness.seen = outer

    def _learn(self, key: Key, decode: Callable[[int], object]) -> _Fact:
        outer, self._premises = self._premises, []
        try:
            fact = _Fact(*self.witnessed(lambda: decode(key[1])), self._premises)
        finally:
            self._premises = outer
        if len(self._known) >= _MAX_FACTS:
            self.forget_unused()
            if len(self._known) > _MAX_FACTS // 2:
                self._known.clear()
        self._known[key] = self._trusted[key] = fact
        self._sound.add(fact)
        return fact
