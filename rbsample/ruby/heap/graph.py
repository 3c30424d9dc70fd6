"""The heap as a graph: every live object, and the references between them, in flat arrays."""

from typing import NamedTuple

import numpy as np

from rbsample.errors import AttachError
from rbsample.ruby.heap.bulk import Mask, Words
from rbsample.ruby.heap.contents import Contents
from rbsample.ruby.heap.pages import Walk
from rbsample.ruby.heap.references import Edges, References, keep_pointers
from rbsample.target.proc.limits import free_memory
from rbsample.target.process import LiveProcess

# Measured at the peak, which is while the references are turned from addresses into numbers.
BASE_BYTES, OBJECT_BYTES, REFERENCE_BYTES = 80_000_000, 32, 20

_MAX_ITEMS = (1 << 31) - 1


class Graph(NamedTuple):
    """Objects are numbered in order of address. The last is no object: it stands for whatever is none."""

    addresses: Words
    classes: Words
    sizes: Words
    is_old: Mask
    first_edges: Words  # those of an object end where those of the next begin
    targets: Words
    labels: Words

    def numbers_of(self, words: Words) -> Words:
        return _numbers_of(self.addresses, words)


def read_graph(walk: Walk, contents: Contents, references: References, max_bytes: int | None) -> Graph:
    """Refuses a heap that would need more than `max_bytes`, by default half of the free memory."""
    target = contents.vm.target
    limit = max_bytes or free_memory(target.pid if isinstance(target, LiveProcess) else None) // 2
    expected = walk.began.stat["heap_live_slots"]
    _require_room(expected, 0, limit)
    # What is never written of these takes no memory.
    room = walk.most_objects + 2
    addresses, sizes = np.empty(room, np.int64), np.empty(room, np.int64)
    classes, first_edges, is_old = np.empty(room, np.int32), np.zeros(room, np.int32), np.empty(room, bool)
    parts: list[tuple[Words, Words]] = []
    objects = edges = 0
    for batch in walk.batches():
        count = len(batch.slots)
        if not count or (objects and batch.slots.addresses[0] <= addresses[objects - 1]):
            continue  # the page was freed, and its struct now stands for another
        numbers, here = contents.classes.numbers(batch), slice(objects, objects + count)
        addresses[here], sizes[here] = batch.slots.addresses, contents.sizes(batch)
        classes[here], is_old[here] = numbers, batch.is_old
        found, before = [], edges
        for each in map(keep_pointers, references.of(batch, numbers)):
            found.append(each)
            edges += len(each.targets)
            _require_room(max(expected, objects), edges, limit)
        counts = _sort_into(parts, found, count)
        first_edges[objects + 1 : objects + count + 1] = before + np.cumsum(counts)
        objects += count

    addresses[objects], sizes[objects], classes[objects], is_old[objects] = (
        np.iinfo(np.int64).max,
        0,
        0,
        False,
    )
    first_edges[objects + 1] = edges
    addresses = addresses[: objects + 1]
    targets, labels = np.empty(edges, np.int32), np.empty(edges, np.int32)
    while parts:
        words, part_labels = parts.pop()
        here, edges = slice(edges - len(words), edges), edges - len(words)
        targets[here], labels[here] = _numbers_of(addresses, words), part_labels
    end = objects + 1
    return Graph(addresses, classes[:end], sizes[:end], is_old[:end], first_edges[: end + 1], targets, labels)


def _sort_into(parts: list[tuple[Words, Words]], found: list[Edges], objects: int) -> Words:
    """Appends a batch's edges in order of their sources, and gives how many each source has."""
    counts = np.zeros(objects, np.int64)
    for each in found:
        counts += np.bincount(each.sources, minlength=objects)
    places = np.cumsum(counts) - counts
    targets, labels = np.empty(counts.sum(), np.int64), np.empty(counts.sum(), np.int32)
    found.reverse()
    while found:
        sources, words, label = found.pop()
        if len(sources):
            # Each Edges is sorted by source, so an edge's rank is its distance from its source's first.
            firsts = np.flatnonzero(np.append(True, sources[1:] != sources[:-1]))
            lengths = np.diff(firsts, append=len(sources))
            at = np.repeat(places[sources[firsts]] - firsts, lengths) + np.arange(len(sources))
            targets[at], labels[at] = words, label
            places[sources[firsts]] += lengths
    step = 1 << 18
    parts += [(targets[at : at + step], labels[at : at + step]) for at in range(0, len(targets), step)]
    return counts


def _numbers_of(addresses: Words, words: Words) -> Words:
    numbers = np.searchsorted(addresses, words)
    return np.where(addresses[numbers] == words, numbers, len(addresses) - 1)


def _require_room(objects: int, references: int, limit: int) -> None:
    """Most objects have a reference to them, so there will be at least about as many."""
    needed = BASE_BYTES + OBJECT_BYTES * objects + REFERENCE_BYTES * max(references, objects)
    if max(objects, references) > _MAX_ITEMS:
        raise AttachError(
            f"Retainers can be found for at most {_MAX_ITEMS:,} objects and as many references."
        )
    if needed > limit:
        raise AttachError(
            f"Finding the retainers of {objects:,} objects would take at least {needed / 1e6:,.0f} MB, and "
            f"the limit is {limit / 1e6:,.0f} MB.",
            "Raise it with --max-memory if the machine and the pod can spare that, or take a core dump and "
            "read it elsewhere. A census and --watch need little memory.",
        )
