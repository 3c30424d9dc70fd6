"""Counts the live objects and their bytes by class."""

import time
from collections.abc import Iterable

import numpy as np

from rbsample.profile.gc import UNKNOWN
from rbsample.profile.heap import GARBAGE_MOVED, Census, ClassCount
from rbsample.ruby.heap.classes import UNKNOWN_CLASS
from rbsample.ruby.heap.contents import SLOT_ONLY_TYPES, Contents
from rbsample.ruby.heap.objspace import Objspace
from rbsample.ruby.heap.pages import OnProgress, Walk, walk_heap
from rbsample.ruby.heap.statistics import resident_bytes
from rbsample.target.process import LiveProcess


def take_census(objspace: Objspace, progress: OnProgress = lambda *_: None, patience: float = 0) -> Census:
    """`patience`: see Walk. It matters only to the counts of old objects."""
    return walk_heap(objspace, lambda walk: _count(objspace, walk), progress, patience)


def _count(objspace: Objspace, walk: Walk) -> Census:
    target, contents = objspace.vm.target, Contents(objspace)
    began, resident = time.time(), resident_bytes(target)
    names = contents.classes.names
    totals = np.zeros((2, 0), np.int64)  # objects and bytes; a column for each class's young, then its old
    slot_only: set[int] = set()
    for batch in walk.batches():
        numbers = contents.classes.numbers(batch)
        columns = 2 * numbers + batch.is_old
        totals = np.pad(totals, ((0, 0), (0, 2 * len(names) - totals.shape[1])))
        totals[0] += np.bincount(columns, minlength=2 * len(names))
        totals[1] += np.bincount(columns, contents.sizes(batch), 2 * len(names)).astype(np.int64)
        if opaque := contents.of_type(batch, *SLOT_ONLY_TYPES):
            slot_only.update(np.flatnonzero(np.bincount(numbers[opaque.index])).tolist())

    counts, sizes = totals.reshape(2, -1, 2).tolist()
    rows = {
        number: ClassCount(names[number], sum(count), sum(size), count[1], size[1], number in slot_only)
        for number, (count, size) in enumerate(zip(counts, sizes, strict=True))
        if any(count)
    }
    addresses = contents.classes.addresses
    visible = {number for number in rows if addresses[number] or names[number] == UNKNOWN_CLASS}
    notes = walk.notes
    if walk.has_collected:
        notes.append(GARBAGE_MOVED)
    elif contents.implausible:
        notes.append(f"{contents.implausible:,} objects had a size that made no sense, and count as a slot.")
    return Census(
        pid=target.pid,
        ruby_version=objspace.vm.findings.version,
        time=(began + time.time()) / 2 if isinstance(target, LiveProcess) else None,
        resident_bytes=None if resident == UNKNOWN else resident,
        pages=walk.page_use,
        classes=_by_name(rows[number] for number in visible),
        internal=_by_name(rows[number] for number in rows.keys() - visible),
        gc=walk.began.stat,
        notes=notes,
    )


def _by_name(rows: Iterable[ClassCount]) -> list[ClassCount]:
    merged: dict[str, ClassCount] = {}
    for row in rows:
        other = merged.get(row.name, ClassCount(row.name, 0, 0, 0, 0, False))
        merged[row.name] = ClassCount(
            row.name,
            row.count + other.count,
            row.bytes + other.bytes,
            row.old_count + other.old_count,
            row.old_bytes + other.old_bytes,
            row.slot_only or other.slot_only,
        )
    return sorted(merged.values(), key=lambda row: (-row.bytes, row.name))
