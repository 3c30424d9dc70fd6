"""Unwinds code that has frame pointers and no tables, and finds the frame pointer of a blocked thread."""

from rbsample.native.capture.registers import R12, R13, R14, R15, RBP, RBX, RIP, RSP, Registers
from rbsample.native.regions import Site
from rbsample.native.unwind import instructions
from rbsample.native.unwind.context import UnwindContext
from rbsample.target.memory import WORD

MAX_FRAME_SIZE = 2 << 20
_MAX_FUNCTION_SIZE = 64 << 10
_SEARCH_SIZE = 64 << 10


def step(context: UnwindContext, site: Site, registers: Registers, is_innermost: bool) -> bool:
    sp = registers[RSP] or 0
    if not _has_frame(context, site, is_innermost):
        # Not yet, no longer, or never: only in the first two is the return address known to be on top.
        if not is_innermost:
            return False
        slot = sp + WORD if context.stack.word(sp) == registers[RBP] else sp
        return _may_return_to(context, site, context.stack.word(slot)) and return_through(
            context, registers, slot
        )
    if registers[RBP] is None and not recover(context, site, registers):
        return False
    return follow(context, registers)


def follow(context: UnwindContext, registers: Registers) -> bool:
    """Steps to the caller, if the frame pointer leads to one."""
    sp, fp = registers[RSP] or 0, registers[RBP] or 0
    if not sp <= fp < sp + MAX_FRAME_SIZE or not context.call_returning_to(context.stack.word(fp + WORD)):
        return False
    registers[RBP] = context.stack.word(fp)
    return return_through(context, registers, fp + WORD)


def return_through(context: UnwindContext, registers: Registers, slot: int) -> bool:
    registers[RIP], registers[RSP] = context.stack.word(slot), slot + WORD
    for register in (RBX, R12, R13, R14, R15):  # without a table, nothing says where they were saved
        registers[register] = None
    return True


def recover(context: UnwindContext, site: Site, registers: Registers) -> bool:
    """Sets the frame pointer, by finding the return address that lies above the saved one."""
    start = (registers[RSP] or 0) + instructions.reserved_by(_prologue(context, site)) + WORD
    for slot, _, target in context.search(start, start + _SEARCH_SIZE):
        if not _may_reach(context, target, site):
            continue
        caller = registers.copy()
        caller[RBP] = slot - WORD
        if follow(context, caller) and context.leads_on(caller):
            registers[RBP] = slot - WORD
            return True
    return False


def _has_frame(context: UnwindContext, site: Site, is_innermost: bool) -> bool:
    if is_innermost and context.memory.read(site.address, 1) == instructions.RETURN:
        return False
    if site.has_frame is None:
        site.has_frame = site.function is None or instructions.SET_FRAME_POINTER in _prologue(context, site)
    return site.has_frame


def _prologue(context: UnwindContext, site: Site) -> bytes:
    """As much of it as has run."""
    if site.function is None:
        return b""
    return context.memory.read(site.function, min(site.address - site.function, instructions.PROLOGUE_SIZE))


def _may_return_to(context: UnwindContext, site: Site, address: int) -> bool:
    call = context.call_returning_to(address)
    return call is not None and _may_reach(context, call[1], site)


def _may_reach(context: UnwindContext, target: int, site: Site) -> bool:
    """Whether a call to `target` can have arrived in the function of `site`, if by way of a tail call."""
    if target == instructions.INDIRECT or site.function is None:
        return True
    target = instructions.through_plt(context.memory, target)
    if target == site.function:
        return True
    callee = context.regions.site(target)
    extent = callee and callee.library and callee.library.extent(target)
    if not extent:
        return False
    code = context.memory.read(extent.start, min(extent.stop - extent.start, _MAX_FUNCTION_SIZE))
    return any(
        instructions.through_plt(context.memory, destination) == site.function
        for destination in instructions.exits(code, extent.start)
    )
