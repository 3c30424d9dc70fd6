"""What the tests of unwinding share."""

import subprocess
import time

from rbsample.native.capture.blocked import blocked_registers
from rbsample.native.capture.registers import SP
from rbsample.native.capture.stack import COPY_SIZE, Capture, Timing
from rbsample.native.regions import Regions
from rbsample.native.symbolize.catalog import Catalog
from rbsample.native.unwind.unwinder import unwind
from rbsample.target.process import LiveProcess
from tests.support.tools import tool


class Resting:
    """A program that has said "ready", and whose threads then block."""

    def __init__(self, program):
        assert program.line() == "ready"
        self.process = LiveProcess(program.pid)
        self.catalog = Catalog()
        self.regions = Regions(self.process, self.catalog)

    def capture(self, tid=None):
        deadline = time.monotonic() + 30
        while not (registers := blocked_registers(self.process.pid, tid or self.process.pid)):
            assert time.monotonic() < deadline, "the thread never blocked"
        return Capture(registers, self.process.memory.read_prefix(registers[SP], COPY_SIZE), Timing.EXACT)

    def stack(self, tid=None):
        return unwind(self.capture(tid), self.regions)

    def library(self, name):
        return next(binary for binary in self.process.binaries() if name in binary.path)


def names(stack):
    return [site.frame.name for site in stack.sites]


def holds_in_a_row(sequence, part):
    return any(sequence[start : start + len(part)] == part for start in range(len(sequence)))


_GDB_SCRIPT = """
python
for thread in gdb.selected_inferior().threads():
    thread.switch()
    frame, pcs = gdb.newest_frame(), []
    while frame:
        if frame.type() not in (gdb.INLINE_FRAME, gdb.TAILCALL_FRAME):
            pcs.append(frame.pc())
        frame = frame.older()
    print("thread", thread.ptid[1], *reversed(pcs))
end
"""


def gdb_backtraces(pid, folder):
    """Each thread's pcs, outermost first."""
    script = folder / "backtraces.gdb"
    script.write_text(_GDB_SCRIPT)
    settings = ["-iex", "set debuginfod enabled off", "-iex", "set backtrace past-main on"]
    command = [tool("gdb"), "-batch", "-nx", *settings, "-p", str(pid), "-x", script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    rows = [line.split()[1:] for line in done.stdout.splitlines() if line.startswith("thread ")]
    assert rows, done.stderr
    return {int(tid): [int(pc) for pc in pcs if pc != "0"] for tid, *pcs in rows}
