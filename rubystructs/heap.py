"""What a heap layout holds: the collector's structs, and the parts of objects that only a heap walk reads.

These structs are declared in the collector's own C file and in no header, so they are generated separately,
into layouts/heap/. Their fields add to those of the series' main layout.
"""

import re
from dataclasses import replace

from rubystructs.catalog import FOLDER
from rubystructs.layout import Layout
from rubystructs.macros import Series
from rubystructs.wanted import WantedStruct

HEAP_FOLDER = FOLDER / "heap"

# Where GC.stat has a key for a field, the field has that name.
STRUCTS = {
    "objspace": WantedStruct(
        "rb_objspace",
        {
            "mode": "flags.mode",
            "during_gc": "flags.during_gc",
            "during_compacting": "flags.during_compacting",
            "during_minor_gc": "flags.during_minor_gc",
            "measure_gc": "flags.measure_gc",
            "size_pools": "size_pools",
            "heaps": "heaps",
            "sorted_pages": "heap_pages.sorted",
            "allocated_pages": "heap_pages.allocated_pages",
            "finalizers": "finalizer_table",
            "eden_slots": "eden_heap.total_slots",
            "tomb_slots": "tomb_heap.total_slots",
            "time_ns": "profile.total_time_ns",
            "marking_time_ns": "profile.marking_time_ns",
            "sweeping_time_ns": "profile.sweeping_time_ns",
            "count": "profile.count",
            "heap_sorted_length": "heap_pages.sorted_length",
            "heap_empty_pages": "empty_pages_count",
            "heap_allocatable_pages": "heap_pages.allocatable_pages",
            "heap_allocatable_slots": "heap_pages.allocatable_slots",
            "heap_allocatable_bytes": "heap_pages.allocatable_bytes",
            "heap_final_slots": "heap_pages.final_slots",
            "heap_marked_slots": "marked_slots",
            "heap_eden_pages": "eden_heap.total_pages",
            "heap_tomb_pages": "tomb_heap.total_pages",
            "total_allocated_pages": "profile.total_allocated_pages",
            "total_freed_pages": "profile.total_freed_pages heap_pages.freed_pages",
            "total_allocated_objects": "total_allocated_objects",
            "total_freed_objects": "profile.total_freed_objects",
            "malloc_increase_bytes": "malloc_params.increase malloc_counters.increase",
            "malloc_increase_bytes_limit": "malloc_params.limit",
            "minor_gc_count": "profile.minor_gc_count",
            "major_gc_count": "profile.major_gc_count",
            "compact_count": "profile.compact_count",
            "read_barrier_faults": "profile.read_barrier_faults",
            "total_moved_objects": "rcompactor.total_moved",
            "remembered_wb_unprotected_objects": "rgengc.uncollectible_wb_unprotected_objects",
            "remembered_wb_unprotected_objects_limit": "rgengc.uncollectible_wb_unprotected_objects_limit",
            "old_objects": "rgengc.old_objects",
            "old_objects_limit": "rgengc.old_objects_limit",
            "oldmalloc_increase_bytes": "rgengc.oldmalloc_increase malloc_counters.oldmalloc_increase",
            "oldmalloc_increase_bytes_limit": "rgengc.oldmalloc_increase_limit",
            # From 4.1 the two increases are computed from these.
            "total_malloc_bytes": "malloc_counters.counters.malloc",
            "total_free_bytes": "malloc_counters.counters.free",
            "malloc_base": "malloc_counters.counters.malloc_at_last_gc",
            "free_base": "malloc_counters.counters.free_at_last_gc",
            "total_oldmalloc_bytes": "malloc_counters.oldcounters.malloc",
            "total_oldfree_bytes": "malloc_counters.oldcounters.free",
            "oldmalloc_base": "malloc_counters.oldcounters.malloc_at_last_gc",
            "oldfree_base": "malloc_counters.oldcounters.free_at_last_gc",
        },
    ),
    # From 4.1 each Ractor has an objspace, and this is what they share.
    "global_objspace": WantedStruct(
        "rb_global_objspace",
        {
            "main": "main_objspace",
            "pages": "page_index.pages",
            "page_count": "page_index.n_pages",
            "page_pool_arenas": "page_pool.arena_count",
            "page_pool_arenas_freed": "page_pool.arenas_unmapped",
            "page_pool_discarded_pages": "page_pool.advised_count",
        },
    ),
    # One for each size of slot, from 3.1 to 3.3.
    "size_pool": WantedStruct(
        "rb_size_pool_struct",
        {
            "eden_slots": "eden_heap.total_slots",
            "tomb_slots": "tomb_heap.total_slots",
            "heap_allocatable_pages": "allocatable_pages",
            "heap_eden_pages": "eden_heap.total_pages",
            "heap_tomb_pages": "tomb_heap.total_pages",
            "total_allocated_pages": "total_allocated_pages",
            "total_freed_pages": "total_freed_pages",
            "total_allocated_objects": "total_allocated_objects",
            "total_freed_objects": "total_freed_objects",
        },
    ),
    # What a size pool is called from 3.4.
    "heap": WantedStruct(
        "rb_heap_struct",
        {
            "eden_slots": "total_slots",
            "heap_eden_pages": "total_pages",
            "heap_final_slots": "final_slots_count",
            "total_allocated_objects": "total_allocated_objects",
            "total_freed_objects": "total_freed_objects",
        },
    ),
    "page": WantedStruct(
        "heap_page",
        {
            "slot_size": "slot_size",
            "slots": "total_slots",
            "before_sweep": "flags.before_sweep",
            "start": "start",
            "objspace": "objspace",
            "unprotected_bits": "wb_unprotected_bits",
            "mark_bits": "mark_bits",
            "uncollectible_bits": "uncollectible_bits",
        },
    ),
    # What lies before these two depends on the platform, so only the distance between them is used.
    "ractor_tail": WantedStruct("rb_ractor_struct", {"link": "vmlr_node", "cache": "newobj_cache"}),
    "ractor_cache": WantedStruct("ractor_newobj_cache", {"heaps": "heap_caches"}),
    "heap_cache": WantedStruct("ractor_newobj_heap_cache", {"allocated": "allocated_objects_count"}),
    "class": WantedStruct("RClass", {"methods": "m_tbl"}),
    "class_extension": WantedStruct("rb_classext_struct", {"constants": "const_tbl", "methods": "m_tbl"}),
    "constant": WantedStruct("rb_const_entry_struct", {"value": "value"}),
    "shape": WantedStruct("rb_shape", {"capacity": "capacity"}),
    "string": WantedStruct("RString", {"capacity": "as.heap.aux.capa"}),
    "array": WantedStruct("RArray", {"capacity": "as.heap.aux.capa"}),
    "struct": WantedStruct("RStruct", {"variables": "fields_obj"}),
    "block": WantedStruct(
        "rb_block",
        {"type": "type", "self": "as.captured.self", "ep": "as.captured.ep", "code": "as.captured.code"},
    ),
    "hash": WantedStruct("RHash", {"default": "ifnone"}),
    "table": WantedStruct("st_table", {"entry_power": "entry_power"}),
    "data_type": WantedStruct(
        "rb_data_type_struct", {"name": "wrap_struct_name", "mark": "function.dmark", "flags": "flags"}
    ),
    "untyped_data": WantedStruct("RData", {"mark": "dmark"}),
}

