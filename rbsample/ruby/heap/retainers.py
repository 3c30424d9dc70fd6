"""Finds a shortest path from a root to every object, and groups the objects by their paths."""

import difflib
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from rbsample.errors import AttachError
from rbsample.profile.heap import ClassCount, Retainers, RetainingPath
from rbsample.ruby.heap.bulk import Mask, Words, pieces, ranges
from rbsample.ruby.heap.contents import Contents
from rbsample.ruby.heap.graph import Graph, read_graph
from rbsample.ruby.heap.objspace import Objspace
from rbsample.ruby.heap.pages import OnProgress, Walk, walk_heap
from rbsample.ruby.heap.references import References
from rbsample.ruby.heap.roots import MAX_LABELS, WEAK_PART, Labels, Root, Roots

NO_PATH = "(no path found)"

_UNREACHED = 0  # the number of no path
_SKIPPED = -1  # the label of a step that stands for any number of steps
_PATHS_IN_A_TIER, _MAX_DEPTH, _MAX_CLASSES = 200_000, 60, 1 << 22
_CONTAINERS = ("Array", "Hash")
_REPEATS, _CONTAINER_REPEATS = 2, 4  # of one class in a path, before the steps between them are left out
_FEW_EDGES = 64  # for fewer, a Python loop beats NumPy's overhead, as in a linked list
_SMALLEST_BOX = 1e-4
_SLICE = 1 << 18

Steps = tuple[str, ...]


def find_retainers(
    objspace: Objspace, class_name: str | None, max_bytes: int | None, progress: OnProgress = lambda *_: None
) -> Retainers:
    """Of the objects of one class, or of all."""

    def find(walk: Walk) -> Retainers:
        contents, labels = Contents(objspace), Labels()
        roots = Roots(contents, labels)
        named, threads, internal = list(roots.named()), list(roots.threads()), list(roots.internal())
        graph = read_graph(walk, contents, References(contents, labels, roots), max_bytes)
        if walk.has_collected:
            threads = list(_lasting(threads, list(roots.threads()), graph))
        names = contents.classes.names
        is_wanted = _wanted_classes(graph, names, class_name, objspace.vm.target.pid)
        paths = _Paths(names, labels)
        path_of = _Search(graph, paths, labels).run(named, threads, internal)
        rows, no_path, tree = _Totals(graph, paths, path_of, is_wanted, class_name).results()

        notes = walk.notes + roots.notes
        if paths.is_cut:
            notes.append(
                "There are too many different paths to tell apart, so the longest leave out their middle."
            )
        if walk.has_collected:
            notes.append(
                "The collector ran while the heap was read, so a few paths through short-lived objects may "
                "be wrong or missing."
            )
        elif contents.implausible:
            notes.append(
                f"{contents.implausible:,} objects had a length that made no sense, and were not read."
            )
        vm = objspace.vm
        return Retainers(vm.target.pid, vm.findings.version, class_name, rows, no_path, tree, notes)

    return walk_heap(objspace, find, progress)


def _lasting(before: list[Root], after: list[Root], graph: Graph) -> Iterator[Root]:
    """The object of a local that came and went may have been freed, and its slot read as another's."""
    still_held = {(root.name, *each) for root in after for each in root.held}
    for root in before:
        words = np.array([word for _, word in root.held], np.uint64).view(np.int64)
        pairs = zip(root.held, graph.is_old[graph.numbers_of(words)], strict=True)
        yield Root(root.name, [each for each, is_old in pairs if is_old or (root.name, *each) in still_held])


def _wanted_classes(graph: Graph, names: list[str], class_name: str | None, pid: int) -> Mask:
    is_wanted = np.array([class_name in (None, name) for name in names])
    if not is_wanted[graph.classes[:-1]].any():
        present = {names[number] for number in np.unique(graph.classes[:-1]).tolist()}
        like = sorted(name for name in present if name.endswith(f"::{class_name}"))[:5]
        like = like or difflib.get_close_matches(class_name or "", present)
        raise AttachError(
            f"Process {pid} has no live object of a class named {class_name!r}.",
            f"Did you mean {' or '.join(like)}?"
            if like
            else "Give the full name, as `rbsample heap` lists it.",
        )
    return is_wanted


class _Paths:
    """A tree of paths. Each is its parent, the label of one more reference, and the class it leads to."""

    def __init__(self, class_names: list[str], labels: Labels) -> None:
        self.parents, self.labels, self.names = [_UNREACHED], [0], [""]
        self.is_cut = False
        self._depths, self._first_steps = [0], [_UNREACHED]
        self._class_names = class_names
        self._texts = labels.texts
        self._name_numbers: dict[str, int] = {}
        self._known: dict[int, int] = {}
        self._most = 0

    def allow_more(self) -> None:
        """Each tier of roots has its own allowance, so that one tangle of objects can't use up all."""
        self._most = len(self._known) + _PATHS_IN_A_TIER

    def root(self, name: str) -> int:
        return self._intern(_UNREACHED, 0, name)

    def is_root(self, path: int) -> bool:
        return self.parents[path] == _UNREACHED

    def extend(self, path: int, label: int, number: int) -> int:
        """The path of an object of class `number`, which an object with `path` refers to."""
        if label <= WEAK_PART:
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
            label, path = self.labels[path], self.parents[path]
            text = " ..." if label == _SKIPPED else self._texts[label]
            is_top_level = self.is_root(path) and self.names[path] == "Object" and text.startswith("::")
            steps.append(text[2:] if is_top_level else self.names[path] + text)
        return tuple(reversed(steps))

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
        return self._intern(same[-1], _SKIPPED, name) if is_too_many else _UNREACHED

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


