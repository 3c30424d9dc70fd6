"""Counts the live objects and their bytes by class, and says where the rest of the memory is."""

import time
from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from rbsample.arrays import Mask, Words, sums
from rbsample.profile.analysis.heap.reachable import find_reachable, find_reached
from rbsample.profile.gc import UNKNOWN
from rbsample.profile.heap import GARBAGE_MOVED, Census, Division, LostChunks, MallocUse
from rbsample.ruby.heap.classes import UNKNOWN_CLASS
from rbsample.ruby.heap.division import AddressSpace
from rbsample.ruby.heap.graph import TooLarge
from rbsample.ruby.heap.objspace import Objspace
from rbsample.ruby.heap.ownership import still_lost
from rbsample.ruby.heap.pages import OnProgress
from rbsample.ruby.heap.reading import Reader, Reading
from rbsample.ruby.heap.statistics import resident_bytes
from rbsample.target.malloc.model import Chunks
from rbsample.target.process import LiveProcess

_PATIENCE_SECONDS = 3  # for a major collection to finish marking, when old objects may have to be compared
_LOST_SIZES = 1000
_TRIFLE = 1 << 17
_REQUEST_SECONDS = 0.5  # most have ended after so long


class Depth(IntEnum):
    COUNTS = 0
    C_MEMORY = 1
    REACHABLE = 2


class _Survey(NamedTuple):
    time: float
    resident_bytes: int
    division: Division | None
    malloc: MallocUse
    reading: Reading
    lost: Chunks | None
    notes: list[str]


def take_census(
    objspace: Objspace,
    depth: Depth = Depth.C_MEMORY,
    max_bytes: int | None = None,
    progress: OnProgress = lambda *_: None,
) -> Census:
    """Goes as deep as `max_bytes` allows, and says so if that is less."""
    reader = Reader(objspace, max_bytes, progress)
    notes: list[str] = []
    while True:
        try:
            census = _census(objspace, reader, depth)
            return replace(census, notes=list(dict.fromkeys(notes + census.notes)))
        except TooLarge as error:
            notes.append(f"{error.message} So that is left out. --max-memory raises the limit.")
            depth = Depth(depth - 1)


def _census(objspace: Objspace, reader: Reader, depth: Depth) -> Census:
    """A process that is at work is read twice, and only what lasts counts as reachable or as lost.

    A chunk also seems lost if it, or its owner, came or went between two reads.
    """
    allocated, survey, earlier = _allocated(objspace), _survey(objspace, reader, depth), None
    lost, moment = survey.lost, survey.time
    is_busy = _allocated(objspace) != allocated
    if is_busy and (survey.reading.graph or (lost and lost.sizes.sum() > _TRIFLE)):
        earlier = survey.reading.graph and find_reached(survey.reading.graph)
        del survey
        time.sleep(max(0, moment + _REQUEST_SECONDS - time.time()))
        survey = _survey(objspace, reader, depth)
        lost = lost and survey.lost and _chosen(survey.lost, still_lost(lost, survey.lost))

    target, (walk, contents, tally, owners, graph, _) = objspace.vm.target, survey.reading
    notes, none = survey.notes, np.zeros(0, np.int64)
    if walk.has_collected:
        notes.append(GARBAGE_MOVED)
    elif contents.implausible:
        notes.append(f"{contents.implausible:,} objects had a size that made no sense, and count as a slot.")
    c_owners, c_sizes = (owners.charges.objects, owners.charges.sizes) if owners else (none, none)

    def is_visible(number: int) -> bool:
        return bool(contents.classes.addresses[number]) or contents.classes.names[number] == UNKNOWN_CLASS

    return Census(
        pid=target.pid,
        ruby_version=objspace.vm.findings.version,
        time=moment if isinstance(target, LiveProcess) else None,
        resident_bytes=None if survey.resident_bytes == UNKNOWN else survey.resident_bytes,
        pages=walk.page_use,
        classes=tally.rows(is_visible),
        internal=tally.rows(lambda number: not is_visible(number)),
        gc=walk.began.stat,
        notes=notes,
        division=survey.division,
        malloc=_with_lost(survey.malloc, lost) if lost else survey.malloc,
        reachable=graph and find_reachable(graph, c_owners, c_sizes, earlier),
    )


def _allocated(objspace: Objspace) -> int:
    return objspace.state().stat["total_allocated_objects"]


def _survey(objspace: Objspace, reader: Reader, depth: Depth) -> _Survey:
    resident, space = resident_bytes(objspace.vm.target), AddressSpace(objspace)
    division, chunks = space.divide(), reader.chunks(space) if depth >= Depth.C_MEMORY else None
    began, wants_graph = time.time(), depth == Depth.REACHABLE
    reading = reader.read(space, chunks, wants_graph, _PATIENCE_SECONDS * wants_graph)
    malloc, lost, notes = space.malloc_use(division), None, space.notes + reading.walk.notes + reading.notes
    if chunks and reading.owners:
        malloc = replace(malloc, global_bytes=reading.owners.global_bytes)
        lost = _chosen(chunks, reading.owners.lost)
        if chunks.unread_bytes > max(_TRIFLE, (malloc.total_bytes or 0) // 100):
            notes.append(
                f"{chunks.unread_bytes:,} bytes of malloc's chunks made no sense, and have no owner."
            )
    return _Survey(began, resident, division, malloc, reading, lost, notes)


def _chosen(chunks: Chunks, which: Words | Mask) -> Chunks:
    return Chunks(chunks.starts[which], chunks.sizes[which], chunks.header)


def _with_lost(malloc: MallocUse, lost: Chunks) -> MallocUse:
    sizes, inverse = np.unique(lost.sizes, return_inverse=True)
    counts = sums(inverse, None, len(sizes))
    rows = (
        LostChunks(size, count, size * count)
        for size, count in zip(sizes.tolist(), counts.tolist(), strict=True)
    )
    largest = sorted(rows, key=lambda row: (-row.bytes, row.size))[:_LOST_SIZES]
    return replace(malloc, lost_bytes=int(lost.sizes.sum()), lost=largest)
