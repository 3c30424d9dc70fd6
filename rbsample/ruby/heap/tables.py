"""Finds the two global tables of variable.c, which a stripped Ruby has no symbols for."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from rbsample.ruby.attach.data_scan import DataScan
from rbsample.ruby.objects.basic import is_pointer, read_words
from rbsample.ruby.objects.values import Values
from rbsample.target.memory import WORD, BadMemory
from rubystructs.layout import Layout

_SAMPLE = 16  # entries by which a table is judged
_MAX_POWER = 32
_FEWEST_GLOBALS = 16  # Ruby itself defines more


def find_generic_variables(scan: DataScan, values: Values, layout: Layout) -> int:
    """The st_table that gives the instance variables of a String, an Array and so on. 0 if it is empty."""
    constants, memory = layout.constants, values.objects.memory

    def is_entry(owner: int, variables: int) -> bool:
        if "imemo_fields" in constants:
            is_fields = values.objects.memo_type(memory.word(variables)) == constants["imemo_fields"]
            return is_fields and memory.word(variables + WORD) == owner
        is_owner = memory.word(owner) & constants["RUBY_FL_EXIVAR"] and memory.word(owner + WORD)
        return bool(is_owner and owner % (5 * WORD) == 0 and is_pointer(variables))

    for _, table, pointee in scan.pointers:
        entry_power, bin_power = pointee.tobytes()[:2]
        if entry_power + 1 == bin_power <= _MAX_POWER and 0 < pointee[2] <= 1 << entry_power:
            with suppress(BadMemory):
                if _mostly(is_entry, values.tables.st_pairs(table, _SAMPLE)):
                    return table
    return 0


def global_variables(scan: DataScan, values: Values) -> Iterator[tuple[str, int]]:
    """The name of each, with the word in its rb_global_variable: its value, or the address of that."""
    memory = values.objects.memory

    def is_entry(serial: int, entry: int) -> bool:
        name = values.ids.name_if_any(memory.word(entry + WORD))
        return name.startswith("$") and name == values.ids.name_of_serial(serial)

    for _, table, pointee in scan.pointers:
        count, capacity = divmod(pointee[0], 1 << 32)
        if not _FEWEST_GLOBALS <= count <= capacity or capacity.bit_count() != 1:
            continue
        with suppress(BadMemory):
            pairs = values.tables.id_pairs(table)
            if _mostly(is_entry, pairs[:_SAMPLE]):
                for _, entry in pairs:
                    with suppress(BadMemory):
                        variable, name = read_words(memory, entry, 2)
                        yield values.ids.name_if_any(name), memory.word(variable + WORD)
                return


def _mostly(holds: Callable[[int, int], bool], pairs: list[tuple[int, int]]) -> bool:
    """Not all, since an entry may be freed while it is looked at."""
    passed = 0
    for pair in pairs:
        with suppress(BadMemory):
            passed += holds(*pair)
    return 2 * passed > len(pairs)
