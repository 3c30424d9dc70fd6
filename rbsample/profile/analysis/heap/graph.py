"""The heap as a graph: every live object, its roots, and the references between them, in flat arrays."""

from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from rbsample.arrays import PIECE_WORDS, Mask, Words, index_in

# The labels of references to what is only a part of its holder, such as the environment of a Proc.
PART, GUESSED_PART, REMOTE_PART = 0, 1, 2
MAX_LABELS = 1 << 20
MAX_ITEMS = (1 << 31) - 1

Held = tuple[int, int]  # a label and an address


class Tier(IntEnum):
    """Paths are sought in this order, so that what a constant holds is not blamed on a passing local."""

    CERTAIN = 0
    THREAD = 1
    GUESSED = 2  # a word of a struct that could be a reference, or a reference that says little
    REMOTE = 3  # a word anywhere in the C memory of an object, which may be stale, weak or a cache
    INTERNAL = 4  # the same in the memory of the VM or of a library


class Labels:
    """The texts that follow a holder's name in a step, such as " @name" or "[]"."""

    def __init__(self) -> None:
        self.texts = ["", "", ""]
        self.tiers = [Tier.CERTAIN, Tier.GUESSED, Tier.REMOTE]
        self._numbers: dict[tuple[str, Tier], int] = {}

    def of(self, text: str, tier: Tier = Tier.CERTAIN) -> int:
        if (text, tier) not in self._numbers:
            if len(self.texts) >= MAX_LABELS - 2 * len(Tier) and text not in ("", " ..."):
                return self.of(" ...", tier)
            self._numbers[text, tier] = len(self.texts)
            self.texts.append(text)
            self.tiers.append(tier)
        return self._numbers[text, tier]


class Root(NamedTuple):
    name: str
    tier: Tier
    held: list[Held]


class Edges(NamedTuple):
    """Those of a node end where those of the next begin."""

    firsts: Words
    targets: Words
    labels: Words

    def slices(self) -> Iterator[tuple[Words, Words, Words]]:
        """Their sources, targets and labels, some at a time."""
        for at in range(0, len(self.targets), PIECE_WORDS):
            end = min(at + PIECE_WORDS, len(self.targets))
            first, last = np.searchsorted(self.firsts, np.array([at, end - 1], np.int32), "right") - 1
            counts = np.diff(self.firsts[first : last + 2].clip(at, end)).astype(np.int64)
            sources = np.repeat(np.arange(first, last + 1, dtype=np.int32), counts)
            yield sources, self.targets[at:end], self.labels[at:end]

    def without(self, is_dropped: Callable[[Words, Words, Words], Mask]) -> "Edges":
        """Overwrites these. `is_dropped` is given each of the `slices`."""
        dropped, count = np.zeros(len(self.firsts), np.int32), 0
        for sources, targets, labels in self.slices():
            mask = is_dropped(sources, targets, labels)
            starts, lengths = _runs(sources[mask])
            dropped[sources[mask][starts] + 1] += lengths
            here = slice(count, count := count + len(mask) - int(lengths.sum()))
            self.targets[here], self.labels[here] = targets[~mask], labels[~mask]
        return Edges(
            self.firsts - np.cumsum(dropped, dtype=np.int32), self.targets[:count], self.labels[:count]
        )


class EdgeList:
    """Collects edges in any order. Those of one source keep theirs."""

    def __init__(self) -> None:
        self.count = 0
        self._parts: list[tuple[Words, Words, Words]] = []
        self._latest: list[tuple[Words, Words, Words]] = []
        self._packed = 0

    def add(self, sources: Words, targets: Words, labels: Words | int) -> None:
        self._latest.append((sources, targets, np.broadcast_to(labels, len(sources))))
        self.count += len(sources)
        if self.count - self._packed > PIECE_WORDS or len(self._latest) > 1000:
            self._pack()

    def parts(self) -> list[tuple[Words, Words, Words]]:
        """The sources, targets and labels so far."""
        self._pack()
        return self._parts

    def sorted(self, nodes: int, addresses: Words | None = None, label_type: type = np.int32) -> Edges:
        """Empties the list. With `addresses`, the targets are looked up there, and dropped if absent."""
        self._pack()
        firsts = np.zeros(nodes + 1, np.int32)
        for index, (sources, targets, labels) in enumerate(self._parts):
            if addresses is not None:
                # A negative one is the number of a node already.
                targets = np.where(targets < 0, ~targets, index_in(addresses, targets)).astype(np.int32)
                kept = (targets >= 0) & (targets != sources)
                sources, targets, labels = self._parts[index] = sources[kept], targets[kept], labels[kept]
            starts, lengths = _runs(sources)
            firsts[sources[starts] + 1] += lengths
        np.cumsum(firsts, out=firsts)
        edges = Edges(firsts, np.empty(firsts[-1], np.int32), np.empty(firsts[-1], label_type))
        places = firsts[:-1].copy()
        self._parts.reverse()
        while self._parts:
            sources, targets, labels = self._parts.pop()
            starts, lengths = _runs(sources)
            at = np.repeat(places[sources[starts]] - starts, lengths) + np.arange(len(sources))
            edges.targets[at], edges.labels[at] = targets, labels
            places[sources[starts]] += lengths
        return edges

    def _pack(self) -> None:
        if self._latest:
            sources, targets, labels = map(np.concatenate, zip(*self._latest, strict=True))
            order = np.argsort(sources, kind="stable")
            labels = labels[order].astype(np.min_scalar_type(-1 - int(labels.max(initial=0))))
            self._parts.append((sources[order].astype(np.int32), targets[order], labels))
        self._latest, self._packed = [], self.count


def _runs(ordered: Words) -> tuple[Words, Words]:
    starts = np.flatnonzero(np.diff(ordered, prepend=-1))
    return starts, np.diff(starts, append=len(ordered)).astype(np.int32)


class Objects(NamedTuple):
    """In order of address."""

    addresses: Words
    classes: Words  # indexes of a graph's names
    sizes: Words  # with their C memory
    is_old: Mask


class Graph(NamedTuple):
    """Its nodes are the objects, then the roots, and last the top, which refers to every root."""

    objects: Objects
    root_names: list[str]
    edges: Edges
    labels: Labels
    class_names: list[str]  # two classes may have one name, as when code is reloaded

    @property
    def object_count(self) -> int:
        return len(self.objects.addresses)

    @property
    def top(self) -> int:
        return self.object_count + len(self.root_names)


def link(
    objects: Objects, references: EdgeList, roots: list[Root], labels: Labels, names: list[str]
) -> Graph:
    """`references` lead from the numbers of objects to addresses."""
    count = len(objects.addresses)
    numbers = count + np.arange(len(roots))
    held = np.array([each for root in roots for each in root.held], np.uint64).view(np.int64).reshape(-1, 2)
    sources = np.repeat(numbers, np.array([len(root.held) for root in roots], np.int64))
    references.add(sources, np.maximum(held[:, 1], 0), held[:, 0])
    tiers = np.array([labels.of("", root.tier) for root in roots], np.int64)
    references.add(np.full(len(roots), count + len(roots)), ~numbers, tiers)
    edges = references.sorted(count + len(roots) + 1, objects.addresses)
    return Graph(objects, [root.name for root in roots], edges, labels, names)