class _Search:
    """Breadth first, and in tiers, so that what a constant holds is not blamed on a passing local."""

    def __init__(self, graph: Graph, paths: _Paths, labels: Labels) -> None:
        self._graph = graph
        self._paths = paths
        self._is_weak = np.array(labels.is_weak)
        self._path_of = np.zeros(len(graph.addresses), np.int32)
        self._path_of[-1] = paths.root("")
        self._postponed: list[tuple[Words, Words, Words]] | None = []  # weak edges: path, label and target

    def run(self, named: list[Root], threads: list[Root], internal: list[Root]) -> Words:
        """The path of each object."""
        for roots in (named, threads):
            self._paths.allow_more()
            self._spread([self._follow(*self._edges_from(roots))])
        postponed, self._postponed = self._postponed or [], None
        self._paths.allow_more()
        self._spread([self._follow(*edges) for edges in postponed])
        self._spread([self._follow(*self._edges_from(internal))])
        return self._path_of

    def _edges_from(self, roots: list[Root]) -> tuple[Words, Words, Words]:
        held = [(self._paths.root(root.name), *each) for root in roots for each in root.held]
        paths, labels, words = np.array(held, np.uint64).view(np.int64).reshape(-1, 3).T
        return paths, labels, self._graph.numbers_of(words)

    def _spread(self, reached: list[Words]) -> None:
        graph = self._graph
        while reached := [objects for objects in reached if len(objects)]:
            if sum(map(len, reached)) <= _FEW_EDGES:
                reached = [self._spread_narrowly(np.concatenate(reached).tolist())]
            frontier, reached = _regrouped(reached), []
            for objects in frontier:
                firsts = graph.first_edges[objects].astype(np.int64)
                for piece in pieces(graph.first_edges[objects + 1] - firsts):
                    edges = ranges(firsts[piece.spans] + piece.first, piece.counts)
                    paths = np.repeat(self._path_of[objects[piece.spans]], piece.counts)
                    reached.append(self._follow(paths, graph.labels[edges], graph.targets[edges]))

    def _spread_narrowly(self, frontier: list[int]) -> Words:
        """Goes on for as long as each level is small, and gives the first that is not."""
        graph, extend = self._graph, self._paths.extend
        first_edges, targets, labels = graph.first_edges.data, graph.targets.data, graph.labels.data
        classes, path_of, is_weak = graph.classes.data, self._path_of.data, self._is_weak.data
        weak = []
        while (
            frontier and sum([first_edges[each + 1] - first_edges[each] for each in frontier]) <= _FEW_EDGES
        ):
            sources, frontier = frontier, []
            for source in sources:
                for edge in range(first_edges[source], first_edges[source + 1]):
                    if not path_of[target := targets[edge]]:
                        if self._postponed is not None and is_weak[labels[edge]]:
                            weak.append((path_of[source], labels[edge], target))
                        else:
                            path_of[target] = extend(path_of[source], labels[edge], classes[target])
                            frontier.append(target)
        if weak and self._postponed is not None:
            self._postponed.append(tuple(np.array(weak).T))
        return np.array(frontier, np.int64)

    def _follow(self, paths: Words, labels: Words, targets: Words) -> Words:
        """Gives a path to each target that has none, by the first edge to it. Returns those targets."""
        path_of = self._path_of
        is_new = path_of[targets] == _UNREACHED
        if self._postponed is not None and (is_weak := is_new & self._is_weak[labels]).any():
            self._postponed.append((paths[is_weak], labels[is_weak], targets[is_weak]))
            is_new &= ~is_weak
        new = np.flatnonzero(is_new)
        new = new[np.sort(np.unique(targets[new], return_index=True)[1])]
        targets = targets[new]
        keys = (paths[new].astype(np.int64) * MAX_LABELS + labels[new]) * _MAX_CLASSES
        classes = self._graph.classes[targets]
        _, first, inverse = np.unique(keys + classes, return_index=True, return_inverse=True)
        steps = (paths[new[first]].tolist(), labels[new[first]].tolist(), classes[first].tolist())
        path_of[targets] = np.array(list(map(self._paths.extend, *steps)), np.int32)[inverse]
        return targets


def _regrouped(parts: list[Words]) -> Iterable[Words]:
    whole = np.concatenate(parts)
    return (whole[at : at + _SLICE] for at in range(0, len(whole), _SLICE))


