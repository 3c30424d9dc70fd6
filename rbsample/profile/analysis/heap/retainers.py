"""Totals for each path what its objects retain, and what they share with other holders."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rbsample.arrays import Mask, Words, joined, sums
from rbsample.profile.analysis.heap.dominators import find_dominators
from rbsample.profile.analysis.heap.graph import GUESSED_PART, Graph, Tier
from rbsample.profile.analysis.heap.paths import NO_PATH, Steps, find_paths
from rbsample.profile.analysis.heap.search import UNREACHED, Search, nearest, search_from_roots
from rbsample.profile.heap import SHARED, ClassCount, RetainingPath

_NO_PATH = "(no path found)"
_SMALLEST_BOX = 1e-4
_MOST_SEARCHES, _MOST_PASSES = 100, 2  # for shared bytes: one search a row, and so many times the heap in all
_SMALL_HEAP = 5_000_000


class Retention(NamedTuple):
    paths: list[RetainingPath]  # largest first
    no_path: ClassCount
    tree: list[RetainingPath]
    notes: list[str]


def find_retention(graph: Graph, is_wanted_class: Mask | None) -> Retention:
    """Of the objects of some classes, or else of every root."""
    totals = _Totals(graph)
    is_wanted = None if is_wanted_class is None else is_wanted_class[graph.objects.classes]
    rows, is_drawn = totals.by_root() if is_wanted is None else totals.by_class(is_wanted)
    no_path = totals.without_path(is_wanted)
    tree = totals.boxes(is_drawn) + [RetainingPath((_NO_PATH,), no_path.count, no_path.bytes)] * bool(
        no_path.count
    )
    cut = "There are too many different paths to tell apart, so the longest leave out their middle."
    return Retention(rows, no_path, tree, [cut] * totals.paths.is_cut)


class _Totals:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        tree = search_from_roots(graph)
        self.paths, self._path_of = find_paths(graph, tree)
        self._parents = tree.parents
        self._is_root_object = tree.is_root_object
        tree = tree._replace(labels=tree.labels[:0], levels=[])  # which frees them
        self._dominators = find_dominators(graph, tree)
        self._sizes = graph.objects.sizes
        self._is_reached = tree.parents[: graph.object_count] != UNREACHED

    def without_path(self, is_wanted: Mask | None) -> ClassCount:
        lost = ~self._is_reached if is_wanted is None else ~self._is_reached & is_wanted
        sizes, is_old = self._sizes[lost], self._graph.objects.is_old[lost]
        old = sizes[is_old]
        return ClassCount(_NO_PATH, len(sizes), int(sizes.sum()), len(old), int(old.sum()), slot_only=False)

    def by_class(self, is_wanted: Mask) -> tuple[list[RetainingPath], Mask]:
        """The rows, and the objects that they retain. Each counts for the nearest wanted one above it."""
        graph, paths = self._graph, self.paths
        is_wanted = is_wanted & self._is_reached
        wanted = np.flatnonzero(is_wanted)
        keys = self._path_of[wanted].astype(np.int64) * len(graph.class_names) + graph.objects.classes[wanted]
        distinct = np.unique(keys)
        numbers: dict[Steps, int] = {}
        rows_of_keys = []
        for path, number in (divmod(key, len(graph.class_names)) for key in distinct.tolist()):
            name = graph.class_names[number]
            # An object that is a mere part of another, as a literal is of a method, has that one's path.
            is_own = paths.names[path] == name and not paths.is_root(path)
            steps = (*paths.steps(path), *[f"{paths.names[path]} ..."] * (not is_own), name)
            rows_of_keys.append(numbers.setdefault(steps, len(numbers) + 1))
        own_rows = np.zeros(graph.top + 1, np.int32)
        own_rows[wanted] = np.array(rows_of_keys, np.int32)[np.searchsorted(distinct, keys)]
        del keys, wanted
        row_of = own_rows[nearest(self._dominators, own_rows > 0)][: graph.object_count]
        counts, sizes = sums(own_rows, None, len(numbers) + 1), sums(row_of, self._sizes, len(numbers) + 1)
        rows = _ranked(RetainingPath(steps, int(counts[n]), int(sizes[n])) for steps, n in numbers.items())

        left = _MOST_PASSES * max(graph.object_count, _SMALL_HEAP)
        for index, row in enumerate(rows[:_MOST_SEARCHES]):
            if left > 0:
                reached = self._reached_from(own_rows == numbers[row.steps], own_rows > 0)
                left -= len(reached) + graph.object_count // 50
                shared = self._sizes[reached[row_of[reached] != numbers[row.steps]]]
                rows[index] = replace(row, shared_bytes=int(shared.sum()))
        return rows, row_of > 0

    def _reached_from(self, is_start: Mask, is_wanted: Mask) -> Words:
        """Not through classes and code, which lead to everything."""
        labels = self._graph.labels
        is_open = np.array(labels.tiers) <= Tier.GUESSED
        is_open[[GUESSED_PART, *(n for n, text in enumerate(labels.texts) if text == " class")]] = False
        search = Search(self._graph.edges)
        search.start_at(np.flatnonzero(is_wanted | self._is_root_object))
        search.spread(np.flatnonzero(is_start), is_open)
        return joined([level.nodes for level in search.levels], np.int32)

    def by_root(self) -> tuple[list[RetainingPath], Mask]:
        """Each object is in the row by which it is reached first: as retained, or else as shared."""
        paths, count = self.paths, self._graph.object_count
        numbers: dict[Steps, int] = {(): 0}
        rows_of_paths = [0]
        for path in range(1, len(paths.parents)):
            if paths.is_root(path) or paths.is_root(paths.parents[path]):
                steps = paths.steps(path) or (paths.names[path],)
                rows_of_paths.append(numbers.setdefault(steps, len(numbers)))
            else:
                rows_of_paths.append(rows_of_paths[paths.parents[path]])
        row_of = np.array(rows_of_paths, np.int32)[self._path_of]
        # Up the dominators, the first that is in another row must be the one that the row hangs from.
        entries = nearest(self._dominators, row_of != row_of[self._dominators])
        is_retained = (self._dominators == self._parents)[entries][:count]
        row_of = row_of[:count]
        counts, sizes, retained = (
            sums(row_of, each, len(numbers)).tolist()
            for each in (None, self._sizes, self._sizes * is_retained)
        )
        rows = (
            RetainingPath(steps, counts[n], retained[n], sizes[n] - retained[n])
            for steps, n in numbers.items()
            if n and counts[n]
        )
        return _ranked(rows), self._is_reached

    def boxes(self, is_drawn: Mask) -> list[RetainingPath]:
        """For a flamegraph. Where a path stops being the only one to an object, it gets the step SHARED."""
        paths, path_of, dominators, count = (
            self.paths,
            self._path_of,
            self._dominators,
            self._graph.object_count,
        )
        below = paths.with_all_below(sums(path_of[:count], self._sizes * is_drawn, len(paths.parents)))
        shown = [NO_PATH]  # those that are too narrow to see are joined, so that the picture has a bound
        for path in range(1, len(below)):
            shown.append(
                path if below[path] >= _SMALLEST_BOX * below[NO_PATH] else shown[paths.parents[path]]
            )
        shown_of = np.array(shown, np.int32)

        is_shared = dominators != self._parents
        is_outermost = is_shared & ~is_shared[nearest(dominators, is_shared)][dominators]
        totals: dict[int, tuple[int, int]] = {}
        outermost, objects = nearest(dominators, is_outermost), np.flatnonzero(is_drawn)
        for part in np.array_split(objects, len(objects) // (1 << 19) + 1):
            own, first = path_of[part], outermost[part]
            sole = np.where(is_shared[first], shown_of[path_of[dominators[first]]] + 1, 0)
            keys = (shown_of[own].astype(np.int64) * 2 + (shown_of[own] == own)) * (len(shown) + 1) + sole
            distinct, inverse = np.unique(keys, return_inverse=True)
            amounts = (sums(inverse, each, len(distinct)).tolist() for each in (None, self._sizes[part]))
            for key, number, size in zip(distinct.tolist(), *amounts, strict=True):
                before = totals.get(key, (0, 0))
                totals[key] = before[0] + number, before[1] + size

        counts: Counter[Steps] = Counter()
        sizes: Counter[Steps] = Counter()
        for key, (number, size) in totals.items():
            (path, is_own), sole_path = divmod(key // (len(shown) + 1), 2), key % (len(shown) + 1) - 1
            steps = (*paths.steps(path), paths.names[path] if is_own else "(smaller paths)")
            if sole_path >= 0:
                kept = min(len(paths.steps(sole_path)), len(steps) - 1)
                steps = (*steps[:kept], SHARED, *steps[kept:])
            counts[steps] += number
            sizes[steps] += size
        return [RetainingPath(steps, number, sizes[steps]) for steps, number in counts.items()]


def _ranked(rows: Iterable[RetainingPath]) -> list[RetainingPath]:
    return sorted(rows, key=lambda row: (-row.bytes - (row.shared_bytes or 0), row.steps))
