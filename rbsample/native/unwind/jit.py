"""Unwinds code that a JIT wrote, for which there are no tables.

ZJIT keeps a frame pointer, as do YJIT under --yjit-perf and most other JITs. Plain YJIT keeps none, and
leaves rbp as its caller had it. It has one frame however many methods deep it is: three saved registers,
and a few more around calls. So a return address that lies below the frame pointer is YJIT's.
"""

from rbsample.native.capture.registers import RBP, RSP, Registers
from rbsample.native.unwind import frame_pointers
from rbsample.native.unwind.instructions import INDIRECT
from rbsample.native.unwind.walk import Walk

_SEARCH_SIZE = 2048


def step(walk: Walk, registers: Registers) -> bool:
    sp, fp = registers[RSP] or 0, registers[RBP] or 0
    end = fp if sp <= fp < sp + _SEARCH_SIZE else sp + _SEARCH_SIZE
    if _search(walk, registers, sp, end):
        return True
    return frame_pointers.follow(walk, registers) or _search(walk, registers, end, sp + _SEARCH_SIZE)


def _search(walk: Walk, registers: Registers, start: int, end: int) -> bool:
    for slot, site, target in walk.search(start, end):
        if site.library and target == INDIRECT:  # no binary can name the address of code that is yet to be
            caller = registers.copy()
            frame_pointers.return_through(walk, caller, slot)
            if walk.leads_on(caller):
                registers[:] = caller
                return True
    return False
