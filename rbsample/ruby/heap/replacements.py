"""Finds the paths that a walk missed because a holder was replaced meanwhile, as `@list += [item]` does.

The walk read the new holder's slot before it was made, or after it was dropped. So the references that led
to no old object are read again, and followed at once.
"""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from rbsample.arrays import Words, index_in, joined
from rbsample.profile.analysis.heap.graph import EdgeList, Graph, Objects, Tier
from rbsample.profile.analysis.heap.search import UNREACHED, search_from_roots
from rbsample.ruby.heap.contents import Contents
from rbsample.ruby.heap.pages import Batch, read_slots
from rbsample.ruby.heap.references import References, keep_pointers
from rbsample.ruby.heap.roots import Roots
from rbsample.target.spans import SpanSet

_FEW = 20  # old objects without a path, which are not worth a second look
_TRIES, _MOST_MISSES, _DEPTH = 8, 3, 3  # a holder may be freed before even this reads it
_MOST_OBJECTS = 20_000  # that are read again at once
_HOLDER_TYPES = ("ARRAY", "HASH", "OBJECT", "STRUCT", "DATA", "IMEMO")


class _Edges(NamedTuple):
    sources: Words  # nodes; those past the graph's top are replacements
    words: Words
    labels: Words


class Replacements:
    def __init__(
        self, contents: Contents, references: References, roots: Roots, list_pages: Callable[[], SpanSet]
    ) -> None:
        self._contents, self._references, self._roots = contents, references, roots
        self._list_pages = list_pages

    def added_to(self, graph: Graph, holders: Words) -> Graph:
        """`holders`: the old objects that referred to others than old ones."""
        self._graph, tree = graph, search_from_roots(graph)
        is_reached = (tree.parents != UNREACHED) & (tree.tiers < Tier.REMOTE)  # or the path may be stale
        del tree
        self._is_missed = np.append(graph.objects.is_old & ~is_reached[: graph.object_count], False)
        self._classes: list[Words] = []  # of the replacements
        self._found: list[_Edges] = []  # whose words are nodes
        holders = holders[is_reached[holders]][:_MOST_OBJECTS]
        misses = 0
        for _ in range(_TRIES):
            if np.count_nonzero(self._is_missed) < _FEW or misses == _MOST_MISSES:
                break
            missed = np.count_nonzero(self._is_missed)
            self._pages = self._list_pages()  # a growing heap puts the replacements in new ones
            for edges in chain(self._from_roots(), self._read(graph.objects.addresses[holders], holders)):
                self._follow(edges, _DEPTH)
            misses += int(missed - np.count_nonzero(self._is_missed) < _FEW)
        return self._extended() if self._found else graph

    def _from_roots(self) -> Iterator[_Edges]:
        graph = self._graph
        nodes = {name: node for node, name in enumerate(graph.root_names, graph.object_count)}
        for find in (self._roots.globals, self._roots.threads):
            held = [
                (nodes[root.name], word, label)
                for root in find()
                if root.name in nodes
                for label, word in root.held
            ]
            yield _Edges(*np.array(held, np.uint64).view(np.int64).reshape(-1, 3).T)

    def _read(self, addresses: Words, nodes: Words) -> Iterator[_Edges]:
        batch = self._batch(addresses)
        for sources, words, labels in map(
            keep_pointers, self._references.of(batch, self._contents.classes.numbers(batch))
        ):
            yield _Edges(nodes[sources], words, np.broadcast_to(labels, len(words)))

    def _batch(self, addresses: Words) -> Batch:
        slots = read_slots(self._contents.reader, addresses)
        types = slots.flags & self._contents.constants["RUBY_T_MASK"]
        return Batch(slots, types, frozenset(np.unique(types).tolist()), np.zeros(len(types), bool))

    def _follow(self, edges: _Edges, depth: int) -> Words:
        """Keeps the edges that lead to a missed object within `depth` steps, and gives their sources."""
        graph, is_certain = self._graph, np.array(self._graph.labels.tiers)[edges.labels] == Tier.CERTAIN
        targets = index_in(graph.objects.addresses, edges.words)
        is_kept = is_certain & self._is_missed[targets]
        self._is_missed[targets[is_kept]] = False
        is_young = (
            is_certain & ~((targets >= 0) & graph.objects.is_old[targets]) & self._pages.holds(edges.words)
        )
        if depth and 0 < len(young := np.unique(edges.words[is_young])) <= _MOST_OBJECTS:
            holders = self._contents.of_type(batch := self._batch(young), *_HOLDER_TYPES)
            if holders:
                first = graph.top + 1 + sum(map(len, self._classes))
                self._classes.append(self._contents.classes.numbers(batch)[holders.index])
                parts = list(self._read(holders.addresses, first + np.arange(len(holders))))
                useful = self._follow(
                    _Edges(*(joined([part[at] for part in parts]) for at in range(3))), depth - 1
                )
                nodes = first + index_in(holders.addresses, edges.words)
                leads_on = is_young & (nodes >= first) & np.isin(nodes, useful)
                targets[leads_on], is_kept[leads_on] = nodes[leads_on], True
        if is_kept.any():
            self._found.append(_Edges(edges.sources[is_kept], targets[is_kept], edges.labels[is_kept]))
        return np.unique(edges.sources[is_kept])

    def _extended(self) -> Graph:
        """The replacements come after the other objects, and take no bytes: what they replaced has those."""
        graph, count = self._graph, self._graph.object_count
        added = np.unique(joined([each.words[each.words > graph.top] for each in self._found]))

        def renumbered(nodes: Words) -> Words:
            nodes = nodes.astype(np.int64)
            return np.where(
                nodes > graph.top,
                count + np.searchsorted(added, nodes),
                nodes + len(added) * (nodes >= count),
            )

        edges = EdgeList()
        for sources, targets, labels in chain(self._found, graph.edges.slices()):
            edges.add(renumbered(sources), renumbered(targets).astype(np.int32), labels)
        addresses, classes, sizes, is_old = graph.objects
        objects = Objects(
            np.append(addresses, np.full(len(added), np.iinfo(np.int64).max)),
            np.append(classes, joined(self._classes, np.int32)[added - graph.top - 1]),
            np.append(sizes, np.zeros_like(added)),
            np.append(is_old, np.zeros(len(added), bool)),
        )
        return graph._replace(objects=objects, edges=edges.sorted(graph.top + 1 + len(added)))
