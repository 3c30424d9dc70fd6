import re

import pytest

from rbsample.native.regions import unwind_index
from rbsample.native.unwind.eh_frame import EhFrame
from tests.native.unwinding import Resting
from tests.support.situations import run

REGISTERS = ["rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp", *(f"r{n}" for n in range(8, 16)), "ra"]


def readelf_rows(path):
    """Each address at which a rule changes, its function's extent, its CFA, and its registers' slots."""
    text = run("readelf", "--debug-dump=frames-interp,no-follow-links", path)
    for entry in text.partition("Contents of the .debug_frame")[0].split("\n\n"):
        extent = re.search(r"FDE .* pc=(\w+)\.\.(\w+)\n +LOC +CFA(.*)\n", entry)
        for row in entry[extent.end() :].splitlines() if extent else ():
            address, cfa, *saves = re.sub(r" \(\w+\)", "", row).split()
            columns = zip(extent[3].split(), saves, strict=True)
            slots = {name: int(save[1:]) for name, save in columns if re.match(r"c[-+]", save)}
            start, end = int(extent[1], 16), int(extent[2], 16)
            if int(address, 16) < end:
                yield int(address, 16), (start, end), cfa, slots


@pytest.mark.parametrize("name", ["libc.so", "libruby"])
def test_rules_equal_readelfs(name, ruby, extension, start):
    resting = Resting(start(*extension(ruby), "-e", "Ext.rest"))
    binary = resting.library(name)
    table = EhFrame(resting.process.memory, unwind_index(binary))
    rows = list(readelf_rows(binary.path))
    assert len(rows) > 10_000
    for address, extent, cfa, slots in rows[:: len(rows) // 10_000]:
        entry = table.find(binary.bias + address)
        assert (entry.start - binary.bias, entry.end - binary.bias) == extent
        rule = entry.rule(binary.bias + address)
        assert cfa == ("exp" if rule.cfa_expression else f"{REGISTERS[rule.cfa_register]}{rule.cfa_offset:+}")
        assert {REGISTERS[register]: offset for register, offset in rule.saved} == slots
