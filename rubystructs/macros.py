"""What DWARF can't tell: macros, private structs and how backtraces behave."""

Series = tuple[int, int]

# Name -> the series from which each value holds. An enumerator in a layout's DWARF overrides these.
_CONSTANTS: dict[str, dict[Series, int]] = {
    # vm_core.h; enumerators from 2.4
    "VM_FRAME_MAGIC_MASK": {(2, 3): 0xFF},
    "VM_FRAME_MAGIC_METHOD": {(2, 3): 0x11},
    "VM_FRAME_MAGIC_CFUNC": {(2, 3): 0x61},
    "VM_FRAME_MAGIC_IFUNC": {(2, 3): 0x81},
    "VM_FRAME_FLAG_FINISH": {(2, 3): 0x200},
    "VM_ENV_FLAG_LOCAL": {(2, 3): 0x2},
    "VM_ENV_WORDS_BELOW_EP": {(2, 3): 1, (2, 4): 2},  # which lie between ep and the last local
    "PARAM_HAS_BLOCK": {(2, 3): 0x40},  # in param.flags, the 4 bytes before param.size
    "VM_FRAME_FLAG_MODIFIED_BLOCK_PARAM": {(2, 5): 0x200},
    # method.h: the rest of a definition's first int, which has alias_count or, in later Rubies, `aliased`
    "METHOD_SHARING_BITS": {(2, 7): 0xFFFFFFF0},
    # internal.h, later internal/imemo.h
    "IMEMO_MASK": {(2, 3): 0x07, (2, 5): 0x0F},
    "FL_USHIFT": {(2, 3): 12},
    # ruby.h, later fl_type.h: the flags of an object in the old generation
    "FL_PROMOTED": {(2, 3): 0x60, (3, 3): 0x20},
    # symbol.c, and symbol.h for the struct
    "ID_ENTRY_UNIT": {(2, 3): 512},
    "DARRAY_HEADER_SIZE": {(4, 1): 16},  # darray.h: a size and a capacity
    "RSYMBOL_FSTR_OFFSET": {(2, 3): 24},
    # internal/hash.h
    "RHASH_ST_TABLE_FLAG": {(2, 6): 0x8000},
    "RHASH_AR_TABLE_BOUND_SHIFT": {(2, 6): 20},
    "AR_TABLE_ENTRY_WORDS": {(2, 6): 3, (2, 7): 2},  # in 2.6 each pair follows its hash
    "RHASH_TABLE_IS_EMBEDDED": {(2, 3): False, (3, 3): True},
    "RHASH_TABLE_OFFSET": {(2, 3): 16, (3, 3): 24},
    # id_table.c: all the values and then all the keys, instead of pairs
    "ID_TABLE_IS_SPLIT": {(2, 3): False, (4, 1): True},
    # vm_callinfo.h, where a call's method id is packed into a word or kept in an object
    "CALL_DATA_SIZE": {(3, 0): 16},
    "CI_EMBED_ID_SHIFT": {(3, 0): 32},
    "CALLINFO_MID_OFFSET": {(3, 0): 16},
    # shape.h
    "SHAPE_FLAG_SHIFT": {(3, 2): 32},
    "SHAPE_ID_OFFSET_MASK": {(3, 2): 0xFFFFFFFF, (4, 0): 0x7FFFF},
    "COMPLEX_SHAPE_HAS_ID_TABLE": {(3, 2): True, (3, 3): False},
    # internal/range.h: a flag, where a Range had a third member
    "RANGE_FL_EXCL": {(4, 1): 1 << 31},
    # rtypeddata.h: a bit of typed_flag, later of type
    "TYPED_DATA_EMBEDDED": {(2, 3): 0, (3, 3): 2, (4, 0): 1},
    # Where a backtrace differs from the control frames, all in vm_backtrace.c:
    # a rescue or ensure frame stands in for the frame that it belongs to,
    "RESCUE_REPLACES_PARENT": {(2, 3): False, (3, 4): True},
    # an eval frame has the label of the code around it,
    "EVAL_HAS_PARENTS_LABEL": {(2, 3): False, (3, 4): True},
    # and an <internal: frame passes for a C method, hiding the C and <internal: frames that it calls.
    "INTERNAL_IS_C": {(2, 3): False, (4, 0): True},
    # vm_insnhelper.c: vm_push_frame makes a frame the current one before it fills it in.
    "PUSHES_BEFORE_FILLING": {(2, 3): True, (3, 0): False},
    # thread.c: Thread#[] is kept in an rb_id_table instead of an st_table.
    "LOCALS_IN_ID_TABLE": {(2, 3): False, (3, 0): True},
}


def macros_for(series: Series) -> dict[str, int]:
    return {
        name: values[max(since)]
        for name, values in _CONSTANTS.items()
        if (since := [start for start in values if start <= series])
    }