CONSTANTS = """
    RUBY_T_NONE RUBY_T_ZOMBIE RUBY_T_MOVED RUBY_FL_EXIVAR RUBY_ELTS_SHARED
    RUBY_TYPED_DECL_MARKING RUBY_TYPED_FL_IS_TYPED_DATA VM_METHOD_TYPE_BMETHOD VM_ENV_FLAG_ESCAPED
    imemo_env imemo_throw_data imemo_ifunc imemo_memo imemo_tmpbuf imemo_callinfo imemo_callcache
    imemo_constcache imemo_fields
""".split()  # noqa: SIM905

SOURCE_FILES = ("gc.c",)

# Arrays whose length is a macro.
LENGTHS = {"objspace.heaps": "HEAP_COUNT"}

# Name -> the series from which each value holds, as in macros.py.
_MACROS: dict[str, dict[Series, int]] = {
    # gc.c, later gc/default/default.c
    "HEAP_PAGE_ALIGN_LOG": {(2, 7): 14, (3, 2): 16},
    "HEAP_COUNT": {(2, 7): 1, (3, 2): 5},
    "SMALLEST_SLOT": {(2, 7): 40, (4, 1): 32},
    "PAGE_POOL_ARENA_BODIES": {(2, 7): 0, (4, 1): 32},
    # Otherwise a page's bitmaps have a bit for each 40 bytes, whatever the size of its slots.
    "BIT_FOR_EACH_SLOT": {(2, 7): False, (4, 1): True},
    # darray.h: heap_pages.sorted begins with its size and capacity
    "SORTED_PAGES_HEADER": {(2, 7): 0, (3, 4): 16},
    # string.c and array.c
    "STR_NOFREE": {(2, 7): 1 << 30},
    "RARRAY_SHARED_ROOT_FLAG": {(2, 7): 1 << 17, (3, 2): 1 << 24},
    # hash.c: eight pairs
    "RHASH_AR_TABLE_SIZE": {(2, 7): 128},
    # thread_sync.c
    "QUEUE_ARRAY_OFFSET": {(2, 7): 24},
    "QUEUE_IS_A_RING": {(2, 7): False, (4, 1): True},  # whose capacity, length, start and buffer are there
}


def heap_series() -> list[str]:
    return sorted(path.stem for path in HEAP_FOLDER.glob("*.json"))


def heap_layout(layout: Layout, version: str) -> Layout | None:
    """The built-in one of `layout`'s series, as it is in release `version`. None if the series has none."""
    path = HEAP_FOLDER / f"{layout.name}.json"
    if not path.exists():
        return None
    heap = Layout.from_json(path.read_text())
    if re.match(r"3\.0\.[0-3](?!\d)", version):
        # during_compacting had a second bit, for GC.compact, which pushed the later flags along.
        compacting, minor = heap.field("objspace.during_compacting"), heap.field("objspace.during_minor_gc")
        flags = {
            "objspace.during_compacting": compacting._replace(bits=2),
            "objspace.during_minor_gc": minor._replace(shift=minor.shift + 1),
        }
        return replace(heap, fields={**heap.fields, **flags})
    return heap


def with_heap(layout: Layout, heap: Layout) -> Layout:
    macros = {
        name: values[max(since for since in values if since <= layout.series)]
        for name, values in _MACROS.items()
    }
    return replace(
        layout,
        fields={**heap.fields, **layout.fields},
        sizes={**heap.sizes, **layout.sizes},
        constants={**macros, **heap.constants, **layout.constants},
    )
