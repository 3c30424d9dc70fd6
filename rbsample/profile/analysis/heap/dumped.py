"""The census and the retainers of a heap dump."""

from collections.abc import Iterator

import numpy as np

from rbsample.arrays import Mask, Words, index_in, pieces, ranges, sums
from rbsample.errors import RecordingError
from rbsample.profile.analysis.heap.classes import Tally, with_subclasses
from rbsample.profile.analysis.heap.graph import (
    GUESSED_PART,
    PART,
    REMOTE_PART,
    EdgeList,
    Graph,
    Labels,
    Objects,
    Root,
    Tier,
    link,
)
from rbsample.profile.analysis.heap.reachable import find_reachable
from rbsample.profile.analysis.heap.retainers import find_retention
from rbsample.profile.analysis.heap.search import UNREACHED, Search
from rbsample.profile.heap import Census, Retainers, Site
from rbsample.profile.io.heap_dump import HeapDump

_UNKNOWN_CLASS = "(a class that is not in the dump)"
_MAX_ANCESTORS = 1000
_MOST_SITES = 20_000
_ROOTS = {
    "global_tbl": "(global variables)",
    "finalizers": "(finalizers)",
    "machine_context": "(the C stack)",
}
# A dump does not say which variable, constant or key a reference is.
_STEPS = {"ARRAY": "[]", "HASH": " entry", "OBJECT": " variable", "STRUCT": " member", "DATA": " (C data)"}
_STEPS |= {
    "CLASS": " constant or variable",
    "MODULE": " constant or variable",
    "env": " local",
    "fields": " variable",
}
_CACHES = ("constcache", "callcache", "callinfo", "cvar_entry")


