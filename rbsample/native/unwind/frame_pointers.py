"""Unwinds code that has frame pointers and no tables, and finds the frame pointer of a blocked thread."""

from rbsample.native.capture.registers import R12, R13, R14, R15, RBP, RBX, RIP, RSP, Registers
from rbsample.native.regions import Site
from rbsample.native.unwind import instructions
from rbsample.native.unwind.walk import Walk
from rbsample.target.memory import WORD

MAX_FRAME_SIZE = 2 << 20
_MAX_FUNCTION_SIZE = 64 << 10
_SEARCH_SIZE = 64 << 10


def step(walk: Walk, site: Site, registers: Registers, is_innermost: bool) -> bool:
    sp = registers[RSP] or 0
    if not _has_frame(walk, site, is_innermost):
        # Not yet, no longer, or never: only in the first two is the return address known to be on top.
        if not is_innermost:
            return False
        slot = sp + WORD if walk.stack.word(sp) == registers[RBP] else sp
        return _may_return_to(walk, site, walk.stack.word(slot)) and return_through(walk, registers, slot)
    if registers[RBP] is None and not recover(walk, site, registers):
        return False
    return follow(walk, registers)


def follow(walk: Walk, registers: Registers) -> bool:
    """Steps to the caller, if the frame pointer leads to one."""
    sp, fp = registers[RSP] or 0, registers[RBP] or 0
    if not sp <= fp < sp + MAX_FRAME_SIZE or not walk.call_returning_to(walk.stack.word(fp + WORD)):
        return False
    registers[RBP] = walk.stack.word(fp)
    return return_through(walk, registers, fp + WORD)


def return_through(walk: Walk, registers: Registers, slot: int) -> bool:
    registers[RIP], registers[RSP] = walk.stack.word(slot), slot + WORD
    for register in (RBX, R12, R13, R14, R15):  # without a table, nothing says where they were saved
        registers[register] = None
    return True


def recover(walk: Walk, site: Site, registers: Registers) -> bool:
    """Sets the frame pointer, by finding the return address that lies above the saved one."""
    start = (registers[RSP] or 0) + instructions.reserved_by(_prologue(walk, site)) + WORD
    for slot, _, target in walk.search(start, start + _SEARCH_SIZE):
        if not _may_reach(walk, target, site):
            continue
        caller = registers.copy()
        caller[RBP] = slot - WORD
        if follow(walk, caller) and walk.leads_on(caller):
            registers[RBP] = slot - WORD
            return True
    return False


def _has_frame(walk: Walk, site: Site, is_innermost: bool) -> bool:
    if is_innermost and walk.memory.read(site.address, 1) == instructions.RETURN:
        return False
    if site.has_frame is None:
        site.has_frame = site.function is None or instructions.SET_FRAME_POINTER in _prologue(walk, site)
    return site.has_frame


def _prologue(walk: Walk, site: Site) -> bytes:
    """As much of it as has run."""
    if site.function is None:
        return b""
    return walk.memory.read(site.function, min(site.address - site.function, instructions.PROLOGUE_SIZE))


def _may_return_to(walk: Walk, site: Site, address: int) -> bool:
    call = walk.call_returning_to(address)
    return call is not None and _may_reach(walk, call[1], site)


def _may_reach(walk: Walk, target: int, site: Site) -> bool:
    """Whether a call to `target` can have arrived in the function of `site`, if by way of a tail call."""
    if target == instructions.INDIRECT or site.function is None:
        return True
    target = instructions.through_plt(walk.memory, target)
    if target == site.function:
        return True
    callee = walk.regions.site(target)
    extent = callee and callee.library and callee.library.extent(target)
    if not extent:
        return False
    code = walk.memory.read(extent.start, min(extent.stop - extent.start, _MAX_FUNCTION_SIZE))
    return any(
        instructions.through_plt(walk.memory, destination) == site.function
        for destination in instructions.exits(code, extent.start)
    )
