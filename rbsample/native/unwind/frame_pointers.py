"""Unwinds code that has frame pointers and no tables, and finds the frame pointer of a blocked thread."""

from rbsample.native.capture.registers import ADDRESS_MASK, FP, IS_ARM, LINK, PC, PRESERVED, SP, Registers
from rbsample.native.regions import Site
from rbsample.native.unwind.context import UnwindContext
from rbsample.native.unwind.instructions import instructions
from rbsample.native.unwind.instructions.common import INDIRECT, Prologue
from rbsample.target.memory import WORD

MAX_FRAME_SIZE = 2 << 20
_SEARCH_SIZE = 64 << 10
_RECORD_SIZE = 2 * WORD  # the caller's frame pointer, and the return address


def step(context: UnwindContext, site: Site, registers: Registers, is_innermost: bool) -> bool:
    if is_innermost and instructions.is_frameless(context.memory, site.address):
        return leave_frameless(context, site, registers, 0)
    if site.function is not None and not (prologue := _prologue(context, site)).sets_frame_pointer:
        # Not yet, or never: only in the innermost frame is the return address known to be at hand.
        return is_innermost and leave_frameless(context, site, registers, prologue.reserved)
    if registers[FP] is None and not recover(context, site, registers):
        return False
    return step_by_frame_pointer(context, site, registers)


def step_by_frame_pointer(context: UnwindContext, site: Site, registers: Registers) -> bool:
    if site.rule:
        return site.rule.apply(registers, context.stack)
    if site.function is not None:
        return follow(context, registers, _prologue(context, site).above)
    if not follow(context, registers):
        return False
    if IS_ARM:
        _place_by_frame_pointer(context, registers)
    return True


def follow(context: UnwindContext, registers: Registers, frame_size: int = _RECORD_SIZE) -> bool:
    """Steps to the caller, if the frame pointer leads to one. `frame_size` counts from there up."""
    sp, fp = registers[SP] or 0, registers[FP] or 0
    if not sp <= fp < sp + MAX_FRAME_SIZE:
        return False
    if not context.call_returning_to(address := context.return_address(fp + WORD)):
        return False
    registers[FP] = context.stack.word(fp)
    return_to(registers, address, fp + frame_size)
    return True


def return_to(registers: Registers, address: int, sp: int) -> None:
    for register in (LINK, *PRESERVED):  # without a table, nothing says where they were saved
        registers[register] = None
    registers[PC], registers[SP] = address, sp


def leave_frameless(context: UnwindContext, site: Site, registers: Registers, reserved: int) -> bool:
    sp = registers[SP] or 0
    if IS_ARM:
        address, sp = (registers[LINK] or 0) & ADDRESS_MASK, sp + reserved
    else:
        slot = sp + WORD if context.stack.word(sp) == registers[FP] else sp
        address, sp = context.return_address(slot), slot + WORD
    call = context.call_returning_to(address)
    if call is None or not context.may_reach(call[1], site):
        return False
    return_to(registers, address, sp)
    return True


def _place_by_frame_pointer(context: UnwindContext, caller: Registers) -> None:
    """On aarch64 gcc keeps variables above the frame record, so only the caller can tell where they end."""
    site, sp, fp = context.regions.site((caller[PC] or 0) - 1), caller[SP] or 0, caller[FP] or 0
    if site and site.rule and site.rule.cfa_register == SP and (slot := dict(site.rule.saved).get(FP)):
        caller[SP] = max(sp, fp - slot - site.rule.cfa_offset)


def recover(context: UnwindContext, site: Site, registers: Registers) -> bool:
    """Sets the frame pointer, by finding the return address that lies above it.

    A frame that `alloca` has grown holds those of earlier calls too. So a call through a pointer, which may
    have gone anywhere, counts only in a frame of fixed size, at the place that the prologue gives.
    """
    distance = _return_address_offset(site)
    if distance is None:
        return False
    start = (registers[SP] or 0) + _prologue(context, site).reserved + distance
    # The other registers that it has saved may lie between its variables and the frame pointer.
    first = start + _saved_below_frame_pointer(site) * WORD
    last = first if site.rule else start + instructions.MAX_PUSHES * WORD
    for slot, _, target in context.search(first, first + _SEARCH_SIZE):
        if not context.may_reach(target, site):
            continue
        caller = registers.copy()
        caller[FP] = slot - distance
        if step_by_frame_pointer(context, site, caller) and context.leads_on(caller):
            if target == INDIRECT and (slot > last or _may_have_grown(context, site)):
                return False
            registers[FP] = slot - distance
            return True
    return False


def _return_address_offset(site: Site) -> int | None:
    """From the frame pointer. Compilers make it one word, but assembly such as libffi's has its own ways."""
    if (rule := site.rule) is None:
        return WORD
    offset = dict(rule.saved).get(LINK)
    if rule.cfa_register != FP or rule.cfa_expression or offset is None:
        return None
    return rule.cfa_offset + offset


def _saved_below_frame_pointer(site: Site) -> int:
    return sum(offset < -site.rule.cfa_offset for _, offset in site.rule.saved) if site.rule else 0


def _may_have_grown(context: UnwindContext, site: Site) -> bool:
    return instructions.may_grow_its_frame(context.function_at(site.address)[1])


def _prologue(context: UnwindContext, site: Site) -> Prologue:
    """As much of it as has run."""
    if site.prologue is None:
        start = site.address if site.function is None else site.function
        code = context.memory.read(start, min(site.address - start, instructions.PROLOGUE_SIZE))
        site.prologue = instructions.read_prologue(code)
    return site.prologue
