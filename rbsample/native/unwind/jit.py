"""Unwinds code that a JIT wrote, for which there are no tables.

ZJIT keeps a frame pointer, as do YJIT under --yjit-perf and most other JITs. Plain YJIT keeps none, and
leaves rbp as its caller had it. It has one frame however many methods deep it is: three saved registers,
and a few more around calls. So a return address that lies below the frame pointer is YJIT's.

On aarch64 both always keep a frame pointer.
"""

from rbsample.native.capture.registers import FP, IS_ARM, SP, Registers
from rbsample.native.regions import Site
from rbsample.native.unwind import frame_pointers
from rbsample.native.unwind.context import UnwindContext
from rbsample.native.unwind.instructions import aarch64
from rbsample.native.unwind.instructions.common import INDIRECT
from rbsample.target.memory import WORD

_SEARCH_SIZE = 2048


def step(context: UnwindContext, site: Site, registers: Registers, is_innermost: bool) -> bool:
    if IS_ARM:
        if is_innermost and aarch64.is_frameless(context.memory, site.address):
            return frame_pointers.leave_frameless(context, site, registers, 0)
        if is_innermost and aarch64.is_setting_frame_pointer(context.memory, site.address):
            registers[FP] = registers[SP]
        return frame_pointers.follow(context, registers)
    sp, fp = registers[SP] or 0, registers[FP] or 0
    end = fp if sp <= fp < sp + _SEARCH_SIZE else sp + _SEARCH_SIZE
    if _search(context, registers, sp, end):
        return True
    return frame_pointers.follow(context, registers) or _search(context, registers, end, sp + _SEARCH_SIZE)


def _search(context: UnwindContext, registers: Registers, start: int, end: int) -> bool:
    for slot, site, target in context.search(start, end):
        if site.library and target == INDIRECT:  # no binary can name the address of code that is yet to be
            caller = registers.copy()
            frame_pointers.return_to(caller, context.return_address(slot), slot + WORD)
            if context.leads_on(caller):
                registers[:] = caller
                return True
    return False
