"""A cache keyed on addresses that notices when the GC has freed, reused or moved what was there."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from rbsample.target.evidence import Evidence, Witness, joined, outdated

T = TypeVar("T")
Key = tuple[str, int]

_MAX_FACTS = 12_000


@dataclass(eq=False, slots=True)
class Fact:
    value: Any
    evidence: Evidence
    is_old: bool  # its object is in the old generation, which a minor collection leaves alone
    premises: list["Fact"]  # the facts that it was decoded with, such as its class's name


def _with_premises(facts: Iterable[Fact]) -> set[Fact]:
    return {each for fact in facts for each in (fact, *fact.premises)}


class Facts:
    """Each fact keeps the bytes that it was decoded from, down to those of its names.

    Addresses alone would not do: reloaded code often lands exactly where the old code was.
    """

    def __init__(self, witness: Witness, promoted_flags: int) -> None:
        self.memory = witness.memory  # what is read through this is no part of a fact's evidence
        self._witness = witness
        self._promoted = promoted_flags
        self._young: list[Key] = []  # among the trusted
        self._known: dict[Key, Fact] = {}
        self._trusted: dict[Key, Fact] = {}
        self._sound: set[Fact] = set()  # whose own evidence has held since the last doubt
        self._used: set[Key] = set()
        self._premises: list[Fact] = []

    def doubt(self) -> None:
        """Check each fact again before its next use."""
        self._used.update(self._trusted)
        self._trusted.clear()
        self._sound.clear()
        self._young.clear()

    def doubt_young(self) -> bool:
        """As `doubt`, for the facts that a minor collection could have ended. False if there are none."""
        young, self._young = self._young, []
        self._used.update(young)
        self._sound.clear()
        for key in young:
            self._trusted.pop(key, None)
        return bool(young)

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

    def trusted(self, kind: str, address: int) -> Fact | None:
        return self._trusted.get((kind, address))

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
        self._young += [key for key, fact in doubted.items() if not fact.is_old]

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

    def _learn(self, key: Key, decode: Callable[[int], object]) -> Fact:
        outer, self._premises = self._premises, []
        try:
            value, evidence = self.witnessed(lambda: decode(key[1]))
            flags = evidence.data[0] if evidence.data else 0  # every decoder starts at its object's flags
            fact = Fact(value, evidence, flags & self._promoted == self._promoted, self._premises)
        finally:
            self._premises = outer
        if len(self._known) >= _MAX_FACTS:
            self.forget_unused()
            self._young.append(key)  # whatever was young is no longer listed, so the next doubt must count
            if len(self._known) > _MAX_FACTS // 2:
                self._known.clear()
        self._known[key] = self._trusted[key] = fact
        self._sound.add(fact)
        if not fact.is_old:
            self._young.append(key)
        return fact
