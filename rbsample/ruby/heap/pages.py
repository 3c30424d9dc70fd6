"""Walks the heap's pages, as objspace_each_objects does, and yields the live objects in batches."""

import time
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rbsample.arrays import Mask, Words
from rbsample.profile.heap import PageUse
from rbsample.ruby.heap.objspace import MAX_PAGES, GcState, HeapUnreadable, Objspace
from rbsample.ruby.objects.basic import SLOT_SIZE
from rbsample.target.bulk import MAX_ADDRESS, BulkReader
from rbsample.target.memory import WORD, Memory
from rbsample.target.process import LiveProcess
from rbsample.target.spans import SpanSet

OnProgress = Callable[[int, int], None]  # pages done, and pages in all

_BATCH_BYTES = 2 << 20  # small enough to stay in the processor's cache
_TRIES = 3
_LISTINGS = 50
_PAUSE_SECONDS = 0.005
_COMPACTION_SECONDS = 5
_FULLNESS_STEPS = 4
_REREAD_SHIFT = 4  # 16 words, which take in the st_table of a Hash
_TYPE_MASK = 0x1F
_OBJECT_TYPES = "OBJECT CLASS MODULE FLOAT STRING REGEXP ARRAY HASH STRUCT BIGNUM FILE DATA MATCH COMPLEX"
_OBJECT_TYPES += " RATIONAL SYMBOL IMEMO ICLASS"


class Copy(NamedTuple):
    """The bodies of some pages, end to end."""

    words: Words
    shift: int  # from an index of `words` to the number of its page
    bases: Words  # the address of each page
    slot_sizes: Words


