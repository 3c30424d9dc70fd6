"""Counts objects and their bytes by class, and chooses those of one class."""

import difflib
from collections.abc import Callable, Iterable

import numpy as np

from rbsample.arrays import Mask, Words, sums
from rbsample.errors import AttachError
from rbsample.profile.analysis.heap.graph import Graph
from rbsample.profile.heap import ClassCount


class Tally:
    """`names` may grow while it counts."""

    def __init__(self, names: list[str]) -> None:
        self.slot_only: set[int] = set()
        self._names = names
        self._totals = np.zeros((3, 0), np.int64)  # objects, bytes and C bytes, of each class's young and old

    def add(self, classes: Words, sizes: Words, is_old: Mask, is_c_memory: bool = False) -> None:
        width, columns = 2 * len(self._names), 2 * classes + is_old
        self._totals = np.pad(self._totals, ((0, 0), (0, width - self._totals.shape[1])))
        self._totals[1] += (totals := sums(columns, sizes, width))
        if is_c_memory:
            self._totals[2] += totals
        else:
            self._totals[0] += sums(columns, None, width)

    def rows(self, is_chosen: Callable[[int], bool]) -> list[ClassCount]:
        """Largest first. Classes of one name share a row."""
        merged: dict[str, list[int]] = {}
        for number, (count, size, c_size) in enumerate(
            self._totals.reshape(3, -1, 2).swapaxes(0, 1).tolist()
        ):
            if any(count) and is_chosen(number):
                figures = sum(count), sum(size), count[1], size[1], number in self.slot_only, sum(c_size)
                before = merged.get(self._names[number], [0] * len(figures))
                merged[self._names[number]] = list(map(sum, zip(before, figures, strict=True)))
        rows = (ClassCount(name, a, b, c, d, bool(e), f) for name, (a, b, c, d, e, f) in merged.items())
        return sorted(rows, key=lambda row: (-row.bytes, row.name))


def with_subclasses(graph: Graph, name: str, lineage: Callable[[int], Iterable[str]], subject: str) -> Mask:
    """By the number of each class. `lineage` gives the names of its superclasses."""
    names = graph.class_names
    present = np.flatnonzero(sums(graph.objects.classes, None, len(names))).tolist()
    is_wanted = np.zeros(len(names), bool)
    is_wanted[[number for number in present if name == names[number] or name in lineage(number)]] = True
    if not is_wanted.any():
        known = {names[number] for number in present}
        like = sorted(each for each in known if each.endswith(f"::{name}"))[:5]
        like = like or difflib.get_close_matches(name, known)
        raise AttachError(
            f"{subject} has no live object of a class named {name!r}.",
            f"Did you mean {' or '.join(like)}?"
            if like
            else "Give the full name, as `rbsample heap` lists it.",
        )
    return is_wanted
