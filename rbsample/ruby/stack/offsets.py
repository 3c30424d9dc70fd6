"""All that the tick knows of a Ruby: addresses, offsets and masks."""

from typing import NamedTuple

from rbsample.ruby.gc import MARKING, MODE_MASK
from rbsample.ruby.objects.basic import ENCODING_MASK
from rbsample.ruby.vm import Vm
from rbsample.target.memory import WORD

ABSENT = -1  # a field that this Ruby lacks
ADDRESS_MASK = (1 << 64) - 1

_LIST_HEAD = 2 * WORD
_TYPES = ("mask", "string", "array", "hash", "symbol", "class", "module", "object")
_MAGICS = ("mask", "cfunc", "ifunc", "method")


class Offsets(NamedTuple):
    """The same fields as OFFSETS in core.h. A name that begins with a struct's is an offset in it."""

    # Addresses, 0 if there is no such thing.
    vm: int
    vm_variable: int
    ractors: int  # the head of their list
    ids_variable: int
    gc_flags: int
    gc_counters: int
    gc_runs: int
    gc_during: int  # bits of the GC's flags
    gc_mode_mask: int
    gc_marking: int
    gc_compacting: int
    # A home is the struct that has a GVL and a list of threads: a ractor, or before 3.0 the VM.
    home_start: int  # the part of it that holds the next five
    home_size: int
    home_threads: int
    gvl_owner: int
    gvl_queue: int
    gvl_acquired: int  # before 2.6 these two stand for the queue,
    gvl_waiting: int
    gvl_end: int  # and waiters wait on a word below this offset
    ractor_link: int
    ractor_id: int
    ractor_objspace: int  # from 4.1, when each has its own collector
    objspace_flags: int
    thread_size: int
    thread_link: int
    thread_gvl_link: int
    thread_identity: int  # differs between two threads that have had one address
    thread_identity_mask: int
    thread_context: int  # absent before 2.5, when a thread is its own execution context
    thread_pthread: int
    thread_native: int
    native_pthread: int
    pthread_tid: int
    thread_status: int
    thread_status_mask: int
    thread_runnable: int  # values under that mask
    thread_killed: int
    thread_blocking_region: int
    thread_root_fiber: int
    thread_name: int
    thread_scheduler: int  # absent before 3.0
    context_thread: int
    context_size: int
    context_stack: int
    context_stack_words: int
    context_top_frame: int
    context_fiber: int
    context_locals: int
    context_storage: int
    context_machine_stack: int
    context_machine_stack_size: int
    frame_size: int
    frame_pc: int
    frame_sp: int
    frame_iseq: int
    frame_self: int
    frame_ep: int
    frame_flags: int  # from 2.4 they are in the environment
    frame_jit_return: int  # only where ZJIT leaves the pc and the iseq stale
    pushes_before_filling: int  # then a thread can be stopped with an earlier call's frame on top
    jit_frame_pc: int
    jit_frame_iseq: int
    magic_mask: int  # VM_FRAME_MAGIC_*, VM_FRAME_FLAG_FINISH and VM_ENV_FLAG_LOCAL
    magic_cfunc: int
    magic_ifunc: int
    magic_method: int
    flag_finish: int
    flag_local: int
    imemo_mask: int  # of an object's flags: its type, and which of the VM's internal objects it is
    imemo_iseq: int
    imemo_method: int
    imemo_svar: int
    imemo_cref: int
    flag_old: int
    flag_singleton: int
    type_mask: int  # RUBY_T_*
    type_string: int
    type_array: int
    type_hash: int
    type_symbol: int
    type_class: int
    type_module: int
    type_object: int
    undefined: int  # Qundef
    shape_mask: int  # of an object's flags; 0 before 3.2
    flag_embedding: int  # tells whether an object's variables are within it
    object_length: int
    string_length: int
    string_pointer: int
    string_embedded: int
    string_is_apart: int  # the next four are of its flags
    string_length_mask: int  # 0 from 3.2, when an embedded String's length is not among them
    string_length_shift: int
    string_encoding_mask: int
    symbol_string: int
    array_pointer: int
    array_embedded: int
    array_is_embedded: int  # a flag
    data_pointer: int
    id_last_operator: int  # the ID of an operator is its serial number
    id_scope_shift: int
    ids_per_page: int
    id_directory_pages: int  # these two are absent before 4.1, when the table of IDs is made of Arrays
    id_page_header: int
    id_entry_size: int
    id_entry_name: int
    hash_table: int
    hash_is_embedded: int  # whether the table is at that offset, and not a pointer to it
    hash_is_large: int  # a flag; 0 before 2.6, when every Hash has an st_table
    hash_count_shift: int  # these two are of a small one
    hash_entry_words: int
    table_entries: int
    table_start: int  # absent in 2.3
    table_start_mask: int  # from 4.1 it is narrower than a word
    table_end: int
    class_extension: int  # absent from 3.2, when it follows the class
    class_size: int
    class_table: int  # the next four are offsets in the extension. Before 3.3 the name is a variable.
    class_path: int
    class_attached: int
    class_permanent: int
    class_permanent_mask: int
    has_class_names: int
    iseq_body: int
    body_size: int
    body_type: int
    body_type_method: int
    body_type_eval: int
    body_parent_iseq: int
    body_code: int
    body_code_words: int
    body_calls: int
    body_call_count: int
    body_keyword_call_count: int
    body_label: int
    body_path: int
    body_absolute_path: int  # from 2.5 it is in an Array with the path
    body_first_line: int
    body_lines: int
    body_line_count: int
    body_line_index: int  # absent where each entry has its position
    line_size: int
    eval_has_parents_label: int
    svar_method: int
    method_definition: int
    method_called_id: int
    method_owner: int
    definition_size: int
    definition_type_mask: int  # of its first word
    definition_type_iseq: int
    definition_sharing_mask: int  # none of these bits is set unless another method has the same definition
    definition_code: int
    definition_id: int
    definition_serial: int  # absent before 2.7
    definition_owner: int  # from 4.1, whose backtraces name an alias by the module that defined it
    call_size: int
    call_method_id: int  # absent from 3.0, when a call's data points to a callinfo
    callinfo_embedded_shift: int
    callinfo_method_id: int


