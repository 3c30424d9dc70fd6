"""What a layout holds, and what Ruby's source calls it.

A field lists the paths that it has had, and takes the first that the DWARF has. One that a Ruby lacks is
left out of its layout, and readers ask the layout whether it is there. So that a renamed field does not pass
for an absent one, a new layout is compared with the nearest one: see `catalog.missing_fields` and `features`.
"""

from typing import NamedTuple


class WantedStruct(NamedTuple):
    tags: str  # struct tags, the first that is defined being used
    fields: dict[str, str]


STRUCTS = {
    "vm": WantedStruct(
        "rb_vm_struct",
        {
            "self": "self",
            "main_thread": "ractor.main_thread main_thread",
            "main_ractor": "ractor.main_ractor",
            "ractors": "ractor.set",
            "threads": "living_threads",
            "gvl_owner": "gvl.owner running_thread",
            "gvl_acquired": "gvl.acquired",
            "gvl_waiting": "gvl.waiting",
            "gvl_queue": "gvl.waitq",
            "last_ran": "running_thread",
            "shapes": "shape_list",
        },
    ),
    "ractor": WantedStruct(
        "rb_ractor_struct",
        {
            "id": "pub.id",
            "threads": "threads.set",
            "gvl_owner": "threads.sched.running threads.gvl.owner",
            "gvl_lock": "threads.sched.lock_",
            "gvl_queue": "threads.sched.readyq threads.gvl.waitq",
            "last_ran": "threads.running_ec",
            "link": "vmlr_node",
            "objspace": "objspace",
        },
    ),
    "thread": WantedStruct(
        "rb_thread_struct",
        {
            "link": "lt_node vmlt_node",
            "self": "self",
            "vm": "vm",
            "context": "ec",
            "serial": "serial",
            "pthread": "thread_id",
            "native": "nt",
            "status": "status",
            "gvl_link": "sched.node.readyq native_thread_data.node.gvl",
            "wait_flags": "sched.waiting_reason.flags",
            "wait_fd": "sched.waiting_reason.data.fd",
            "blocking_region": "blocking_region_buffer",
            "interrupts": "pending_interrupt_queue",
            "awaited_mutex": "locking_mutex",
            "root_fiber": "root_fiber",
            "name": "name",
        },
    ),
    "native_thread": WantedStruct("rb_native_thread", {"pthread": "thread_id"}),
    # Before 2.5 a thread is its own execution context.
    "context": WantedStruct(
        "rb_execution_context_struct rb_thread_struct",
        {
            "stack": "vm_stack stack",
            "stack_words": "vm_stack_size stack_size",
            "top_frame": "cfp",
            "fiber": "fiber_ptr fiber",
            "thread": "thread_ptr",
            "locals": "local_storage",
            "storage": "storage",
            "machine_stack_start": "machine.stack_start",
            "machine_stack_size": "machine.stack_maxsize",
        },
    ),
    "frame": WantedStruct(
        "rb_control_frame_struct",
        {
            "pc": "pc",
            "sp": "sp",
            "iseq": "iseq _iseq",
            "flags": "flag",
            "self": "self",
            "ep": "ep",
            "jit_return": "jit_return",
        },
    ),
    # zjit.h: where ZJIT keeps what it no longer writes to a control frame.
    "jit_frame": WantedStruct("zjit_jit_frame", {"pc": "pc", "iseq": "iseq"}),
    "id_directory": WantedStruct("id_entry_dir", {"capacity": "capa", "pages": "entries"}),
    "id_entry": WantedStruct("sym_id_entry", {"name": "str"}),
    "iseq": WantedStruct("rb_iseq_struct", {"flags": "flags", "body": "body"}),
    "body": WantedStruct(
        "rb_iseq_constant_body",
        {
            "type": "type",
            "code_words": "iseq_size",
            "code": "iseq_encoded",
            "path": "location.pathobj location.path",
            "absolute_path": "location.absolute_path",
            "label": "location.label",
            "first_line": "location.first_lineno",
            "lines": "insns_info.body insns_info line_info_table",
            "line_count": "insns_info.size insns_info_size line_info_size",
            "line_index": "insns_info.succ_index_table"
            " insns_info.positions_or_succ_index_table.succ_index_table",
            "parent_iseq": "parent_iseq",
            "local_table": "local_table",
            "local_count": "local_table_size",
            "parameter_count": "param.size",
            "builtin_attrs": "builtin_attrs",
            "calls": "call_data ci_entries",
            "call_count": "ci_size",
            "keyword_call_count": "ci_kw_size",
        },
    ),
    "line": WantedStruct(
        "iseq_insn_info_entry iseq_line_info_entry", {"position": "position", "line": "line_no"}
    ),
    "call": WantedStruct("rb_call_data rb_call_info", {"method_id": "ci.mid mid"}),
    "method": WantedStruct(
        "rb_callable_method_entry_struct",
        {"flags": "flags", "definition": "def", "called_id": "called_id", "owner": "owner"},
    ),
    "definition": WantedStruct(
        "rb_method_definition_struct",
        {
            "type": "type",
            "code": "body.cfunc.func",
            "id": "original_id",
            "serial": "method_serial",
            "owner": "original_module",
        },
    ),
    "svar": WantedStruct("vm_svar", {"flags": "flags", "method": "cref_or_me"}),
    "class": WantedStruct("RClass", {"flags": "basic.flags", "extension": "ptr", "super": "super"}),
    "class_extension": WantedStruct(
        "rb_classext_struct",
        {
            "variable_table": "iv_tbl",
            "variables": "iv_ptr",
            "variable_index": "iv_index_tbl",
            "fields": "fields_obj",
            "super": "super",
            "path": "classpath",
            "permanent": "permanent_classpath",
            "attached": "as.singleton_class.attached_object",
        },
    ),
    "shape": WantedStruct(
        "rb_shape",
        {
            "name": "edge_name",
            "count": "next_iv_index next_field_index",
            "parent": "parent_id parent_offset",
            "type": "type",
        },
    ),
    "object": WantedStruct(
        "RObject",
        {
            "flags": "basic.flags",
            "class": "basic.klass",
            "length": "as.heap.numiv",
            "pointer": "as.heap.ivptr as.heap.fields",
            "extended": "as.extended",
            "embedded": "as.ary",
        },
    ),
    "struct": WantedStruct(
        "RStruct",
        {"flags": "basic.flags", "length": "as.heap.len", "pointer": "as.heap.ptr", "embedded": "as.ary"},
    ),
    "float": WantedStruct("RFloat", {"value": "float_value"}),
    "rational": WantedStruct("RRational", {"numerator": "num", "denominator": "den"}),
    "complex": WantedStruct("RComplex", {"real": "real", "imaginary": "imag"}),
    "regexp": WantedStruct("RRegexp", {"source": "src"}),
    "set": WantedStruct(
        "set_table",
        {"count": "num_entries", "start": "entries_start", "end": "entries_bound", "entries": "entries"},
    ),
    "string": WantedStruct(
        "RString",
        {
            "flags": "basic.flags",
            "length": "len as.heap.len",
            "pointer": "as.heap.ptr",
            "embedded": "as.embed.ary as.ary",
            "embedded_length": "len as.embed.len",
        },
    ),
    "array": WantedStruct(
        "RArray",
        {"flags": "basic.flags", "length": "as.heap.len", "pointer": "as.heap.ptr", "embedded": "as.ary"},
    ),
    "data": WantedStruct(
        "RTypedData", {"flags": "basic.flags", "type": "type", "typed_flag": "typed_flag", "pointer": "data"}
    ),
    "table": WantedStruct(
        "st_table",
        {
            "entries": "entries as.packed.entries",
            "count": "num_entries",
            "start": "entries_start",
            "end": "entries_bound as.packed.real_entries",
            "packed": "entries_packed",
            "list": "as.big.private_list_head",
        },
    ),
}

