"""Groups objects by their paths from a root, as in `Cache::STORE -> Hash value -> Session`."""

import numpy as np

from rbsample.arrays import PIECE_WORDS, Words
from rbsample.profile.analysis.heap.graph import MAX_LABELS, REMOTE_PART, Graph, Labels
from rbsample.profile.analysis.heap.search import Tree

NO_PATH = 0

_SKIPPED = -1  # the label of a step that stands for any number of steps
_PATHS_IN_A_TIER, _MAX_DEPTH, _MAX_CLASSES = 200_000, 60, 1 << 22
_CONTAINERS = ("Array", "Hash")
_REPEATS, _CONTAINER_REPEATS = 2, 4  # of one class in a path, before the steps between them are left out

Steps = tuple[str, ...]


class Paths:
    """A tree of paths. Each is its parent, the label of one more reference, and the class it leads to."""

    def __init__(self, class_names: list[str], labels: Labels) -> None:
        self.parents, self.labels, self.names = [NO_PATH], [0], [""]
        self.is_cut = False
        self._depths, self._first_steps = [0], [NO_PATH]
        self._class_names = class_names
        self._texts = labels.texts
        self._name_numbers: dict[str, int] = {}
        self._known: dict[int, int] = {}
        self._most = 0

    def allow_more(self) -> None:
        """Each tier of roots has its own allowance, so that one tangle of objects can't use up all."""
        self._most = len(self._known) + _PATHS_IN_A_TIER

    def root(self, name: str) -> int:
        return self._intern(NO_PATH, 0, name)

    def is_root(self, path: int) -> bool:
        return self.parents[path] == NO_PATH

    def extend(self, path: int, label: int, number: int) -> int:
        """The path of an object of class `number`, which an object with `path` refers to."""
        if label <= REMOTE_PART:
            return path
        name = self._class_names[number]
        key = self._key(path, label, name)
        if known := self._known.get(key):
            return known
        if self.is_root(path) or (len(self._known) < self._most and self._depths[path] < _MAX_DEPTH):
            self._known[key] = self._folded(path, name) or self._intern(path, label, name)
            return self._known[key]
        self.is_cut = True
        first = self._first_steps[path]
        if len(self._known) < self._most + _PATHS_IN_A_TIER // 4:
            return self._intern(first, _SKIPPED, name)
        return self._known.get(self._key(first, _SKIPPED, name), first)

    def steps(self, path: int) -> Steps:
        """Up to, and without, the class that it ends in."""
        steps = []
        while not self.is_root(path):
            steps.append(self.last_step(path))
            path = self.parents[path]
        return tuple(reversed(steps))

    def last_step(self, path: int) -> str:
        label, parent = self.labels[path], self.parents[path]
        text = " ..." if label == _SKIPPED else self._texts[label]
        is_top_level = self.is_root(parent) and self.names[parent] == "Object" and text.startswith("::")
        return text[2:] if is_top_level else self.names[parent] + text

    def with_all_below(self, amounts: Words) -> list[int]:
        """From an amount for each path, its sum with those of the paths that go on from it."""
        totals: list[int] = amounts.tolist()
        for path in reversed(range(1, len(totals))):  # a parent comes before its children
            totals[self.parents[path]] += totals[path]
        return totals

    def _folded(self, path: int, name: str) -> int:
        """A list or a tree would have a path for each of its nodes. All but the first few share one."""
        is_container, same = name in _CONTAINERS, []
        while not self.is_root(path) and not (is_container and self.names[path] not in _CONTAINERS):
            if self.names[path] == name:
                if self.labels[path] == _SKIPPED:
                    return path
                same.append(path)
            path = self.parents[path]
        is_too_many = len(same) >= (_CONTAINER_REPEATS if is_container else _REPEATS)
        return self._intern(same[-1], _SKIPPED, name) if is_too_many else NO_PATH

    def _key(self, parent: int, label: int, name: str) -> int:
        number = self._name_numbers.setdefault(name, len(self._name_numbers))
        return (parent * MAX_LABELS + label % MAX_LABELS) * _MAX_CLASSES + number

    def _intern(self, parent: int, label: int, name: str) -> int:
        path = self._known.setdefault(self._key(parent, label, name), len(self.parents))
        if path == len(self.parents):
            self.parents.append(parent)
            self.labels.append(label)
            self.names.append(name)
            self._depths.append(self._depths[parent] + 1)
            self._first_steps.append(path if self.is_root(parent) else self._first_steps[parent])
        return path


def find_paths(graph: Graph, tree: Tree) -> tuple[Paths, Words]:
    """All paths, and that of each node."""
    paths, path_of = Paths(graph.class_names, graph.labels), np.zeros(graph.top + 1, np.int32)
    path_of[graph.object_count : graph.top] = list(map(paths.root, graph.root_names))
    classes, latest_tier = graph.objects.classes, -1
    for tier, level in tree.tier_levels():
        if tier != latest_tier:
            paths.allow_more()
            latest_tier = tier
        objects = level.nodes[level.nodes < graph.object_count]
        for at in range(0, len(objects), PIECE_WORDS):
            nodes = objects[at : at + PIECE_WORDS]
            parents, labels, numbers = tree.parents[nodes], tree.labels[nodes], classes[nodes]
            if level.is_chain:
                found = path_of.data
                for node, parent, label, number in zip(
                    *(each.data for each in (nodes, parents, labels, numbers)), strict=True
                ):
                    found[node] = paths.extend(found[parent], label, number)
                continue
            before = path_of[parents]
            keys = (before.astype(np.int64) * MAX_LABELS + labels) * _MAX_CLASSES + numbers
            _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
            steps = (each[first].tolist() for each in (before, labels, numbers))
            path_of[nodes] = np.array(list(map(paths.extend, *steps)), np.int32)[inverse]
    return paths, path_of
