"""The two global variables that all reading starts from: by symbol where there is one, else by a scan."""

from collections.abc import Iterator

from rbsample.ruby.attach.data_scan import DataScan
from rbsample.ruby.objects.basic import Objects, is_pointer
from rbsample.ruby.objects.ids import Ids
from rbsample.target.elf.binary import Binary
from rbsample.target.memory import WORD

_SCAN = "a scan of the binary's variables"
_MAX_SYMBOL_SIZE = 256


def vm_variables(binary: Binary | None, objects: Objects, scan: DataScan) -> Iterator[tuple[int, str]]:
    """Variables that may point to the VM, each with how it was found. Calibration has the last word."""
    yield from _by_symbol(binary, "ruby_current_vm_ptr", "ruby_current_vm")
    self_index = objects.layout.offset("vm.self") // WORD
    for variable, value, pointee in scan.pointers:
        if (
            self_index < len(pointee)
            and is_pointer(pointee[self_index])
            and objects.wraps(pointee[self_index], value)
        ):
            yield variable, _SCAN


def id_variable(binary: Binary | None, objects: Objects, scan: DataScan) -> tuple[int, str] | None:
    """The variable that points to the table of IDs, verified by reading names from it."""
    constants = objects.constants
    kind = constants["RUBY_T_DATA" if objects.layout.has("id_directory.pages") else "RUBY_T_ARRAY"]

    def candidates() -> Iterator[tuple[int, str]]:
        yield from _by_symbol(binary, "ruby_global_symbols", "global_symbols")
        for variable, _, pointee in scan.pointers:
            if pointee[0] & constants["RUBY_T_MASK"] == kind:
                yield variable, _SCAN

    return next((found for found in candidates() if Ids(objects, found[0]).is_valid()), None)


def _by_symbol(binary: Binary | None, *names: str) -> Iterator[tuple[int, str]]:
    """Each word of the variable, which may be a struct."""
    for name in names:
        if binary and (symbol := binary.symbol(name)):
            for offset in range(0, min(symbol.size or WORD, _MAX_SYMBOL_SIZE), WORD):
                yield symbol.address + offset, f"{name} in {symbol.source}"
            return
