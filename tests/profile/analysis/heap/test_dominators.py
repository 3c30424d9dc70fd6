"""Dominators against their definition, and on the shapes that are slow for simpler algorithms."""

import random

import numpy as np
import pytest

from rbsample.profile.analysis.heap.dominators import find_dominators
from rbsample.profile.analysis.heap.graph import EdgeList, Labels, Objects, Root, Tier, link
from rbsample.profile.analysis.heap.retainers import find_retention
from rbsample.profile.analysis.heap.search import UNREACHED, search_from_roots


def graph_of(count, edges, roots, stale=()):
    """Object n is at address n + 1, is of class n % 2, and has one byte."""
    labels, references, numbers = Labels(), EdgeList(), np.arange(count)
    for pairs, label in ((edges, labels.of("[]")), (stale, labels.of("?", Tier.REMOTE))):
        sources, targets = np.array(pairs, np.int64).reshape(-1, 2).T
        references.add(sources, targets + 1, label)
    objects = Objects(numbers + 1, numbers % 2, np.ones(count, np.int64), np.zeros(count, bool))
    held = [
        Root(f"R{n}", Tier.CERTAIN, [(labels.of("::A"), each + 1) for each in root])
        for n, root in enumerate(roots)
    ]
    return link(objects, references, held, labels, ["Even", "Odd"])


def reached_without(graph, removed):
    firsts, targets, seen, due = graph.edges.firsts, graph.edges.targets, {graph.top, removed}, [graph.top]
    for node in due:
        new = set(targets[firsts[node] : firsts[node + 1]].tolist()) - seen
        seen |= new
        due += new
    return set(due)


@pytest.mark.parametrize("seed", range(4))
def test_an_object_dominates_those_that_would_be_freed_with_it(seed):
    chance = random.Random(seed)
    for _ in range(50):
        count, reach = chance.randrange(1, 60), chance.choice([3, 60])
        sources = chance.choices(range(count), k=int(count * chance.uniform(0.8, 2.5)))
        edges = [(each, (each + chance.randint(-reach, reach)) % count) for each in sources]
        edges += [(b, a) for a, b in edges if chance.random() < seed / 4]
        graph = graph_of(
            count, edges, [chance.choices(range(count), k=2) for _ in range(chance.randint(1, 3))]
        )
        dominators = find_dominators(graph, search_from_roots(graph)).tolist()
        alive = reached_without(graph, None)
        freed = {node: alive - reached_without(graph, node) for node in alive - {graph.top}} | {
            graph.top: alive
        }
        for node in range(count):
            above = [other for other in alive if other != node and node in freed[other]]
            assert dominators[node] == min(above, key=lambda other: len(freed[other]), default=UNREACHED)
        rows = find_retention(graph, np.array([True, False])).paths
        assert sum(row.bytes for row in rows) == len(
            {each for node in alive if node < count and node % 2 == 0 for each in freed[node]}
        )


def test_a_long_list_that_is_linked_both_ways_and_held_at_both_ends():
    count = 100_000
    links = [(n, n + 1) for n in range(1, count - 1)]
    graph = graph_of(count, [(0, 1), (0, count - 1), *links, *((b, a) for a, b in links)], [[0]])
    assert not find_dominators(graph, search_from_roots(graph))[1:count].any()


def test_a_reference_that_may_be_stale_takes_nothing_from_a_certain_one():
    graph = graph_of(4, [(0, 2)], [[0], [1]], stale=[(1, 2), (1, 3)])
    assert find_dominators(graph, search_from_roots(graph))[2:4].tolist() == [0, 1]
