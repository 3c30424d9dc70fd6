"""Damaged unwind tables, stacks, symbols and perf maps give a shorter answer, never an error or a hang."""

import random
import struct

from rbsample.native.regions import Regions, unwind_index
from rbsample.native.symbolize.catalog import Catalog
from rbsample.native.symbolize.perf_map import PerfMap
from rbsample.native.symbolize.symbols import Symbols
from rbsample.native.unwind.unwinder import MAX_FRAMES, unwind
from rbsample.profile.text import escape_control_chars
from rbsample.target.elf.file import SymbolTable
from rbsample.target.memory import Memory
from tests.native.unwinding import Resting

EXTREMES = [0, 1, 0x7F, 0x80, 0xFF, 0xFFFF, 2**31 - 1, 2**31, 2**32 - 1, 2**63, 2**64 - 1]
SCRIPT = "Ext.crossing { Ext.signalled }"


def damaged(data, chance, words=EXTREMES):
    data = bytearray(data)
    for _ in range(chance.choice([1, 2, 8]) if data else 0):
        width = chance.choice([1, 1, 4, 8])
        at = chance.randrange(len(data)) // width * width
        value = chance.choice([chance.choice(words), chance.getrandbits(64), chance.getrandbits(6)])
        data[at : at + width] = struct.pack("<Q", value)[: min(width, len(data) - at)]
    return bytes(data)


class DamagedTables(Memory):
    """Damages some of the reads from the segments that hold unwind tables."""

    def __init__(self, memory, binaries):
        self.chance = None
        self._memory = memory
        self._tables = [
            range(unwind_index(binary), binary.bias + load.address + load.file_size)
            for binary in binaries
            for load in binary.image.loads
            if 0 <= (unwind_index(binary) or 0) - binary.bias - load.address < load.file_size
        ]

    def read(self, address, size):
        data = self._memory.read(address, size)
        is_table = any(address in table for table in self._tables)
        return damaged(data, self.chance) if self.chance and is_table and self.chance.random() < 0.1 else data


def test_damaged_unwind_tables(ruby, extension, start):
    resting = Resting(start(*extension(ruby), "-e", SCRIPT))
    capture, process, catalog = resting.capture(), resting.process, Catalog()
    process.memory = DamagedTables(process.memory, process.binaries())
    depths = set()
    for seed in range(300):
        process.memory.chance = None
        regions = Regions(process, catalog)
        process.memory.chance = random.Random(seed)
        depths.add(len(unwind(capture, regions).sites))
    assert len(depths) > 10
    assert 1 <= min(depths) <= max(depths) <= MAX_FRAMES


def test_damaged_stacks(ruby, extension, start):
    resting = Resting(start(*extension(ruby), "-e", SCRIPT))
    capture = resting.capture()
    words = list(memoryview(capture.stack).cast("Q"))
    likely = [*EXTREMES, *(word for word in words if word > 2**40)]  # pointers that make loops
    outcomes = set()
    for seed in range(1000):
        chance, stack = random.Random(seed), capture.stack
        for _ in range(chance.choice([1, 30])):
            stack = damaged(stack, chance, likely)
        unwound = unwind(capture._replace(stack=stack), resting.regions)
        assert 1 <= len(unwound.sites) <= MAX_FRAMES
        outcomes.add(unwound.is_whole)
    assert outcomes == {True, False}


def test_damaged_symbol_tables(ruby, extension, start):
    table = Resting(start(*extension(ruby), "-e", "Ext.rest")).library("ext.so").symbol_table()
    found = set()
    for seed in range(300):
        chance = random.Random(seed)
        entries = damaged(table.entries, chance)[: len(table.entries) - chance.choice([0, 5])]
        symbols = Symbols(SymbolTable(entries, damaged(table.names, chance), 8))
        found |= {function.name for address in range(0, 0x3000, 24) if (function := symbols.find(address))}
    assert "hot_caller" in found
    assert len(found) > 100
    assert found == set(map(escape_control_chars, found))


def test_damaged_perf_maps(tmp_path):
    path = tmp_path / "perf.map"
    text = b"".join(b"0x%x 0x10 [JIT] method%d@app.rb\n" % (0x1000 + 16 * n, n) for n in range(20))
    found = set()
    for seed in range(500):
        chance = random.Random(seed)
        path.write_bytes(damaged(text, chance)[: chance.choice([len(text), chance.randrange(len(text))])])
        perf_map = PerfMap(lambda: path.open("rb"))
        found |= {perf_map.name(0x1000 + 16 * n) for n in range(20)}
    assert {None, "[JIT] method7@app.rb"} < found
    assert all(name == escape_control_chars(name) for name in found - {None})
