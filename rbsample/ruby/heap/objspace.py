"""The collector's struct, rb_objspace_t, and the values of GC.stat that gc_stat_internal computes from it."""

import re
import time
from array import array
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from rbsample.errors import AttachError
from rbsample.ruby.attach.data_scan import DataScan
from rbsample.ruby.objects.basic import is_pointer, read_fields
from rbsample.ruby.vm import Vm
from rbsample.target.memory import WORD, BadMemory
from rubystructs.heap import heap_series, with_heap
from rubystructs.layout import Layout

MAX_PAGES = 1 << 24

_VM_WORDS = 400  # the pointer to the objspace is among the first so many, on every platform
_TRIES = 5  # the counters disagree for a moment while a page is added or freed
_PAUSE_SECONDS = 0.002
_MARKING, _SWEEPING = 1, 2
_UNCOUNTED_LIMIT = 1024

# In GC.stat's order. A Ruby has those that its layout has the fields for.
_KEYS = """
    count time marking_time sweeping_time heap_allocated_pages heap_sorted_length heap_empty_pages
    heap_allocatable_pages heap_allocatable_slots heap_available_slots heap_live_slots heap_free_slots
    heap_final_slots heap_marked_slots heap_eden_pages heap_tomb_pages total_allocated_pages total_freed_pages
    total_allocated_objects total_freed_objects malloc_increase_bytes malloc_increase_bytes_limit
    minor_gc_count major_gc_count compact_count read_barrier_faults total_moved_objects
    remembered_wb_unprotected_objects remembered_wb_unprotected_objects_limit old_objects old_objects_limit
    oldmalloc_increase_bytes oldmalloc_increase_bytes_limit
""".split()  # noqa: SIM905
_KEYS_FROM_4_1 = """
    count time marking_time sweeping_time total_malloc_bytes total_free_bytes heap_allocated_pages
    heap_empty_pages heap_allocatable_bytes heap_eden_pages total_allocated_pages total_freed_pages
    malloc_increase_bytes malloc_increase_bytes_limit minor_gc_count major_gc_count compact_count
    read_barrier_faults total_moved_objects remembered_wb_unprotected_objects
    remembered_wb_unprotected_objects_limit old_objects old_objects_limit oldmalloc_increase_bytes
    oldmalloc_increase_bytes_limit total_allocated_objects total_freed_objects heap_available_slots
    heap_live_slots heap_free_slots heap_final_slots heap_marked_slots page_pool_arenas page_pool_arenas_freed
    page_pool_total_pages page_pool_discarded_pages
""".split()  # noqa: SIM905

# Nothing is computed from these, so a Ruby that has lost one loses at most that key.
_SPARE = re.compile(
    r"ractor_tail\..*|.*\.(.*_limit|page_pool_.*|remembered_.*|measure_gc"
    r"|heap_allocatable_bytes|heap_marked_slots|read_barrier_faults|total_moved_objects)"
)


class HeapUnreadable(AttachError):
    """The process is a Ruby that can be profiled, but its collector is not one that we know."""


class GcState(NamedTuple):
    stat: dict[str, int]  # GC.stat
    time_ns: int | None  # spent in collections; Ruby counts it from 3.1
    is_sweeping: bool
    is_marking_all: bool  # in the marking phase of a major collection
    is_compacting: bool
    page_list: int  # the address of an array of pointers to every page's struct
    page_count: int

    @property
    def has_other_ractors(self) -> bool:
        """Whether some of the pages have a collector whose state this is not."""
        return self.page_count != self.stat["heap_allocated_pages"]