def word_at(data: bytes, offset: int) -> int:
    """0 for a field that is absent, or lies outside `data`."""
    return int.from_bytes(data[offset : offset + WORD], "little") if 0 <= offset <= len(data) - WORD else 0


def offsets_of(vm: Vm) -> Offsets:
    layout, constants, gc = vm.layout, vm.layout.constants, vm.findings.gc

    def offset(field: str) -> int:
        return layout.fields[field].offset if field in layout.fields else ABSENT

    def mask(field: str) -> int:
        _, size, shift, bits = layout.fields[field]
        return (1 << (bits or 8 * size)) - 1 << shift

    def size_to_read(struct: str) -> int:
        """Each field is read as a whole word."""
        offsets = (value for name, value in fields.items() if name.startswith(f"{struct}_"))
        return -(-max(offsets) // WORD) * WORD + WORD

    def imemo(name: str) -> int:
        return constants["RUBY_T_IMEMO"] | constants[f"imemo_{name}"] << constants["FL_USHIFT"]

    home = "ractor" if layout.has("vm.ractors") else "vm"
    identity = "thread.serial" if layout.has("thread.serial") else "thread.self"
    gvl = {
        name: offset(f"{home}.{name}") for name in ("gvl_owner", "gvl_queue", "gvl_acquired", "gvl_waiting")
    }
    in_home = [value for value in (*gvl.values(), offset(f"{home}.threads")) if value != ABSENT]
    # Most fields have the layout's own name for them.
    fields = {name: offset(name.replace("_", ".", 1)) for name in Offsets._fields}
    status_shift = layout.fields["thread.status"].shift
    has_length_in_flags = not layout.has("string.embedded_length")
    has_id_structs = "id_entry.name" in layout.fields
    derived = {
        "ids_variable": vm.ids.variable,
        "vm": vm.address,
        "vm_variable": vm.findings.vm_variable,
        "ractors": vm.address + offset("vm.ractors") if home == "ractor" else 0,
        "gc_flags": gc.flags if gc else 0,
        "gc_counters": gc.counters if gc else 0,
        "gc_runs": gc.runs if gc else 0,
        "gc_during": vm.gc_bits.during,
        "gc_mode_mask": MODE_MASK,
        "gc_marking": MARKING,
        "gc_compacting": vm.gc_bits.compacting,
        "objspace_flags": gc.flags - gc.objspace if gc else ABSENT,
        "home_start": min(in_home),
        "home_size": max(in_home) + _LIST_HEAD + WORD - min(in_home),
        "home_threads": offset(f"{home}.threads"),
        "gvl_end": offset("vm.main_thread"),
        "thread_size": max(size_to_read("thread"), layout.sizes["thread"]),
        "thread_identity": offset(identity),
        "thread_identity_mask": mask(identity),
        "native_pthread": offset("native_thread.pthread"),
        "pthread_tid": ABSENT if vm.os_threads.offset is None else vm.os_threads.offset,
        "table_start_mask": mask("table.start") if "table.start" in layout.fields else 0,
        "thread_status_mask": mask("thread.status"),
        "thread_runnable": constants["THREAD_RUNNABLE"] << status_shift,
        "thread_killed": constants["THREAD_KILLED"] << status_shift,
        # Between the two lies only a count of blocking fibers, in a word of its own.
        "thread_scheduler": offset("thread.name") - 2 * WORD
        if home == "ractor" and "thread.name" in layout.fields
        else ABSENT,
        "context_size": layout.sizes["context"],
        "context_machine_stack": offset("context.machine_stack_start"),
        "frame_size": layout.sizes["frame"],
        "pushes_before_filling": constants["PUSHES_BEFORE_FILLING"],
        "jit_frame_pc": offset("jit_frame.pc"),
        "jit_frame_iseq": offset("jit_frame.iseq"),
        **{f"magic_{name}": constants[f"VM_FRAME_MAGIC_{name.upper()}"] for name in _MAGICS},
        "flag_finish": constants["VM_FRAME_FLAG_FINISH"],
        "flag_local": constants["VM_ENV_FLAG_LOCAL"],
        "imemo_mask": constants["RUBY_T_MASK"] | constants["IMEMO_MASK"] << constants["FL_USHIFT"],
        "imemo_iseq": imemo("iseq"),
        "imemo_method": imemo("ment"),
        "imemo_svar": imemo("svar"),
        "imemo_cref": imemo("cref"),
        "flag_old": constants["FL_PROMOTED"],
        "flag_singleton": constants["RUBY_FL_SINGLETON"],
        **{f"type_{name}": constants[f"RUBY_T_{name.upper()}"] for name in _TYPES},
        "undefined": constants["RUBY_Qundef"],
        "shape_mask": ADDRESS_MASK & -1 << constants.get("SHAPE_FLAG_SHIFT", 64),
        "flag_embedding": constants.get("ROBJECT_HEAP") or constants.get("ROBJECT_EMBED", 0),
        "symbol_string": constants["RSYMBOL_FSTR_OFFSET"],
        "id_last_operator": constants["tLAST_OP_ID"],
        "id_scope_shift": constants["RUBY_ID_SCOPE_SHIFT"],
        "ids_per_page": constants["ID_ENTRY_UNIT"],
        "id_directory_pages": offset("id_directory.pages"),
        "id_page_header": constants["DARRAY_HEADER_SIZE"] if has_id_structs else ABSENT,
        "id_entry_size": layout.sizes["id_entry"] if has_id_structs else 2 * WORD,
        "id_entry_name": offset("id_entry.name") if has_id_structs else 0,
        "hash_table": constants["RHASH_TABLE_OFFSET"],
        "hash_is_embedded": constants["RHASH_TABLE_IS_EMBEDDED"],
        "hash_is_large": constants.get("RHASH_ST_TABLE_FLAG", 0),
        "hash_count_shift": constants.get("RHASH_AR_TABLE_BOUND_SHIFT", 0),
        "hash_entry_words": constants.get("AR_TABLE_ENTRY_WORDS", 0),
        "class_size": layout.sizes.get("class", 0),
        "class_table": offset("class_extension.variable_table"),
        **{f"class_{name}": offset(f"class_extension.{name}") for name in ("path", "attached", "permanent")},
        "class_permanent_mask": mask("class_extension.permanent")
        if "class_extension.path" in layout.fields
        else 1,
        "has_class_names": vm.classes.have_names,
        "string_is_apart": constants["RSTRING_NOEMBED"],
        "string_length_mask": constants["RSTRING_EMBED_LEN_MASK"] if has_length_in_flags else 0,
        "string_length_shift": constants["RSTRING_EMBED_LEN_SHIFT"] if has_length_in_flags else 0,
        "string_encoding_mask": ENCODING_MASK << constants["RUBY_ENCODING_SHIFT"],
        "array_is_embedded": constants["RARRAY_EMBED_FLAG"],
        "line_size": layout.sizes["line"],
        "eval_has_parents_label": constants["EVAL_HAS_PARENTS_LABEL"],
        "body_size": max(size_to_read("body"), -(-layout.extent("body") // WORD) * WORD),
        "body_type_method": constants["ISEQ_TYPE_METHOD"],
        "body_type_eval": constants["ISEQ_TYPE_EVAL"],
        "definition_size": size_to_read("definition"),
        "definition_type_mask": mask("definition.type"),
        "definition_type_iseq": constants["VM_METHOD_TYPE_ISEQ"] << layout.fields["definition.type"].shift,
        "definition_sharing_mask": constants.get("METHOD_SHARING_BITS", ABSENT),
        "call_size": layout.sizes.get("call") or constants["CALL_DATA_SIZE"],
        "callinfo_embedded_shift": constants.get("CI_EMBED_ID_SHIFT", 0),
        "callinfo_method_id": constants.get("CALLINFO_MID_OFFSET", ABSENT),
    }
    return Offsets(**fields | gvl | derived)
