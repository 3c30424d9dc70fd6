"""From a capture to its C frames. The code at each frame decides how to get to its caller."""

from bisect import bisect_right
from operator import itemgetter
from typing import NamedTuple

from rbsample.native.capture.registers import FP, IS_ARM, LINK, PC, PRESERVED, SP, Registers
from rbsample.native.capture.stack import Capture, StackMemory
from rbsample.native.regions import Regions, Site
from rbsample.native.unwind import frame_pointers, jit, link_register
from rbsample.native.unwind.context import UnwindContext, is_fiber_entry
from rbsample.native.unwind.cursor import BadUnwindTable
from rbsample.target.memory import BadMemory, TargetGone

MAX_FRAMES = 1000

_PRESERVED = itemgetter(PC, FP, *PRESERVED)  # across a call


class NativeStack(NamedTuple):
    """Outermost first."""

    sites: list[Site]
    registers: list[Registers]  # of each frame
    is_whole: bool  # reaches the root of its thread or fiber
    uncopied: int  # the outer frames that were read from the process, which may have moved on by then
    roles: bytes = b""  # of each frame, once the interpreter has been asked

    def copied_part(self) -> "NativeStack":
        start = self.uncopied
        return NativeStack(self.sites[start:], self.registers[start:], False, 0, self.roles[start:])


class PreviousStack:
    """The last stack that was unwound whole. The next one takes over the outer frames that it shares."""

    def __init__(self) -> None:
        self.by_sp: dict[int | None, int] = {}  # the index of each frame, innermost first
        self.sites: list[Site] = []
        self.registers: list[Registers] = []
        self.stack, self.end = b"", 0

    def holds_from(self, registers: Registers, capture: Capture) -> bool:
        """Whether all that leads on from this frame is as it was: its registers, and the stack above it."""
        sp = registers[SP] or 0
        return (
            _PRESERVED(registers) == _PRESERVED(self.registers[self.by_sp[sp]])
            and sp < self.end == (capture.registers[SP] or 0) + len(capture.stack)
            and capture.stack.endswith(memoryview(self.stack)[sp - self.end :])
        )

    def keep(self, capture: Capture, sites: list[Site], registers: list[Registers]) -> None:
        self.sites, self.registers, self.stack = sites, registers, capture.stack
        self.end = (capture.registers[SP] or 0) + len(capture.stack)
        self.by_sp = dict(zip(map(itemgetter(SP), registers), range(len(registers)), strict=True))
        del self.by_sp[registers[0][SP]]  # the innermost frame made no call


def unwind(capture: Capture, regions: Regions, previous: PreviousStack | None = None) -> NativeStack:
    sites: list[Site] = []
    kept: list[Registers] = []
    context = UnwindContext(regions, StackMemory(capture, regions.memory))
    try:
        is_whole = _unwind(context, capture, previous or PreviousStack(), sites, kept)
    except (BadMemory, BadUnwindTable, TargetGone):
        is_whole = False
    if previous and is_whole:
        previous.keep(capture, sites, kept)
    copied = bisect_right(kept, context.stack.end, key=lambda registers: registers[SP] or 0)
    return NativeStack(sites[::-1], kept[::-1], is_whole, len(sites) - copied)


def _unwind(
    context: UnwindContext,
    capture: Capture,
    previous: PreviousStack,
    sites: list[Site],
    kept: list[Registers],
) -> bool:
    find, stack, registers = context.regions.site, context.stack, capture.registers.copy()
    is_innermost = True
    while pc := registers[PC]:  # a thread's root says that it has no caller; a fiber's returns to 0
        if registers[SP] in previous.by_sp and not is_innermost and previous.holds_from(registers, capture):
            start = previous.by_sp[registers[SP]]
            end = start + MAX_FRAMES - len(sites)
            sites += previous.sites[start:end]
            kept += previous.registers[start:end]
            return end >= len(previous.sites)
        address = pc if is_innermost else pc - 1
        site = find(address) or (find(address) if context.reread_maps() else None)
        if site is None or len(sites) == MAX_FRAMES:
            return False
        sites.append(site)
        kept.append(registers.copy())
        rule, sp = site.rule, registers[SP] or 0
        if not (rule and rule.apply(registers, stack)):
            if _is_root(context, site, registers):
                return True
            if not (
                _step_without_rule(context, site, registers, is_innermost)
                or (context.reread_maps() and _step_without_rule(context, site, registers, is_innermost))
            ):
                return False
        if IS_ARM and is_fiber_entry(site, registers):
            return True
        least_sp = sp if IS_ARM and is_innermost else sp + 1  # there a call takes no stack
        is_innermost = rule is not None and rule.is_signal_frame  # what it interrupted made no call
        if is_innermost:
            sites[-1] = find(pc) or site  # nor did it
        elif (registers[SP] or 0) < least_sp and registers[PC]:
            return False
    return bool(sites)


def _step_without_rule(context: UnwindContext, site: Site, registers: Registers, is_innermost: bool) -> bool:
    if site.library is None:
        return jit.step(context, site, registers, is_innermost)
    if site.rule is None and frame_pointers.step(context, site, registers, is_innermost):
        return True
    if IS_ARM and is_innermost and registers[LINK] is None and (site.rule is None or site.rule.needs_link):
        if not link_register.recover(context, site, registers):
            return False
        if site.rule is None:
            return frame_pointers.step(context, site, registers, is_innermost)
    elif (
        site.rule is None or registers[FP] is not None or not frame_pointers.recover(context, site, registers)
    ):
        return False
    return site.rule.apply(registers, context.stack)  # which lacked a register


def _is_root(context: UnwindContext, site: Site, registers: Registers) -> bool:
    """The roots that have no rule."""
    if site.library is None or site.rule:
        return False
    if site.library.binary.is_executable and registers[FP] == 0:  # _start, which the ABI has clear it
        return True
    # makecontext has a fiber return to the first instruction of a function.
    following = site.library.extent(site.address + 1) if site.address + 1 == registers[PC] else None
    return following is not None and following.start == registers[PC] and site.function is None
