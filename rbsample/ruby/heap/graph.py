"""Builds the graph of a process's heap from the batches of a walk."""

from collections.abc import Callable

import numpy as np

from rbsample.arrays import Mask, Words, index_in, joined
from rbsample.errors import AttachError
from rbsample.profile.analysis.heap.graph import (
    MAX_ITEMS,
    PART,
    REMOTE_PART,
    EdgeList,
    Graph,
    Labels,
    Objects,
    Root,
    Tier,
    link,
)
from rbsample.ruby.heap.contents import Contents
from rbsample.ruby.heap.data_types import DataTypes
from rbsample.ruby.heap.ownership import Owners
from rbsample.ruby.heap.pages import Batch, Walk
from rbsample.ruby.heap.references import References, keep_pointers
from rbsample.ruby.heap.replacements import Replacements
from rbsample.ruby.heap.roots import THE_VM, Roots

_OBJECT_BYTES, _REFERENCE_BYTES = 60, 20  # at the peak, as measured
_PLAIN_TYPES = ("OBJECT", "ARRAY", "HASH", "STRING", "STRUCT", "MATCH")
_FROZEN = 1 << 11


class TooLarge(AttachError):
    """Reading so much would take more memory than it may."""


class GraphBuilder:
    """`room`: the bytes that it may take. `too_large` makes the error for a task that needs more."""

    def __init__(
        self,
        walk: Walk,
        contents: Contents,
        roots: Roots,
        labels: Labels,
        room: int,
        too_large: Callable[[str], TooLarge],
    ) -> None:
        self._walk, self._contents, self._roots, self._labels = walk, contents, roots, labels
        self._references = References(contents, DataTypes(contents), labels, roots)
        self._room, self._too_large = room, too_large
        self._expected = walk.began.stat["heap_live_slots"]
        self._edges = EdgeList()
        self._require_room()
        self._found = [*roots.named(), *roots.internal()]
        self._threads = list(roots.threads())
        # What is never written of these takes no memory.
        self._objects = Objects(
            *(np.empty(walk.most_objects, kind) for kind in (np.int64, np.int32, np.int64, bool))
        )
        self._is_fresh = np.zeros(walk.most_objects, bool)

    @property
    def room(self) -> int:
        """Most objects have a reference to them, so there will be at least about as many."""
        return (
            self._room
            - _OBJECT_BYTES * self._expected
            - _REFERENCE_BYTES * max(self._edges.count, self._expected)
        )

    def add(self, batch: Batch, first: int, classes: Words, sizes: Words) -> None:
        for column, part in zip(
            self._objects, (batch.slots.addresses, classes, sizes, batch.is_old), strict=True
        ):
            column[first : first + len(part)] = part
        if plain := self._contents.of_type(batch, *_PLAIN_TYPES):
            self._is_fresh[first + plain.index] = ~batch.is_old[plain.index] & ~plain.has(_FROZEN)
        self._expected = max(self._expected, first)
        for sources, targets, labels in map(keep_pointers, self._references.of(batch, classes)):
            self._edges.add(first + sources, targets, labels)
            self._require_room()

    def end_walk(self, count: int) -> None:
        addresses, classes, sizes, is_old = self._objects
        self._objects = objects = Objects(addresses[:count], classes[:count], sizes[:count], is_old[:count])
        if self._walk.has_collected:
            self._threads = list(self._roots.lasting(self._threads, objects))

    def finish(self, owners: Owners | None) -> Graph:
        unsettled = self._unsettled() if self._walk.has_allocated else None
        labels, roots, objects = self._labels, [*self._found, *self._threads], self._objects
        if owners:
            np.add.at(objects.sizes, owners.charges.objects, owners.charges.sizes)
            self._edges.add(
                owners.borrowers, ~owners.lenders.astype(np.int64), labels.of(" (C data)", Tier.GUESSED)
            )
            sources, addresses, is_data = owners.mentions
            self._edges.add(
                sources, addresses, np.where(is_data, labels.of(" (C data)", Tier.REMOTE), REMOTE_PART)
            )
            label = labels.of("", Tier.INTERNAL)
            for name, addresses in owners.held_by_libraries.items():
                roots.append(Root(name, Tier.INTERNAL, [(label, each) for each in addresses.tolist()]))
        graph = self._pruned(link(objects, self._edges, roots, labels, self._contents.classes.names))
        if unsettled is None:
            return graph
        replacements = Replacements(self._contents, self._references, self._roots, self._walk.current_pages)
        return replacements.added_to(graph, unsettled)

    def _unsettled(self) -> Words:
        """The old objects that refer to a young one, or to none that the walk saw."""
        objects, is_certain, found = self._objects, np.array(self._labels.tiers) == Tier.CERTAIN, []
        for sources, words, labels in self._edges.parts():
            chosen = objects.is_old[sources] & is_certain[labels]
            targets = index_in(objects.addresses, words[chosen])
            found.append(np.unique(sources[chosen][(targets < 0) | ~objects.is_old[targets]]))
        return np.unique(joined(found))

    def _pruned(self, graph: Graph) -> Graph:
        """The VM's memory is full of stale words, and young objects take the slots of the dead.

        What a live thread holds is the thread's, whoever else refers to it.
        """
        count, labels, roots = graph.object_count, self._labels, len(graph.root_names) + 1
        is_hidden = np.equal(self._contents.classes.addresses, 0)[graph.objects.classes]
        is_fresh = np.append(self._is_fresh[:count] & ~is_hidden, np.zeros(roots, bool))
        is_of_vm = np.append(is_hidden, [*(name == THE_VM for name in graph.root_names), False])
        is_guess = np.array(labels.tiers) >= Tier.REMOTE
        is_guess[[number for number, text in enumerate(labels.texts) if text == " (C data)"]] = True
        threads = [word for root in self._threads for label, word in root.held[:1] if label == PART]
        is_thread = np.zeros(count + roots, bool)
        is_thread[index_in(graph.objects.addresses, np.array(threads, np.uint64).view(np.int64))] = True

        def is_dropped(sources: Words, targets: Words, labels: Words) -> Mask:
            is_stale = is_fresh[targets] & ((labels == REMOTE_PART) | is_guess[labels] & is_of_vm[sources])
            return is_stale | is_thread[targets] & (sources < count)

        return graph._replace(edges=graph.edges.without(is_dropped))

    def _require_room(self) -> None:
        if max(self._expected, self._edges.count) > MAX_ITEMS // 2:
            raise TooLarge(
                f"Paths can be found for at most {MAX_ITEMS // 2:,} objects and as many references."
            )
        if self.room < 0:
            raise self._too_large(f"Finding what holds {self._expected:,} objects")