# Fields that older Rubies have too, but that matter only from this series on, for ZJIT's frames.
SINCE = dict.fromkeys(
    ("frame.jit_return", "context.machine_stack_start", "context.machine_stack_size"), (4, 1)
)

# Enumerators. Those that are macros in some Ruby are in macros.py as well.
CONSTANTS = """
    RUBY_Qnil RUBY_Qundef RUBY_FL_SINGLETON RUBY_ENCODING_SHIFT
    RUBY_T_MASK RUBY_T_CLASS RUBY_T_MODULE RUBY_T_STRING RUBY_T_ARRAY RUBY_T_HASH RUBY_T_BIGNUM RUBY_T_DATA
    RUBY_T_SYMBOL RUBY_T_IMEMO imemo_svar imemo_ment imemo_iseq imemo_cref
    RUBY_Qtrue RUBY_T_OBJECT RUBY_T_FLOAT RUBY_T_REGEXP RUBY_T_STRUCT RUBY_T_FILE RUBY_T_MATCH RUBY_T_COMPLEX
    RUBY_T_RATIONAL RUBY_T_ICLASS ROBJECT_EMBED ROBJECT_HEAP RSTRUCT_EMBED_LEN_MASK RSTRUCT_EMBED_LEN_SHIFT
    SHAPE_IVAR SHAPE_OBJ_TOO_COMPLEX SHAPE_ID_FL_TOO_COMPLEX
    SHAPE_ID_FL_COMPLEX SHAPE_ID_LAYOUT_MASK SHAPE_ID_LAYOUT_EXTENDED
    thread_sched_waiting_io_read thread_sched_waiting_io_write
    RSTRING_NOEMBED RSTRING_EMBED_LEN_MASK RSTRING_EMBED_LEN_SHIFT
    RARRAY_EMBED_FLAG RARRAY_EMBED_LEN_MASK RARRAY_EMBED_LEN_SHIFT
    VM_FRAME_MAGIC_MASK VM_FRAME_MAGIC_METHOD VM_FRAME_MAGIC_CFUNC VM_FRAME_MAGIC_IFUNC
    VM_FRAME_FLAG_FINISH VM_ENV_FLAG_LOCAL
    ISEQ_TYPE_METHOD ISEQ_TYPE_RESCUE ISEQ_TYPE_ENSURE ISEQ_TYPE_EVAL BUILTIN_ATTR_C_TRACE
    VM_METHOD_TYPE_ISEQ VM_METHOD_TYPE_CFUNC THREAD_RUNNABLE THREAD_KILLED tLAST_OP_ID RUBY_ID_SCOPE_SHIFT
""".split()  # noqa: SIM905

# The source files whose DWARF between them defines all of the above.
SOURCE_FILES = (
    "vm.c",
    "iseq.c",
    "ractor.c",
    "variable.c",
    "hash.c",
    "string.c",
    "array.c",
    "symbol.c",
    "struct.c",
    "numeric.c",
    "rational.c",
    "complex.c",
    "re.c",
    "set.c",
)
