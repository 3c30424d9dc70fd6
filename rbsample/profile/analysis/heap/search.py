"""Breadth-first search, and walks up the tree that it makes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rbsample.arrays import PIECE_WORDS, Mask, Words, joined, pieces, ranges
from rbsample.profile.analysis.heap.graph import PART, Edges, Graph, Tier

UNREACHED = -1

_FEW_EDGES = 64  # for fewer, a Python loop beats NumPy's overhead, as in a linked list


class Level(NamedTuple):
    nodes: Words
    is_chain: bool  # some may be the parents of later ones. Otherwise every parent is in an earlier level


class Search:
    """A node that the search started from is its own parent."""

    def __init__(self, edges: Edges) -> None:
        self.parents = np.full(len(edges.firsts) - 1, UNREACHED, np.int32)
        self.via = np.zeros(len(self.parents), np.int32)  # the edge by which each was reached
        self.levels: list[Level] = []
        self._edges = edges

    def start_at(self, nodes: Words) -> Words:
        """Gives those that had not been reached."""
        nodes = nodes[self.parents[nodes] == UNREACHED]
        self.parents[nodes] = nodes
        return nodes

    def spread(self, frontier: Words, is_open: Mask) -> None:
        """Follows the edges whose labels are open, as far as they lead."""
        firsts = self._edges.firsts
        while len(frontier):
            if len(frontier) <= _FEW_EDGES:
                frontier = self._spread_narrowly(frontier.tolist(), is_open)
            reached = []
            for at in range(0, len(frontier), PIECE_WORDS):
                nodes = frontier[at : at + PIECE_WORDS]
                starts = firsts[nodes].astype(np.int64)
                for piece in pieces(firsts[nodes + 1] - starts):
                    edges = ranges(starts[piece.spans] + piece.first, piece.counts)
                    reached.append(self._follow(np.repeat(nodes[piece.spans], piece.counts), edges, is_open))
            frontier = joined(reached, np.int32)
            self.levels.append(Level(frontier, is_chain=False))

    def border(self, is_open: Mask) -> Words:
        """The nodes that have been reached and have an open edge to one that has not."""
        found = np.zeros(len(self.parents), bool)
        for sources, targets, labels in self._edges.slices():
            found[sources[is_open[labels] & (self.parents[targets] == UNREACHED)]] = True
        return np.flatnonzero(found & (self.parents != UNREACHED))

    def _follow(self, sources: Words, edges: Words, is_open: Mask) -> Words:
        targets = self._edges.targets[edges]
        new = np.flatnonzero((self.parents[targets] == UNREACHED) & is_open[self._edges.labels[edges]])
        self.via[targets[new[::-1]]] = edges[new[::-1]]  # so the first edge to each is the one that stays
        new = new[self.via[targets[new]] == edges[new]]
        self.parents[targets[new]] = sources[new]
        return targets[new]

    def _spread_narrowly(self, frontier: list[int], is_open: Mask) -> Words:
        """Goes on for as long as each level is small, and gives the first that is not."""
        firsts, targets, labels = (each.data for each in self._edges)
        parents, via, opens, reached = self.parents.data, self.via.data, is_open.data, []
        while frontier and sum([firsts[each + 1] - firsts[each] for each in frontier]) <= _FEW_EDGES:
            sources, frontier = frontier, []
            for source in sources:
                for edge in range(firsts[source], firsts[source + 1]):
                    if parents[target := targets[edge]] == UNREACHED and opens[labels[edge]]:
                        parents[target], via[target] = source, edge
                        frontier.append(target)
            reached += frontier
            if len(reached) > PIECE_WORDS:
                self.levels.append(Level(np.array(reached, np.int32), is_chain=True))
                reached = []
        self.levels.append(Level(np.array(reached, np.int32), is_chain=True))
        return np.array(frontier, np.int32)


class Tree(NamedTuple):
    """A shortest path to each node, of the best tier that has any."""

    parents: Words
    labels: Words  # of the edge from the parent
    tiers: Words
    levels: list[Level]
    is_root_object: Mask  # such as a class with a name, or a thread: it is alive whoever else refers to it

    def tier_levels(self) -> Iterator[tuple[int, Level]]:
        return ((int(self.tiers[level.nodes[0]]), level) for level in self.levels if len(level.nodes))


def search_from_roots(graph: Graph) -> Tree:
    search, label_tiers = Search(graph.edges), np.array(graph.labels.tiers)
    tiers = np.zeros(graph.top + 1, np.int8)
    search.start_at(np.array([graph.top]))
    for tier in Tier:
        is_open, done = label_tiers <= tier, len(search.levels)
        border = search.border(is_open)
        search.spread(border[np.argsort(tiers[border], kind="stable")], is_open)
        for level in search.levels[done:]:
            tiers[level.nodes] = tier
    labels = graph.edges.labels.take(search.via, mode="clip") if len(graph.edges.labels) else search.via
    is_root_object = (search.parents >= graph.object_count) & (labels == PART)
    return Tree(search.parents, labels, tiers, search.levels, is_root_object)


def nearest(parents: Words, is_wanted: Mask) -> Words:
    """For each node the first wanted one of itself and its ancestors, or else the last of these."""
    found = np.arange(len(parents), dtype=np.int32)
    np.copyto(found, parents, where=~is_wanted & (parents != UNREACHED))
    while True:  # each round halves the distances
        further = found[found]
        if np.array_equal(further, found):
            return found
        found = further
