"""A heap that reads as nonsense gives a result or a clean refusal, in bounded time."""

import os
import random
from array import array
from contextlib import closing, suppress
from pathlib import Path

from rbsample.errors import AttachError
from rbsample.ruby.attach.discovery import attach
from rbsample.ruby.heap.census import Depth, take_census
from rbsample.ruby.heap.objspace import Objspace
from rbsample.ruby.heap.retainers import find_retainers
from rbsample.target.memory import WORD, BadMemory, Memory
from rbsample.target.proc_mem import ProcMem
from rbsample.target.process import LiveProcess
from tests.support.scripts import on_rubies

ROUNDS = int(os.environ.get("RBSAMPLE_FUZZ_ROUNDS", "4"))  # more for a longer hunt


class Unsteady(Memory):
    """Changes a share of the words in each read, as if the process had."""

    def __init__(self, memory):
        self.share = 0
        self.chance = random.Random(0)
        self._memory = memory

    def read(self, address, size):
        data = self._memory.read(address, size)
        chance, words = self.chance, array("Q", data[: size // WORD * WORD])
        for _ in range(int(len(words) * self.share + chance.random()) if words else 0):
            at = chance.randrange(len(words))
            near = words[at] ^ 1 << chance.randrange(64)
            wild = chance.getrandbits(chance.randrange(1, 65))
            words[at] = chance.choice([0, near, wild, (1 << 64) - 1, 1 << 63, address, chance.choice(words)])
        return words.tobytes() + data[len(words) * WORD :]


@on_rubies("debian", "3.2.2", "4.0.6")
def test_damaged_memory(start, every_ruby):
    program = start(every_ruby.path, "--disable-gems", Path(__file__).with_name("holders.rb"))
    program.line()
    results = 0
    with LiveProcess(program.pid) as process, closing(ProcMem(program.pid)) as intact:
        process.memory = memory = Unsteady(intact)
        for seed in range(ROUNDS):
            memory.share = 0
            objspace = Objspace(attach(process))
            memory.share, memory.chance = (0.0003, 0.003, 0.02, 0.001)[seed % 4], random.Random(seed)
            with suppress(AttachError, BadMemory):
                assert all(row.bytes >= 32 * row.count for row in take_census(objspace, Depth.REACHABLE).rows)
                assert find_retainers(objspace, None, None).paths
                results += 1
    assert results
