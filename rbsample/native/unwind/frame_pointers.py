"""Unwinds code that has frame pointers and no tables, and finds the frame pointer of a blocked thread."""

from rbsample.native.capture.registers import R12, R13, R14, R15, RBP, RBX, RIP, RSP, Registers
from rbsample.native.regions import Site
from rbsample.native.unwind import instructions
from rbsample.native.unwind.context import UnwindContext
from rbsample.target.memory import WORD

MAX_FRAME_SIZE = 2 << 20
_MAX_FUNCTION_SIZE = 64 << 10
_SEARCH_SIZE = 64 << 10
_MAX_PUSHES = 5  # rbx and r12 to r15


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
    """Sets the frame pointer, by finding the return address that lies above it.

    A frame that `alloca` has grown holds those of earlier calls too. So a call through a pointer, which may
    have gone anywhere, counts only in a frame of fixed size, at the place that the prologue gives.
    """
    distance = _return_address_offset(site)
    if distance is None:
        return False
    start = (registers[RSP] or 0) + instructions.reserved_by(_prologue(context, site)) + distance
    # Between the variables and rbp lie the other registers that it has saved. A rule lists them.
    first = start + (len(site.rule.saved) - 2) * WORD if site.rule else start
    last = first if site.rule else start + _MAX_PUSHES * WORD
    for slot, _, target in context.search(first, first + _SEARCH_SIZE):
        if not _may_reach(context, target, site):
            continue
        caller = registers.copy()
        caller[RBP] = slot - distance
        has_stepped = site.rule.apply(caller, context.stack) if site.rule else follow(context, caller)
        if has_stepped and context.leads_on(caller):
            if target == instructions.INDIRECT and (slot > last or _may_have_grown(context, site)):
                return False
            registers[RBP] = slot - distance
            return True
    return False


def _return_address_offset(site: Site) -> int | None:
    """From the frame pointer. Compilers make it one word, but assembly such as libffi's has its own ways."""
    if (rule := site.rule) is None:
        return WORD
    offset = dict(rule.saved).get(RIP)
    if rule.cfa_register != RBP or rule.cfa_expression or offset is None:
        return None
    return rule.cfa_offset + offset


def _may_have_grown(context: UnwindContext, site: Site) -> bool:
    return instructions.may_grow_its_frame(_function_at(context, site.address)[1])


def _function_at(context: UnwindContext, address: int) -> tuple[int, bytes]:
    """Its start and its code, which is empty if its bounds are not known."""
    site = context.regions.site(address)
    extent = site and site.library and site.library.extent(address)
    if not extent:
        return address, b""
    return extent.start, context.memory.read(
        extent.start, min(extent.stop - extent.start, _MAX_FUNCTION_SIZE)
    )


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
    start, code = _function_at(context, target)
    return any(
        instructions.through_plt(context.memory, destination) == site.function
        for destination in instructions.exits(code, start)
    )
