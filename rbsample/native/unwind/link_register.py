"""On aarch64 a function that calls no other leaves its return address in a register.

The kernel does not tell that register of a blocked thread, and libc makes system calls from such functions.
The stack does hold the return address of the caller, and the call before that leads to the caller's code.
In that code is the call of the function that is blocked.
"""

from collections.abc import Iterator

from rbsample.native.capture.registers import FP, LINK, PC, SP, Registers
from rbsample.native.regions import Site
from rbsample.native.unwind import frame_pointers
from rbsample.native.unwind.context import UnwindContext
from rbsample.native.unwind.instructions import aarch64
from rbsample.native.unwind.instructions.common import INDIRECT
from rbsample.target.memory import WORD

_SEARCH_SIZE = 4096
_MAX_CALLS = 256


def recover(context: UnwindContext, site: Site, registers: Registers) -> bool:
    """Sets the link register, if exactly one call can have led here."""
    sp = registers[SP] or 0
    for slot, _, target in context.search(sp, sp + _SEARCH_SIZE):
        if target == INDIRECT:
            continue
        links = {
            link
            for link in _calls_leading_to(context, site, target)
            if _returns_through(context, site, registers, link, slot)
        }
        if links:
            registers[LINK] = links.pop() if len(links) == 1 else None
            return registers[LINK] is not None
    return False


def _calls_leading_to(context: UnwindContext, site: Site, target: int) -> Iterator[int]:
    """The return addresses of such calls in the function `target`, and in those that it jumps to."""
    start, code = context.function_at(aarch64.through_plt(context.memory, target))
    for function in (start, *aarch64.exits(code, start)):
        start, code = context.function_at(aarch64.through_plt(context.memory, function))
        calls = list(aarch64.calls(code, start))[:_MAX_CALLS]
        yield from (link for link, callee in calls if context.may_reach(callee, site))


def _returns_through(context: UnwindContext, site: Site, registers: Registers, link: int, slot: int) -> bool:
    """Whether the function that `link` is in would have its own return address in `slot`."""
    trial, caller = registers.copy(), context.regions.site(link - 1)
    trial[LINK] = link
    if not caller or (site.rule and not site.rule.apply(trial, context.stack)):
        return False
    trial[PC], trial[LINK] = link, None
    if not (caller.rule and caller.rule.apply(trial, context.stack)):
        if not frame_pointers.recover(context, caller, trial) or trial[FP] != slot - WORD:
            return False
        if not frame_pointers.step_by_frame_pointer(context, caller, trial):
            return False
    elif (trial[SP] or 0) + dict(caller.rule.saved).get(LINK, 0) != slot:
        return False
    return context.leads_on(trial)
