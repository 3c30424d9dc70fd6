"""Finds each object's immediate dominator: the nearest object that is on every path to it.

NumPy settles most objects, which have one holder or are plainly shared between roots. The algorithm of
Lengauer and Tarjan settles the others. igraph has it too, but takes 300 bytes for each object.
"""

from array import array
from collections.abc import Iterator
from itertools import chain

import numpy as np

from rbsample.arrays import PIECE_WORDS, Mask, Words
from rbsample.profile.analysis.heap.graph import EdgeList, Edges, Graph, Tier
from rbsample.profile.analysis.heap.search import UNREACHED, Tree, nearest


def find_dominators(graph: Graph, tree: Tree) -> Words:
    top = graph.top
    dominators, is_entered = _first_guess(graph, tree)

    def open_edges() -> Iterator[tuple[Words, Words]]:
        """An edge back to the parent says nothing if the parent is the only way to its source."""
        for sources, targets in _other_edges(graph, tree):
            is_open = (dominators[targets] != top) & (
                (tree.parents[sources] != targets) | is_entered[sources]
            )
            yield sources[is_open], targets[is_open]

    is_tangled = np.zeros(top + 1, bool)
    for sources, targets in open_edges():
        is_tangled[sources] = is_tangled[targets] = True
    is_tangled[top] = True
    _add_ancestors(is_tangled, dominators)
    nodes = np.flatnonzero(is_tangled).astype(np.int32)
    numbers = np.cumsum(is_tangled, dtype=np.int32) - 1

    def among_them(is_backward: bool) -> Edges:
        edges = EdgeList()
        parts = np.array_split(nodes[:-1], len(nodes) // PIECE_WORDS + 1)
        for pair in chain(((dominators[part], part) for part in parts), open_edges()):
            sources, targets = reversed(pair) if is_backward else pair
            edges.add(numbers[sources], numbers[targets], 0)
        return edges.sorted(len(nodes), label_type=np.int8)

    order, numbers[nodes], tree_parents = _depth_first(among_them(is_backward=False))
    found = _lengauer_tarjan(among_them(is_backward=True), tree_parents)
    order = nodes[order]
    dominators[order] = order[found]
    return dominators


def _first_guess(graph: Graph, tree: Tree) -> tuple[Words, Mask]:
    """Each node's parent, and whether there may be a way to the node that avoids it.

    For a node that two roots lead to, it is the top, whose edge can take the place of all others to it.
    """
    parents, top = tree.parents, graph.top
    branches, guesses = nearest(parents, parents == top), parents.copy()
    is_entered, ways_back = np.zeros(top + 1, bool), np.arange(top + 1, dtype=np.int32)
    for sources, targets in _other_edges(graph, tree):
        guesses[targets[branches[sources] != branches[targets]]] = top
        is_back = parents[sources] == targets
        is_entered[targets[~is_back]], ways_back[sources[is_back]] = True, targets[is_back]
    _add_ancestors(is_entered, ways_back)
    return guesses, is_entered


def _other_edges(graph: Graph, tree: Tree) -> Iterator[tuple[Words, Words]]:
    """Those that hold their targets, apart from the tree's own.

    One that may be stale or a cache does not count against an object that has a better path.
    """
    label_tiers = np.array(graph.labels.tiers, np.int8)
    for sources, targets, labels in graph.edges.slices():
        tiers = np.maximum(label_tiers[labels], tree.tiers[sources])
        counts = (tiers <= np.maximum(tree.tiers[targets], Tier.GUESSED)) & (
            tree.parents[sources] != UNREACHED
        )
        counts &= (tree.parents[targets] != sources) & ~tree.is_root_object[targets]
        yield sources[counts], targets[counts]


def _add_ancestors(is_chosen: Mask, parents: Words) -> None:
    """By leaps that double."""
    leaps = np.where(parents == UNREACHED, len(parents) - 1, parents)
    while not is_chosen[above := leaps[is_chosen]].all():
        is_chosen[above] = True
        leaps = leaps[leaps]


def _depth_first(edges: Edges) -> tuple[Words, Words, Words]:
    """From the last node: the nodes in preorder, the place of each in that, and its parent's by place."""
    count = len(edges.firsts) - 1
    places = np.full(count, -1, np.int32)
    order, parents = array("i", [count - 1]), array("i", [0])
    following, ends, targets = edges.firsts[:-1].copy().data, edges.firsts[1:].data, edges.targets.data
    place_of = places.data
    place_of[count - 1] = place = 0
    while True:
        node = order[place]
        for edge in range(following[node], ends[node]):
            if place_of[target := targets[edge]] < 0:
                following[node] = edge + 1
                parents.append(place)
                place_of[target] = place = len(order)
                order.append(target)
                break
        else:
            if not place:
                return np.frombuffer(order, np.int32), places, np.frombuffer(parents, np.int32)
            place = parents[place]


def _lengauer_tarjan(backward: Edges, tree_parents: Words) -> Words:
    """The simple version. Nodes are numbered in preorder, so those above the present one are the linked."""
    count = len(tree_parents)
    firsts, sources, parents = backward.firsts.data, backward.targets.data, tree_parents.data
    found = np.zeros(count, np.int32)
    dominators, ancestors = found.data, tree_parents.copy().data
    semis, best = np.arange(count, dtype=np.int32).data, np.arange(count, dtype=np.int32).data
    waiting = np.zeros(count, np.int32).data  # lists by semidominator, which are linked through `dominators`

    def least(node: int, last_unlinked: int) -> int:
        """The node with the least semidominator on the linked path above a node, which it compresses."""
        path, at = [], node
        while ancestors[at] > last_unlinked:
            path.append(at)
            at = ancestors[at]
        for below in reversed(path):
            if semis[best[at]] < semis[best[below]]:
                best[below] = best[at]
            ancestors[below] = ancestors[at]
            at = below
        return best[node]

    for node in range(count - 1, -1, -1):
        other = waiting[node]
        while other:
            lowest = best[other] if ancestors[other] <= node else least(other, node)
            dominators[other], other = (lowest if semis[lowest] < node else node), dominators[other]
        semi = parents[node]
        for source in sources[firsts[node] : firsts[node + 1]]:
            if source > node:
                source = semis[best[source] if ancestors[source] <= node else least(source, node)]
            if source < semi:
                semi = source
        semis[node] = semi
        if semi == parents[node]:
            dominators[node] = semi
        else:
            dominators[node], waiting[semi] = waiting[semi], node
    for node in range(1, count):
        if dominators[node] != semis[node]:
            dominators[node] = dominators[dominators[node]]
    return found