class Slots:
    """Some objects of one copy. Every array has an item for each."""

    def __init__(self, copy: Copy, at: Words, flags: Words, index: Words | None = None) -> None:
        self.copy = copy
        self.at = at  # where each begins in the copy
        self.flags = flags
        self.index = np.arange(len(at)) if index is None else index  # in the batch that these are part of

    def __len__(self) -> int:
        return len(self.at)

    def where(self, mask: Mask) -> "Slots":
        chosen = np.flatnonzero(mask)
        if len(chosen) == len(self):
            return self
        return Slots(self.copy, self.at[chosen], self.flags[chosen], self.index[chosen])

    def read_again(self, reader: BulkReader) -> "Slots":
        """As they are now. One that has become another type is dropped."""
        again = read_slots(reader, self.addresses, self.sizes, self.index)
        return again.where((again.flags ^ self.flags) & _TYPE_MASK == 0)

    def has(self, flag: int) -> Mask:
        return np.not_equal(self.flags & flag, 0)

    def word(self, offset: int) -> Words:
        return self.copy.words[offset // WORD :].take(self.at, mode="clip")

    @cached_property
    def addresses(self) -> Words:
        shift = self.copy.shift
        return self.copy.bases[self.at >> shift] + (self.at & (1 << shift) - 1) * WORD

    @cached_property
    def sizes(self) -> Words:
        return self.copy.slot_sizes[self.at >> self.copy.shift]


def read_slots(
    reader: BulkReader, addresses: Words, sizes: Words | None = None, index: Words | None = None
) -> Slots:
    """The beginnings of some objects, each as a page of its own."""
    rows, size = reader.rows(addresses, 1 << _REREAD_SHIFT), WORD << _REREAD_SHIFT
    sizes = np.full(len(addresses), size) if sizes is None else np.minimum(sizes, size)
    copy = Copy(rows.reshape(-1), _REREAD_SHIFT, addresses, sizes)
    return Slots(copy, np.arange(len(addresses)) << _REREAD_SHIFT, rows[:, 0], index)


class Batch(NamedTuple):
    slots: Slots  # in order of address
    types: Words  # RUBY_T_OBJECT and so on
    present: frozenset[int]  # the types that may occur
    is_old: Mask
    dead: Slots | None = None  # garbage that awaits its sweep or its finalizer, and still has its C memory


class Compacted(Exception):
    """Objects moved during a walk, so that it may have met some twice and others never."""


class _Headers(NamedTuple):
    starts: Words  # of the first slot
    slots: Words
    slot_sizes: Words
    before_sweep: Mask
    words: Words  # a row for each whole struct


def _page_bases(objspace: Objspace, reader: BulkReader, pages: Words) -> Words:
    """The address of each page's body, from that of its struct. 0 if it can't be told.

    From 3.4 an empty page has no first slot, and the word before that field still points to its body.
    """
    size = objspace.page_size
    before, starts = reader.rows(pages + objspace.layout.offset("page.start") - WORD, 2).T
    bases = np.where(starts != 0, starts & -size, before * (before % size == 0))
    return bases * ((bases > 0) & (bases < MAX_ADDRESS))


def page_bodies(objspace: Objspace, memory: Memory) -> SpanSet:
    reader, state = BulkReader(memory), objspace.state()
    pages = np.zeros(state.page_count if 0 < state.page_count <= MAX_PAGES else 0, np.int64)
    reader.read_into(state.page_list, pages.data.cast("B"))
    bases = _page_bases(objspace, reader, pages)
    return SpanSet(bases, bases + objspace.page_size * (bases > 0))


class Walk:
    """One pass over the pages that there were when it began.

    It raises Compacted if objects move. `patience` is how many seconds it may wait in all for major
    collections to finish marking. Until they have, the collector does not know which of the objects that
    it can't promote are old.
    """

    def __init__(self, objspace: Objspace, progress: OnProgress, patience: float) -> None:
        self._objspace = objspace
        self._layout = layout = objspace.layout
        self._reader = BulkReader(objspace.vm.memory)
        self._progress = progress
        self._is_live = isinstance(objspace.vm.target, LiveProcess)
        self._patience = patience if self._is_live else 0
        self._bitmap_words = (
            layout.offset("page.mark_bits") - layout.offset("page.unprotected_bits")
        ) // WORD
        self._is_object = np.zeros(layout.constants["RUBY_T_MASK"] + 1, bool)
        self._is_object[[layout.constants[f"RUBY_T_{name}"] for name in _OBJECT_TYPES.split()]] = True
        self._fullness = np.zeros(_FULLNESS_STEPS + 1, np.int64)
        self._live_bytes = self._unread = 0
        self.began, pages = self._list_pages()
        bases = _page_bases(objspace, self._reader, pages)
        order = np.argsort(bases, kind="stable")
        self._pages, self._bases = pages[order], bases[order]
        self._bases[1:][self._bases[1:] == self._bases[:-1]] = 0
        self._latest = self.began

    @property
    def most_objects(self) -> int:
        return len(self._pages) * (self._objspace.page_size // self._objspace.smallest_slot)

    @property
    def has_collected(self) -> bool:
        """Whether any object may have been freed during the walk."""
        before, after = self.began.stat, self._latest.stat
        return self.began.has_other_ractors or any(
            before[key] != after[key] for key in ("count", "total_freed_objects")
        )

    @property
    def has_allocated(self) -> bool:
        return self.began.stat["total_allocated_objects"] != self._latest.stat["total_allocated_objects"]

    @property
    def page_use(self) -> PageUse:
        count = int(self._fullness.sum())
        return PageUse(count, count * self._objspace.page_size, self._live_bytes, self._fullness.tolist())

    @property
    def notes(self) -> list[str]:
        lost = f"{self._unread:,} of {len(self._pages):,} pages could not be read"
        return [f"{lost}, and their objects are left out."] * bool(self._unread)

    def batches(self) -> Iterator[Batch]:
        """A batch's words are overwritten by those of the next."""
        size = self._objspace.page_size
        # Once a block this large has been freed, glibc keeps smaller ones, and no batch faults its arrays in.
        np.empty(8 * _BATCH_BYTES, np.uint8)
        bodies = np.empty((_BATCH_BYTES // size, size // WORD), np.int64)
        for done in range(0, len(self._pages), len(bodies)):
            self._progress(done, len(self._pages))
            while self._latest.is_marking_all and self._patience > 0:
                time.sleep(_PAUSE_SECONDS)
                self._patience -= _PAUSE_SECONDS
                self.require_no_compaction()
            here = slice(done, done + len(bodies))
            headers = self._copy(self._pages[here], bodies)
            # A page that was freed meanwhile had no objects, and its struct may now stand for a new one.
            headers.slots[(headers.slots > 0) & (headers.starts & -size != self._bases[here])] = 0
            yield self._objects(headers, bodies)
        self.require_no_compaction()

    def current_pages(self) -> SpanSet:
        return page_bodies(self._objspace, self._objspace.vm.memory)

    def require_no_compaction(self) -> None:
        self._latest = state = self._objspace.state()
        if state.is_compacting or state.stat["compact_count"] != self.began.stat["compact_count"]:
            raise Compacted

    def _list_pages(self) -> tuple[GcState, Words]:
        """Pages are inserted into the list and removed from it in place, so it must read the same twice."""
        objspace, deadline = self._objspace, time.monotonic() + _COMPACTION_SECONDS
        while self._is_live and objspace.state().is_compacting and time.monotonic() < deadline:
            time.sleep(_PAUSE_SECONDS)
        latest = None
        for _ in range(_LISTINGS):
            state = objspace.state()
            count = state.page_count
            pages = np.zeros(count if 0 < count <= MAX_PAGES else 0, np.int64)
            if 0 < self._reader.read_into(state.page_list, pages.data.cast("B")) == pages.nbytes:
                if latest and np.array_equal(latest[1], pages):
                    break
                latest = state, pages
        if latest is None:
            raise HeapUnreadable(f"The list of heap pages of process {objspace.vm.target.pid} is damaged.")
        state, pages = latest
        return state, pages[np.sort(np.unique(pages, return_index=True)[1])]

    def _copy(self, pages: Words, bodies: Words) -> _Headers:
        """Reads the pages into `bodies`. One that has no objects to give gets no slots in its header.

        A header is read before its body: if the page is swept in between, its old mark bits still tell the
        living from the dead. A page that was meanwhile freed, or cut into other slots, is read again.
        """
        size = self._objspace.page_size
        headers, due = self._headers(pages), np.arange(len(pages))
        for _ in range(_TRIES):
            due = due[headers.slots[due] > 0]
            is_whole = [
                self._reader.read_into(base, bodies[row].data.cast("B")) == size
                for row, base in zip(due.tolist(), (headers.starts[due] & -size).tolist(), strict=True)
            ]
            is_sound = np.array(is_whole, bool) & (bodies[due, 0] == pages[due])
            before = self._latest
            self.require_no_compaction()
            if (
                is_sound.all()
                and before.stat["count"] == self._latest.stat["count"]
                and not before.is_sweeping
                and not before.has_other_ractors
            ):
                due = due[:0]
                break
            again = self._headers(pages[due])
            is_sound &= (again.starts == headers.starts[due]) & (again.slots == headers.slots[due])
            due = due[~is_sound]
            for column, fresh in zip(headers, again, strict=True):
                column[due] = fresh[~is_sound]
        # The collector frees only empty pages, so nothing is lost with one that is no longer listed.
        headers.slots[due] = -1
        if len(lost := pages[headers.slots < 0]):
            is_unchanged = self._latest.stat["total_freed_pages"] == self.began.stat["total_freed_pages"]
            is_unchanged &= not self.began.has_other_ractors
            self._unread += len(lost) if is_unchanged else int(np.isin(lost, self._list_pages()[1]).sum())
        return headers

    def _headers(self, pages: Words) -> _Headers:
        """A header that makes no sense has -1 slots."""
        layout, size = self._layout, self._objspace.page_size
        words = self._reader.rows(
            pages, layout.offset("page.uncollectible_bits") // WORD + self._bitmap_words
        )

        def field(name: str) -> Words:
            place = layout.fields[f"page.{name}"]
            bits = (1 << (place.bits or 8 * place.size)) - 1
            return words[:, place.offset // WORD] >> place.offset % WORD * 8 + place.shift & bits

        starts, slots = words[:, layout.offset("page.start") // WORD].copy(), field("slots")
        slot_sizes = field("slot_size") if layout.has("page.slot_size") else np.full(len(pages), SLOT_SIZE)
        step = WORD if layout.constants["BIT_FOR_EACH_SLOT"] else SLOT_SIZE
        is_sound = (slot_sizes >= self._objspace.smallest_slot) & (slot_sizes % step == 0)
        is_sound &= (starts > 0) & (starts % WORD == 0)
        is_sound &= starts % size + slots * slot_sizes <= size
        is_empty = (slots == 0) & (starts == 0) & words.any(axis=1)
        slots[~is_sound & ~is_empty] = -1
        return _Headers(starts, slots, slot_sizes, field("before_sweep") != 0, words)

    def _objects(self, headers: _Headers, bodies: Words) -> Batch:
        constants, size = self._layout.constants, self._objspace.page_size
        shift = constants["HEAP_PAGE_ALIGN_LOG"] - 3
        copy = Copy(bodies.reshape(-1), shift, headers.starts & -size, headers.slot_sizes)
        counts = np.maximum(headers.slots, 0)
        firsts = (np.arange(len(counts)) << shift) + headers.starts % size // WORD
        steps = headers.slot_sizes // WORD
        # Where each slot begins, as a running sum of steps with a jump to each page's first slot.
        at, used = np.repeat(steps, counts), counts > 0
        lasts = (firsts + (counts - 1) * steps)[used]
        at[(np.cumsum(counts) - counts)[used]] = firsts[used] - np.append(0, lasts)[:-1]
        np.cumsum(at, out=at)
        flags = copy.words.take(at)
        types = flags & constants["RUBY_T_MASK"]
        present = np.bincount(types, minlength=len(self._is_object)) > 0
        if present[constants["RUBY_T_MOVED"]] and self._latest.stat["compact_count"]:
            raise Compacted  # Ruby 2.7 counts a compaction when it begins
        is_live = (
            self._is_object.take(types) if (present & ~self._is_object).any() else np.ones(len(at), bool)
        )
        if headers.before_sweep.any():
            doomed = ~self._bitmap(headers, "mark_bits") * headers.before_sweep[:, None]
            is_live &= ~self._bits(doomed, headers, at, shift)
        dead = None
        if not is_live.all():
            is_dead = ~is_live & (types != constants["RUBY_T_NONE"])
            dead = Slots(copy, at[is_dead], flags[is_dead])
            at, flags, types = at[is_live], flags[is_live], types[is_live]

        is_old = flags & constants["FL_PROMOTED"] == constants["FL_PROMOTED"]
        # An object without write barriers is never promoted. It is remembered if an old one holds it.
        remembered = self._bitmap(headers, "unprotected_bits") & self._bitmap(headers, "uncollectible_bits")
        if remembered.any():
            is_old |= self._bits(remembered, headers, at, shift)

        live = np.diff(np.searchsorted(at, np.arange(len(counts) + 1) << shift))
        self._live_bytes += int((live * headers.slot_sizes).sum())
        fullness = -(-live * _FULLNESS_STEPS // np.maximum(counts, 1))
        self._fullness += np.bincount(fullness[headers.slots >= 0], minlength=len(self._fullness))
        kinds = frozenset(np.flatnonzero(present & self._is_object).tolist())
        return Batch(Slots(copy, at, flags), types, kinds, is_old, dead)

    def _bitmap(self, headers: _Headers, name: str) -> Words:
        first = self._layout.offset(f"page.{name}") // WORD
        return headers.words[:, first : first + self._bitmap_words]

    def _bits(self, bitmaps: Words, headers: _Headers, at: Words, shift: int) -> Mask:
        bits = np.unpackbits(np.ascontiguousarray(bitmaps).view(np.uint8), bitorder="little").view(bool)
        pages, offsets = at >> shift, (at & (1 << shift) - 1) * WORD
        if self._layout.constants["BIT_FOR_EACH_SLOT"]:
            within = (offsets - headers.starts[pages] % self._objspace.page_size) // headers.slot_sizes[pages]
        else:
            within = offsets // SLOT_SIZE
        return bits.take(pages * (self._bitmap_words * 64) + within)