class _Totals:
    """Each object's bytes count once: for the nearest object of the wanted class on its path."""

    def __init__(
        self, graph: Graph, paths: _Paths, path_of: Words, is_wanted: Mask, name: str | None
    ) -> None:
        self._paths = paths
        self._name = name
        length = len(paths.parents)
        totals = np.zeros((4, length), np.int64)
        self._old_unreached = np.zeros(2, np.int64)
        for at in range(0, len(path_of) - 1, _SLICE):
            here = slice(at, min(at + _SLICE, len(path_of) - 1))
            found, sizes, wanted = path_of[here], graph.sizes[here], is_wanted[graph.classes[here]]
            for row, weights in enumerate((None, sizes, wanted, sizes * wanted)):
                totals[row] += np.bincount(found, weights, length).astype(np.int64)
            old = sizes[wanted & (found == _UNREACHED) & graph.is_old[here]]
            self._old_unreached += len(old), old.sum()
        self._counts, self._sizes, self._wanted_counts, self._wanted_sizes = totals.tolist()

    def results(self) -> tuple[list[RetainingPath], ClassCount, list[RetainingPath]]:
        count, size = self._wanted_counts[_UNREACHED], self._wanted_sizes[_UNREACHED]
        old_count, old_size = self._old_unreached.tolist()
        no_path = ClassCount(NO_PATH, count, size, old_count, old_size, slot_only=False)
        rows, boxes = self._by_class(self._name) if self._name else self._by_root()
        rows.sort(key=lambda row: (-row.bytes, row.steps))
        tree = self._tree(boxes) + [RetainingPath((NO_PATH,), count, size)] * bool(count)
        return rows, no_path, tree

    def _by_class(self, name: str) -> tuple[list[RetainingPath], dict[int, tuple[int, int]]]:
        """The rows; and for each path that counts, its own objects and bytes that do."""
        paths, owners = self._paths, [_UNREACHED]
        retained: Counter[int] = Counter()
        boxes = {}
        for path in range(1, len(paths.parents)):  # a parent comes before its children
            ends_in_it = paths.names[path] == name and not paths.is_root(path)
            owners.append(owner := path if ends_in_it else owners[paths.parents[path]])
            retained[path] += self._wanted_sizes[path]
            if owner:
                retained[owner] += self._sizes[path] - self._wanted_sizes[path]
                boxes[path] = self._counts[path], self._sizes[path]
            elif self._wanted_counts[path]:
                boxes[path] = self._wanted_counts[path], self._wanted_sizes[path]
        rows = []
        for path in boxes:
            if count := self._wanted_counts[path]:
                # An object that is a mere part of another, as a literal is of a method, has that one's path.
                between = () if owners[path] == path else (f"{paths.names[path]} ...",)
                rows.append(RetainingPath((*paths.steps(path), *between, name), count, retained[path]))
        return _merged(rows), boxes

    def _by_root(self) -> tuple[list[RetainingPath], dict[int, tuple[int, int]]]:
        paths, rows = self._paths, []
        firsts: list[Steps] = [()]
        for path in range(1, len(paths.parents)):
            parent = paths.parents[path]
            is_near = paths.is_root(path) or paths.is_root(parent)
            firsts.append((paths.steps(path) or (paths.names[path],)) if is_near else firsts[parent])
            rows.append(RetainingPath(firsts[path], self._counts[path], self._sizes[path]))
        boxes = {path: (row.count, row.bytes) for path, row in enumerate(rows, 1) if row.count}
        return _merged(row for row in rows if row.count), boxes

    def _tree(self, boxes: dict[int, tuple[int, int]]) -> list[RetainingPath]:
        """Paths that are too narrow to see are joined, so that the picture's size has a bound."""
        paths = self._paths
        below = [boxes.get(path, (0, 0))[1] for path in range(len(paths.parents))]
        for path in reversed(range(1, len(below))):
            below[paths.parents[path]] += below[path]
        shown, rows = [_UNREACHED], []
        for path in range(1, len(below)):
            shown.append(
                path if below[path] >= _SMALLEST_BOX * below[_UNREACHED] else shown[paths.parents[path]]
            )
        totals: dict[tuple[int, bool], list[int]] = {}
        for path, (count, size) in boxes.items():
            total = totals.setdefault((shown[path], shown[path] == path), [0, 0])
            total[:] = total[0] + count, total[1] + size
        for (path, is_own), (count, size) in totals.items():
            last = paths.names[path] if is_own else "(smaller paths)"
            rows.append(RetainingPath((*paths.steps(path), last), count, size))
        return _merged(rows)


def _merged(rows: Iterable[RetainingPath]) -> list[RetainingPath]:
    counts: Counter[Steps] = Counter()
    sizes: Counter[Steps] = Counter()
    for row in rows:
        counts[row.steps] += row.count
        sizes[row.steps] += row.bytes
    return [RetainingPath(steps, count, sizes[steps]) for steps, count in counts.items()]