class Objspace:
    """Found by its invariants among the VM's pointers. Raises HeapUnreadable if there is none.

    From 4.1 each Ractor has one. The counters are then the main Ractor's, and the pages are those of all.
    """

    def __init__(self, vm: Vm) -> None:
        self.vm = vm
        self.layout = layout = heap_layout(vm)
        self.page_size = 1 << layout.constants["HEAP_PAGE_ALIGN_LOG"]
        self.smallest_slot = layout.constants["SMALLEST_SLOT"]
        self._memory = vm.memory
        self._size = layout.extent("objspace")
        self._words_of = _counter_places(layout)
        self._keys = _KEYS_FROM_4_1 if layout.has("objspace.total_malloc_bytes") else _KEYS
        self.address = self._find(self._is_objspace, self._vm_pointers())
        self._shared = (
            self._find(self._is_shared, self._shared_places()) if layout.has("global_objspace.main") else 0
        )
        self._uncounted_at = self._find_uncounted()

    def state(self) -> GcState:
        """One read of the struct, and from 4.0 one of a few words more."""
        return self._state(
            self._memory.read(self.address, self._size), self._uncounted(), self._read_shared()
        )

    def allocation_counters(self) -> list[int]:
        """The addresses of the words that add up to GC.stat's total_allocated_objects."""
        counted = [self.address + at * WORD for at in self._words_of["total_allocated_objects"]]
        if not self._uncounted_at:
            return counted
        step, first = (
            self.layout.sizes["heap_cache"],
            self._uncounted_at + self.layout.offset("heap_cache.allocated"),
        )
        return counted + [first + heap * step for heap in range(self.layout.constants["HEAP_COUNT"])]

    def is_current(self) -> bool:
        """False once the process has shut its VM down, or has become another program."""
        return self.vm.is_current()

    def _state(self, data: bytes, uncounted: int, shared: Mapping[str, int]) -> GcState:
        layout, words = self.layout, array("Q", data)
        values = {name: sum([words[at] for at in places]) for name, places in self._words_of.items()}
        values.update(shared)
        if header := layout.constants["SORTED_PAGES_HEADER"]:
            values["heap_allocated_pages"] = values["allocated_pages"] - values["total_freed_pages"]
            values["total_allocated_pages"] = values["allocated_pages"]
        else:
            values["heap_allocated_pages"] = values["allocated_pages"]

        time_ns = values.get("time_ns")
        if "marking_time_ns" in values:
            time_ns = values["marking_time_ns"] + values["sweeping_time_ns"]
            values["marking_time"] = values["marking_time_ns"] // 1_000_000
            values["sweeping_time"] = values["sweeping_time_ns"] // 1_000_000
        if time_ns is not None:
            values["time"] = time_ns // 1_000_000

        for age in ("", "old") if "malloc_base" in values else ():
            taken, freed = (
                values[f"total_{age}{verb}_bytes"] - values[f"{age}{verb}_base"]
                for verb in ("malloc", "free")
            )
            values[f"{age}malloc_increase_bytes"] = max(0, taken - freed)
        if "page_pool_arenas" in values:
            values["page_pool_total_pages"] = (
                values["page_pool_arenas"] * layout.constants["PAGE_POOL_ARENA_BODIES"]
            )

        values["total_allocated_objects"] += uncounted
        in_use = values["total_allocated_objects"] - values["total_freed_objects"]
        values["heap_available_slots"] = values["eden_slots"] + values.get("tomb_slots", 0)
        values["heap_live_slots"] = max(0, in_use - values["heap_final_slots"])
        values["heap_free_slots"] = max(0, values["heap_available_slots"] - in_use)

        def flag(name: str) -> int:
            field = layout.fields[f"objspace.{name}"]
            return field.extract(data[field.offset])

        return GcState(
            stat={key: values[key] for key in self._keys if key in values},
            time_ns=time_ns,
            is_sweeping=flag("mode") >= _SWEEPING,
            is_marking_all=flag("mode") == _MARKING and not flag("during_minor_gc"),
            is_compacting=bool(flag("during_compacting")) and flag("mode") >= _SWEEPING,
            page_list=shared.get("pages", values["sorted_pages"] + header),
            page_count=shared.get("page_count", values["heap_allocated_pages"]),
        )

    def _read_shared(self) -> dict[str, int]:
        if not self._shared:
            return {}
        data = self._memory.read(self._shared, self.layout.extent("global_objspace"))
        fields = ((name.partition("."), field) for name, field in self.layout.fields.items())
        return {
            name: int.from_bytes(data[field.offset : field.offset + field.size], "little")
            for (struct, _, name), field in fields
            if struct == "global_objspace"
        }

    def _vm_pointers(self) -> list[int]:
        count = min(_VM_WORDS, self.vm.layout.sizes["vm"] // WORD + 32)
        words = array("Q", self._memory.try_read(self.vm.address, count * WORD) or b"")
        return ([gc.objspace] if (gc := self.vm.findings.gc) else []) + list(filter(is_pointer, words))

    def _shared_places(self) -> list[int]:
        """It is a static variable, which points to the main objspace."""
        scan, offset = (
            DataScan(self.vm.target, self.vm.findings.data_spans),
            self.layout.offset("global_objspace.main"),
        )
        return [variable - offset for variable, value, _ in scan.pointers if value == self.address]

    def _find(self, test: Callable[[int], bool], candidates: Sequence[int]) -> int:
        for _ in range(_TRIES):
            for address in candidates:
                with suppress(BadMemory):
                    if test(address):
                        return address
            time.sleep(_PAUSE_SECONDS)
        raise HeapUnreadable(
            f"The heap of process {self.vm.target.pid} can't be read: nothing in its VM looks like the "
            f"collector of Ruby {self.layout.name}.",
            "It may use another collector (RUBY_GC_LIBRARY), or be built with options that change the "
            "default one, such as RGENGC_PROFILE. Profiling its stacks still works.",
        )

    def _is_objspace(self, address: int) -> bool:
        """Fields from all over the struct must agree, so that an option that adds one anywhere is noticed."""
        state = self._state(self._memory.read(address, self._size), 0, {})
        stat = state.stat
        pages = stat["heap_eden_pages"] + stat.get("heap_tomb_pages", 0) + stat.get("heap_empty_pages", 0)
        return (
            0 < pages == stat["heap_allocated_pages"] <= MAX_PAGES
            and pages == stat["total_allocated_pages"] - stat["total_freed_pages"]
            and abs(stat["count"] - stat["minor_gc_count"] - stat["major_gc_count"]) <= 1
            and 0 < stat["heap_available_slots"] <= pages * self.page_size // self.smallest_slot
            and stat["old_objects"] <= stat["total_allocated_objects"] + _UNCOUNTED_LIMIT
            and self._is_page(self._memory.word(state.page_list))
        )

    def _is_shared(self, address: int) -> bool:
        fields = self.layout.unpacker("global_objspace", "pages page_count")
        pages, count = read_fields(self._memory, fields, address)
        return 0 < count <= MAX_PAGES and self._is_page(self._memory.word(pages + (count - 1) * WORD))

    def _is_page(self, page: int) -> bool:
        """A page's body begins with a pointer back to its struct."""
        slots, start = read_fields(self._memory, self.layout.unpacker("page", "slots start"), page)
        return not slots or self._memory.word(start & -self.page_size) == page

    def _find_uncounted(self) -> int:
        """From 4.0 a ractor counts its allocations in its own cache, and GC.stat adds the caller's."""
        layout = self.layout
        if not all(map(layout.has, ("heap_cache.allocated", "ractor_tail.cache", "ractor_tail.link"))):
            return 0
        distance = layout.offset("ractor_tail.cache") - layout.offset("ractor_tail.link")
        link = self.vm.word("vm.main_ractor") + layout.offset("ractor.link")
        return self._memory.word(link + distance) + layout.offset("ractor_cache.heaps")

    def _uncounted(self) -> int:
        if not self._uncounted_at:
            return 0
        step = self.layout.sizes["heap_cache"]
        data = self._memory.try_read(self._uncounted_at, step * self.layout.constants["HEAP_COUNT"]) or b""
        counts = array("Q", data)[self.layout.offset("heap_cache.allocated") // WORD :: step // WORD]
        return sum(counts) if max(counts, default=0) <= _UNCOUNTED_LIMIT else 0


def heap_layout(vm: Vm) -> Layout:
    heap, version = vm.findings.heap, vm.findings.version
    if vm.layout.name not in heap_series() or not version.startswith(vm.layout.name):
        first, *_, last = heap_series()
        raise HeapUnreadable(
            f"Process {vm.target.pid} runs Ruby {vm.findings.version}, and rbsample reads the heap and the "
            f"GC statistics of Ruby {first} to {last}.",
            "`rbsample record` and `rbsample top` still show the time that it spends in GC.",
        )
    lost = [name for name in sorted(heap.lost) if not _SPARE.fullmatch(name)] if heap else []
    if heap is None or lost:
        raise HeapUnreadable(
            f"The heap of process {vm.target.pid} can't be read: the DWARF of its Ruby {version} lacks "
            f"{', '.join(lost) or 'the structs of the default collector'}.",
            "Upgrade rbsample, or please report this. Profiling its stacks still works.",
        )
    return with_heap(vm.layout, heap)


def _counter_places(layout: Layout) -> dict[str, list[int]]:
    """The words of the objspace that add up to each counter: its own, or one in each size pool."""

    def counters(struct: str) -> dict[str, int]:
        fields = ((name.partition("."), field) for name, field in layout.fields.items())
        return {name: field.offset for (of, _, name), field in fields if of == struct and not field.bits}

    places = {name: [offset // WORD] for name, offset in counters("objspace").items()}
    for struct in ("size_pool", "heap"):
        if layout.has(f"objspace.{struct}s"):
            first, size = layout.offset(f"objspace.{struct}s"), layout.sizes[struct]
            pools = range(first, first + size * layout.constants["HEAP_COUNT"], size)
            for name, offset in counters(struct).items():
                places[name] = [(pool + offset) // WORD for pool in pools]
    return places
