"""Charges each chunk of malloc to the object or the library that is the fewest pointers away from it."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from rbsample.arrays import Mask, Words, index_in, joined, sums
from rbsample.profile.analysis.heap.graph import EdgeList, Edges
from rbsample.profile.analysis.heap.search import UNREACHED, Search, nearest
from rbsample.ruby.heap.claims import Claims, Rank
from rbsample.ruby.heap.contents import Contents
from rbsample.ruby.heap.division import AddressSpace
from rbsample.ruby.heap.pages import Batch
from rbsample.ruby.heap.roots import THE_VM, name_of_variables
from rbsample.target.malloc.model import Chunks
from rbsample.target.malloc.pointers import pointers_in_chunks
from rbsample.target.spans import SpanSet

# The labels of pointers, in the order in which they are followed.
_LABELS = _TO_START, _TO_INSIDE, _FROM_BUFFER, _TO_ANOTHER_S = range(4)
_LARGEST_STRUCT = 4096  # more is a buffer or a table, and may have the pointers of its memory's last use
_LARGE_TABLE = 1 << 15
_NOBODY = -1


class Charges(NamedTuple):
    """C memory, with an item for each struct that an object points to."""

    objects: Words
    classes: Words
    is_old: Mask
    sizes: Words


class Mentions(NamedTuple):
    """Words of C memory that may be addresses of objects."""

    objects: Words  # that own the memory
    addresses: Words
    is_data: Mask  # or else the memory is part of a class, of code and so on


class Owners(NamedTuple):
    charges: Charges
    global_bytes: int
    lost: Words  # the chunks that nothing points to
    mentions: Mentions
    borrowers: Words  # objects whose structs are in the memory of others,
    lenders: Words  # and those others
    held_by_libraries: dict[str, Words]


class Ownership:
    """Give it every batch of a walk, then ask it once."""

    def __init__(self, contents: Contents, claims: Claims, space: AddressSpace, chunks: Chunks) -> None:
        self._contents = contents
        self._claims = claims
        self._space = space
        self._chunks = chunks
        count = len(chunks.starts)
        self._ranks = np.full(count, Rank.NONE, np.int8)
        self._owners = np.full(count, _NOBODY, np.int32)  # an object's number, or for GLOBAL a library's
        self._classes = np.zeros(count, np.int32)  # twice the owner's, and one more if it is old
        self._has_references, self._is_data = np.zeros(count, bool), np.zeros(count, bool)
        self._borrowed: list[tuple[Words, Words]] = []
        # Before 3.1 Ruby's pages are chunks. Each is a little short, so another chunk may begin in its end.
        self._ranks[space.ruby_pages.holds(chunks.starts) & (chunks.starts % _LARGEST_STRUCT == 0)] = (
            Rank.BUFFER
        )
        self.set_aside(space.ruby_pages.starts.tolist(), Rank.BUFFER)

    def claim(self, batch: Batch, first: int, classes: Words) -> None:
        """`first`: the number of the batch's first object."""
        is_data = batch.types == self._contents.constants["RUBY_T_DATA"]
        for slots, addresses, rank, has_references in self._claims.of(batch):
            chunks, objects = self._holding(addresses), slots.index
            if rank == Rank.BORROWED and has_references:
                borrows = is_data[objects] & (chunks >= 0)
                self._borrowed.append((first + objects[borrows], chunks[borrows]))
            won = self._offer(chunks, rank)
            if rank >= Rank.OWNED:
                chunks, objects = chunks[won], objects[won]
                self._owners[chunks], self._has_references[chunks] = first + objects, has_references
                self._classes[chunks] = 2 * classes[objects] + batch.is_old[objects]
                self._is_data[chunks] = is_data[objects]
        for claim in self._claims.words(batch.dead, Rank.STRAY) if batch.dead else ():
            self._offer(self._holding(claim.addresses), Rank.STRAY)

    def set_aside(self, addresses: Iterable[int], rank: Rank) -> None:
        """Memory of the VM that is full of addresses which hold nothing, such as its stacks and caches."""
        chunks = self._chunks.holding(np.array(list(addresses), np.uint64).view(np.int64))
        chunks = chunks[chunks >= 0]
        self._ranks[chunks], self._owners[chunks], self._has_references[chunks] = rank, _NOBODY, False

    def resolve(self, wants_references: bool, limit: int) -> Owners:
        """Raises MemoryError if there are more than `limit` pointers."""
        libraries = self._claim_for_libraries()
        edges, mentioners, addresses = self._read_pointers(wants_references, limit)
        search = self._spread(edges)
        lost = np.flatnonzero(search.parents == UNREACHED)
        origins = nearest(search.parents, np.zeros(len(search.parents), bool))
        del edges, search
        ranks, owners, sizes = self._ranks, self._owners, self._chunks.sizes
        is_charged = ((ranks == Rank.OWNED) | (ranks == Rank.BORROWED)) & (owners != _NOBODY)
        totals = sums(origins, sizes, len(sizes))
        seeds = np.flatnonzero(is_charged & (totals > 0))
        charges = Charges(
            owners[seeds], self._classes[seeds] >> 1, self._classes[seeds] & 1 == 1, totals[seeds]
        )
        is_global = ~is_charged & (ranks >= Rank.OWNED) & (ranks < Rank.NONE)

        sources = origins[mentioners]
        by_object = is_charged[sources] & self._has_references[sources]
        by_library = (ranks[sources] == Rank.GLOBAL) & (owners[sources] != _NOBODY)
        # The VM's large tables, such as that of frozen Strings, are weak.
        by_library &= (owners[sources] != libraries.index(THE_VM)) | (sizes[mentioners] < _LARGE_TABLE)
        held = {
            libraries[number]: np.unique(addresses[by_library & (owners[sources] == number)])
            for number in np.unique(owners[sources[by_library]]).tolist()
        }
        borrowers = joined([objects for objects, _ in self._borrowed])
        lenders = origins[joined([chunks for _, chunks in self._borrowed])]
        return Owners(
            charges,
            int(totals[is_global].sum()),
            lost,
            Mentions(owners[sources[by_object]], addresses[by_object], self._is_data[sources[by_object]]),
            borrowers[is_charged[lenders]],
            owners[lenders[is_charged[lenders]]],
            held,
        )

    def _holding(self, addresses: Words) -> Words:
        chunks, at = np.full(len(addresses), -1), np.flatnonzero(addresses > 0xFFF)
        chunks[at] = self._chunks.holding(addresses[at])
        return chunks

    def _offer(self, chunks: Words, rank: Rank) -> Mask:
        """Which of them had no claim as good."""
        if not len(self._ranks):
            return np.zeros(len(chunks), bool)
        won = (chunks >= 0) & (self._ranks[chunks] > rank)
        self._ranks[chunks[won]], self._owners[chunks[won]] = rank, _NOBODY
        return won

    def _claim_for_libraries(self) -> list[str]:
        """Gives the name of each library's variables, by the number that stands for it."""
        space, names, variables = self._space, [THE_VM], []
        for binary in self._contents.vm.target.binaries():
            if (name := name_of_variables(binary)) not in names:
                names.append(name)
            variables += (spans := [(start, start + size) for start, size in binary.data_spans()])
            for chunks, is_start in self._pointers_in(SpanSet.of(spans)):
                self._owners[chunks[is_start][self._offer(chunks[is_start], Rank.GLOBAL)]] = names.index(name)
                self._offer(chunks, Rank.STRAY)
        malloc = space.usage.extent if space.usage else SpanSet.of()
        for chunks, _ in self._pointers_in(space.residency.anonymous() - malloc - space.ruby_pages):
            self._offer(chunks, Rank.STRAY)
        return names

    def _pointers_in(self, spans: SpanSet) -> Iterator[tuple[Words, Mask]]:
        if len(starts := self._chunks.starts):
            spans, end = spans & self._space.residency.written, int(starts[-1] + self._chunks.sizes[-1])
            for _, words in self._contents.reader.scan(spans, int(starts[0]), end):
                chunks = self._chunks.holding(words)
                yield chunks[chunks >= 0], (starts[chunks] == words)[chunks >= 0]

    def _read_pointers(self, wants_references: bool, limit: int) -> tuple[Edges, Words, Words]:
        """Those between chunks; and the chunks that point into Ruby's pages, with where they point."""
        chunks, space, found = self._chunks, self._space, EdgeList()
        mentioners, mentioned = [], []
        is_read = self._ranks != Rank.BUFFER
        for sources, words, targets in pointers_in_chunks(
            self._contents.reader, chunks, is_read, space.residency.written
        ):
            kept = np.flatnonzero((targets >= 0) & (targets != sources))
            kept = kept[is_read[targets[kept]]]
            labels = np.where(chunks.starts[targets[kept]] == words[kept], _TO_START, _TO_INSIDE)
            labels[chunks.sizes[sources[kept]] > _LARGEST_STRUCT] = _FROM_BUFFER
            found.add(sources[kept], targets[kept].astype(np.int32), labels)
            if wants_references:
                is_mention = space.ruby_pages.holds(words) & (words & 7 == 0)
                mentioners.append(sources[is_mention].astype(np.int32))
                mentioned.append(words[is_mention])
                limit -= len(mentioned[-1])
            if found.count > limit:
                raise MemoryError
        edges = found.sorted(len(chunks.starts), label_type=np.int8)
        return edges, joined(mentioners, np.int32), joined(mentioned)

    def _spread(self, edges: Edges) -> Search:
        """A chunk that points back to an object's struct, as a node does to its document, is that one's.

        So a way into it from elsewhere, as from a set of nodes, is taken last.
        """
        ranks = self._ranks
        is_struct = (ranks == Rank.OWNED) & (self._owners != _NOBODY)
        homes = np.full(len(ranks), -1, np.int32)
        for sources, targets, labels in edges.slices():
            is_back = is_struct[targets] & (labels == _TO_START)
            homes[sources[is_back][::-1]] = self._owners[targets[is_back][::-1]]
        homes[is_struct] = self._owners[is_struct]
        for sources, targets, labels in edges.slices():
            labels[(homes[targets] >= 0) & (homes[targets] != homes[sources])] = _TO_ANOTHER_S

        search = Search(edges)
        is_first = (ranks <= Rank.OWNED) | (ranks == Rank.GLOBAL) & (homes < 0)
        seeds = search.start_at(np.flatnonzero(is_first))
        seeds = seeds[ranks[seeds] != Rank.BUFFER]
        search.spread(seeds[np.argsort(ranks[seeds], kind="stable")], np.array(_LABELS) <= _TO_START)
        for last in _LABELS[1:]:
            search.spread(search.border(np.array(_LABELS) <= last), np.array(_LABELS) <= last)
        for rank in (Rank.GLOBAL, Rank.BORROWED, Rank.STRAY):
            search.spread(search.start_at(np.flatnonzero(ranks == rank)), np.ones(len(_LABELS), bool))
        return search


def still_lost(earlier: Chunks, later: Chunks) -> Mask:
    """Which of the later ones are among the earlier."""
    at = index_in(earlier.starts, later.starts)
    return (at >= 0) & (np.append(earlier.sizes, 0)[at] == later.sizes)
