"""Counts the objects that a root leads to, by class and by path. Their growth is a leak's."""

import heapq
from typing import NamedTuple

import numpy as np

from rbsample.arrays import Mask, Words, index_in, sums
from rbsample.profile.analysis.heap.graph import Graph, Tier
from rbsample.profile.analysis.heap.paths import NO_PATH, find_paths
from rbsample.profile.analysis.heap.search import UNREACHED, search_from_roots
from rbsample.profile.heap import Amount, Holder, Reachable

_MOST_HOLDERS = 10_000


class Reached(NamedTuple):
    """The objects that had a path at some time."""

    addresses: Words
    classes: Words
    class_names: list[str]

    def are_in(self, graph: Graph) -> Mask:
        numbers = {name: number for number, name in enumerate(self.class_names)}
        then = np.array([*map(numbers.get, self.class_names), -1])[np.append(self.classes, -1)]
        now = np.array([numbers.get(name, -2) for name in graph.class_names])[graph.objects.classes]
        return then[index_in(self.addresses, graph.objects.addresses)] == now


def find_reached(graph: Graph) -> Reached:
    is_reached = search_from_roots(graph).parents[: graph.object_count] != UNREACHED
    return Reached(graph.objects.addresses[is_reached], graph.objects.classes[is_reached], graph.class_names)


def find_reachable(
    graph: Graph, c_owners: Words, c_sizes: Words, earlier: Reached | None = None
) -> Reachable:
    """`c_owners`: the objects of whose sizes `c_sizes` are C memory.

    Given the objects of a moment `earlier`, it leaves out those of the requests that have begun since.
    """
    tree = search_from_roots(graph)
    paths, path_of = find_paths(graph, tree)
    classes, count, names = graph.objects.classes, graph.object_count, graph.class_names
    is_reached = tree.parents[:count] != UNREACHED
    if earlier:
        # An old object that only one reading reaches was moved to another holder while it went on.
        was_reached, is_certain = earlier.are_in(graph), is_reached & (tree.tiers[:count] == Tier.CERTAIN)
        is_reached = np.where(graph.objects.is_old, was_reached | is_certain, was_reached & is_reached)
    sizes = graph.objects.sizes * is_reached
    columns = (
        sums(classes, is_reached, len(names)),
        sums(classes, sizes, len(names)),
        sums(classes[c_owners], c_sizes * is_reached[c_owners], len(names)),
    )
    by_class: dict[str, Amount] = {}
    for name, amounts in zip(names, np.stack(columns, axis=1).tolist(), strict=True):
        if amounts[0]:
            by_class[name] = Amount(*map(sum, zip(by_class.get(name, (0, 0, 0)), amounts, strict=True)))

    counts = sums(path_of[:count], is_reached, len(paths.parents)).tolist()
    below = paths.with_all_below(sums(path_of[:count], sizes, len(paths.parents)))
    c_below = paths.with_all_below(
        sums(path_of[c_owners], c_sizes * is_reached[c_owners], len(paths.parents))
    )
    roots = np.arange(count, graph.top)
    passing = set(path_of[roots[tree.tiers[roots] != Tier.CERTAIN]].tolist())
    places = {NO_PATH: -1}
    holders: list[Holder] = []
    # No path has more below it than its parent has, so those that are kept make a tree.
    for path in sorted(heapq.nlargest(_MOST_HOLDERS, range(1, len(below)), key=below.__getitem__)):
        if below[path]:
            places[path] = len(holders)
            step = "" if paths.is_root(path) else paths.last_step(path)
            parent = places[paths.parents[path]]
            holders.append(
                Holder(
                    parent, step, paths.names[path], counts[path], below[path], c_below[path], path in passing
                )
            )
    return Reachable(by_class, holders)