class DumpedHeap:
    def __init__(self, dump: HeapDump) -> None:
        self._dump = dump
        addresses, self._order = np.unique(dump.addresses, return_index=True)
        self._notes = list(dump.notes)
        if repeats := len(dump.addresses) - len(addresses):
            raise RecordingError(
                f"it has {repeats:,} objects twice, as when two dumps are in one file",
                "Write each dump to a file of its own.",
            )
        self._names: list[str] = []
        self._modules: list[int] = []  # the address of each name's class; 0 for a kind of internal object
        self._is_hidden = dump.classes[self._order] == 0
        self._objects = Objects(
            addresses, self._number_classes(), dump.sizes[self._order], dump.is_old[self._order] != 0
        )
        self._graph, self._is_reached = self._link()
        if not dump.roots:
            self._notes.append(
                "The dump has no roots, as when it is made with `since:`, so nothing has a path."
            )

    def census(self) -> Census:
        tally, none = Tally(self._names), np.zeros(0, np.int64)
        tally.add(*self._objects[1:])
        return Census(
            pid=None,
            ruby_version="",
            time=None,
            resident_bytes=None,
            pages=None,
            classes=tally.rows(lambda number: bool(self._modules[number])),
            internal=tally.rows(lambda number: not self._modules[number]),
            gc={},
            notes=self._notes,
            reachable=find_reachable(self._graph, none, none) if self._dump.roots else None,
            sites=self._sites(self._is_reached | (not self._dump.roots)),
        )

    def retainers(self, class_name: str | None) -> Retainers:
        is_wanted, is_counted = None, self._is_reached
        if class_name is not None:
            is_wanted = with_subclasses(
                self._graph, class_name, lambda n: self._lineage(self._modules[n]), "The dump"
            )
            is_counted = is_counted & is_wanted[self._objects.classes]
        paths, no_path, tree, notes = find_retention(self._graph, is_wanted)
        return Retainers(
            None, "", class_name, paths, no_path, tree, self._notes + notes, self._sites(is_counted)
        )

    def _lineage(self, address: int) -> Iterator[str]:
        """The names of a class and its superclasses."""
        for _ in range(_MAX_ANCESTORS):
            if not (module := self._dump.modules.get(address)):
                return
            if not (module.is_included or (module.is_singleton and not module.name)):
                yield module.name
            address = module.superclass

    def _number_classes(self) -> Words:
        dump = self._dump
        keys = np.where(self._is_hidden, -1 - dump.kinds[self._order], np.abs(dump.classes[self._order]))
        distinct = np.unique(keys)
        for key in distinct.tolist():
            self._modules.append(max(key, 0))
            self._names.append(self._class_name(key) if key >= 0 else _internal_name(dump.kind_names[~key]))
        return np.searchsorted(distinct, keys).astype(np.int32)

    def _class_name(self, address: int) -> str:
        for depth, name in enumerate(self._lineage(address)):
            if name:
                return f"(anonymous subclass of {name})" if depth else name
        return "(anonymous class)" if address in self._dump.modules else _UNKNOWN_CLASS

    def _link(self) -> tuple[Graph, Mask]:
        """A class that has a name is a root, as it is in a process, unless no true root leads to it."""
        dump, labels = self._dump, Labels()
        named = {
            address: each.name
            for address, each in dump.modules.items()
            if each.name not in ("", "Class") and not each.is_singleton and not each.name.startswith("#<")
        }
        roots = [Root(name, Tier.CERTAIN, [(PART, address)]) for address, name in named.items()]
        for kind, held in dump.roots.items():
            tier = Tier.CERTAIN if kind == "global_tbl" else Tier.THREAD
            roots.append(Root(_ROOTS.get(kind, "(the VM)"), tier, [(labels.of(""), each) for each in held]))
        graph = link(self._objects, self._references(labels, list(named)), roots, labels, self._names)

        search = Search(graph.edges)
        search.spread(
            search.start_at(np.arange(graph.object_count + len(named), graph.top)),
            np.ones(len(labels.texts), bool),
        )
        is_reached = search.parents[: graph.object_count] != UNREACHED
        is_live = np.append(is_reached, np.ones(len(roots) + 1, bool))
        edges = graph.edges.without(
            lambda sources, targets, _: (sources >= graph.object_count) & ~is_live[targets]
        )
        return graph._replace(edges=edges), is_reached

    def _references(self, labels: Labels, named: list[int]) -> EdgeList:
        dump, addresses, edges = self._dump, self._objects.addresses, EdgeList()
        steps, parts = np.array([_labels(kind, labels) for kind in dump.kind_names]).T
        firsts = (np.cumsum(dump.reference_counts) - dump.reference_counts)[self._order]
        for piece in pieces(dump.reference_counts[self._order]):
            sources = np.repeat(piece.spans, piece.counts)
            targets = index_in(
                addresses, dump.references[ranges(firsts[piece.spans] + piece.first, piece.counts)]
            )
            sources, targets = sources[targets >= 0], targets[targets >= 0]
            kinds = dump.kinds[self._order[sources]]
            edges.add(sources, ~targets, np.where(self._is_hidden[targets], parts[kinds], steps[kinds]))
        classes = dump.classes[self._order]
        others = np.flatnonzero((classes > 0) & ~np.isin(classes, named, kind="sort"))
        edges.add(others, classes[others], labels.of(" class"))
        return edges

    def _sites(self, is_counted: Mask) -> list[Site]:
        """Classes of one name share a row."""
        sites = self._dump.sites[self._order]
        is_counted = is_counted & (sites > 0)
        firsts = {name: number for number, name in reversed(list(enumerate(self._names)))}
        classes = np.array([firsts[name] for name in self._names])[self._objects.classes[is_counted]]
        keys, inverse = np.unique(sites[is_counted] * len(self._names) + classes, return_inverse=True)
        counts, sizes = (sums(inverse, each, len(keys)) for each in (None, self._objects.sizes[is_counted]))
        largest = np.argsort(-sizes, kind="stable")[:_MOST_SITES]
        return [
            Site(self._dump.places[key // len(self._names)], self._names[key % len(self._names)], count, size)
            for key, count, size in zip(
                *(each[largest].tolist() for each in (keys, counts, sizes)), strict=True
            )
        ]


def _internal_name(kind: str) -> str:
    return (
        "(included module)"
        if kind == "ICLASS"
        else f"(internal {kind.capitalize() if kind.isupper() else kind})"
    )


def _labels(kind: str, labels: Labels) -> tuple[int, int]:
    """Of a reference from such an object: to one that Ruby code can see, and to one of the VM's own."""
    if kind in _CACHES:
        return REMOTE_PART, REMOTE_PART
    if kind in _STEPS:
        return labels.of(_STEPS[kind]), PART
    return (PART, PART) if kind == "STRING" else (GUESSED_PART, GUESSED_PART)
