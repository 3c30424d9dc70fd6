"""One reading of a heap: its objects by class and, if asked for, their C memory and their graph."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from rbsample.profile.analysis.heap.classes import Tally
from rbsample.profile.analysis.heap.graph import (
    Graph,
    Labels,
)
from rbsample.ruby.heap.claims import Claims, Rank
from rbsample.ruby.heap.contents import SLOT_ONLY_TYPES, Contents
from rbsample.ruby.heap.data_types import DataTypes
from rbsample.ruby.heap.division import AddressSpace
from rbsample.ruby.heap.graph import GraphBuilder, TooLarge
from rbsample.ruby.heap.objspace import HeapUnreadable, Objspace
from rbsample.ruby.heap.ownership import Owners, Ownership
from rbsample.ruby.heap.pages import Compacted, OnProgress, Walk
from rbsample.ruby.heap.roots import Roots
from rbsample.target.malloc.model import Chunks
from rbsample.target.proc.limits import free_memory
from rbsample.target.process import LiveProcess

_TRIES = 8
_BASE_BYTES, _CHUNK_BYTES, _POINTER_BYTES = 80_000_000, 70, 16  # at the peak, as measured


class Reading(NamedTuple):
    walk: Walk
    contents: Contents
    tally: Tally
    owners: Owners | None
    graph: Graph | None
    notes: list[str]


class Reader:
    """`max_bytes` bounds our own memory. By default it is half of what is free."""

    def __init__(self, objspace: Objspace, max_bytes: int | None, progress: OnProgress) -> None:
        self._objspace = objspace
        self._progress = progress
        target = objspace.vm.target
        self._limit = max_bytes or free_memory(target.pid if isinstance(target, LiveProcess) else None) // 2

    def chunks(self, space: AddressSpace) -> Chunks | None:
        if not space.allocator:
            return None
        try:
            return space.allocator.chunks(max(self._limit - _BASE_BYTES, 0) // _CHUNK_BYTES)
        except MemoryError:
            raise self._too_large("Following the pointers in malloc's chunks") from None

    def read(
        self, space: AddressSpace, chunks: Chunks | None, wants_graph: bool, patience: float = 0
    ) -> Reading:
        """`patience`: see Walk."""
        objspace = self._objspace
        for _ in range(_TRIES if isinstance(objspace.vm.target, LiveProcess) else 1):
            with suppress(Compacted):
                return self._read(Walk(objspace, self._progress, patience), space, chunks, wants_graph)
        raise HeapUnreadable(
            f"The heap of process {objspace.vm.target.pid} was being compacted whenever it was read, so any "
            "count or path could be wrong.",
            "Try again when it is less busy, or read a core dump that was taken between two compactions. "
            "`rbsample stat` still works.",
        )

    def _read(self, walk: Walk, space: AddressSpace, chunks: Chunks | None, wants_graph: bool) -> Reading:
        contents, labels = Contents(self._objspace), Labels()
        tally = Tally(contents.classes.names)
        room = self._limit - _BASE_BYTES - (_CHUNK_BYTES * len(chunks.starts) if chunks else 0)
        roots = Roots(contents, labels) if wants_graph or chunks else None
        ownership = (
            Ownership(contents, Claims(contents, DataTypes(contents)), space, chunks) if chunks else None
        )
        builder = None
        if roots and wants_graph:
            builder = GraphBuilder(walk, contents, roots, labels, room, self._too_large)
        count = 0
        for batch in walk.batches():
            classes, sizes = contents.classes.numbers(batch), contents.sizes(batch)
            tally.add(classes, sizes, batch.is_old)
            if ownership:
                ownership.claim(batch, count, classes)
            elif opaque := contents.of_type(batch, *SLOT_ONLY_TYPES):
                tally.slot_only.update(np.flatnonzero(np.bincount(classes[opaque.index])).tolist())
            if builder:
                builder.add(batch, count, classes, sizes)
            count += len(classes)
        if builder:
            builder.end_walk(count)

        owners = None
        if ownership and roots:
            ownership.set_aside(roots.stacks(), Rank.BUFFER)
            ownership.set_aside(roots.weak_tables(), Rank.GLOBAL)
            try:
                owners = ownership.resolve(wants_graph, (builder.room if builder else room) // _POINTER_BYTES)
            except MemoryError:
                raise self._too_large("Following the pointers in malloc's chunks") from None
            del ownership
            tally.add(owners.charges.classes, owners.charges.sizes, owners.charges.is_old, is_c_memory=True)
        graph = builder.finish(owners) if builder else None
        if graph:
            walk.require_no_compaction()
        return Reading(walk, contents, tally, owners, graph, roots.notes if roots and builder else [])

    def _too_large(self, task: str) -> TooLarge:
        return TooLarge(
            f"{task} would take too much memory: the limit is {self._limit / 1e6:,.0f} MB.",
            "Raise it with --max-memory if the machine and the pod can spare that, or take a core dump and "
            "read it elsewhere.",
        )
