"""What it costs when a Ruby no longer has a field. No stack can be read without one that is not listed."""

from collections.abc import Collection
from fnmatch import fnmatchcase

CLASS_NAMES = "the classes of methods"
IDS = "the names of C methods, variables and tags"
VARIABLES = "instance variables"
TABLES = "what a Hash holds"

# Readers ask whether the layout has these, and do without.
OPTIONAL = {
    IDS: "id_entry.* id_directory.*",
    "line numbers": "body.lines body.line_count body.line_index body.first_line line.*",
    "the names of threads": "thread.name",
    "the numbers of Ractors": "ractor.id",
    "the owners of locks": "thread.awaited_mutex",
    "what M:N threads wait on": "thread.wait_flags thread.wait_fd",
    "tags": "context.locals context.storage",
    "the frames of ZJIT": "frame.jit_return jit_frame.* context.machine_stack_*",
    "the classes that aliased methods come from": "definition.owner",
    "time in GC": "ractor.objspace",
    "Ruby's built-in methods as C methods": "body.builtin_attrs",
}

# That a layout lacks one of these would tell a reader that the Ruby is older. So reading them fails instead.
UNREADABLE = {
    CLASS_NAMES: "class.* class_extension.path class_extension.permanent class_extension.attached",
    "local variables and operations": "body.local_table body.local_count body.parameter_count",
    VARIABLES: "object.* shape.* vm.shapes class_extension.fields class_extension.super"
    " class_extension.variable*",
    TABLES: "table.*",
    "what a Set holds": "set.*",
    "the members of a Struct": "struct.*",
    "the values of some numbers": "float.* rational.* complex.*",
    "the source of a Regexp": "regexp.*",
}

# These only lead to the place of other fields, which a layout from DWARF has already.
LANDMARKS = ("ractor.gvl_lock", "ractor.last_ran", "vm.last_ran", "thread.interrupts")

# These only save work.
SHORTCUTS = ("thread.serial", "definition.serial")


def feature_of(field: str) -> str | None:
    for feature, patterns in (OPTIONAL | UNREADABLE).items():
        if any(fnmatchcase(field, pattern) for pattern in patterns.split()):
            return feature
    return None


def essential(fields: Collection[str]) -> list[str]:
    return [field for field in fields if not feature_of(field) and field not in LANDMARKS + SHORTCUTS]
