"""One stack in the course of being unwound: what the unwinders that search it have in common."""

from collections.abc import Iterator

from rbsample.native.capture.registers import ADDRESS_MASK, FP, PC, Registers
from rbsample.native.capture.stack import StackMemory
from rbsample.native.regions import Regions, Site
from rbsample.native.unwind.cursor import BadUnwindTable
from rbsample.native.unwind.instructions import instructions
from rbsample.native.unwind.instructions.common import INDIRECT
from rbsample.target.memory import WORD, BadMemory

_MAX_SEARCHED_WORDS = 50_000
_LOOKAHEAD = 4
_MAX_FUNCTION_SIZE = 64 << 10


def is_fiber_entry(site: Site, caller: Registers) -> bool:
    """On aarch64, Ruby starts a fiber by returning to its first function, which seems its own caller."""
    return caller[PC] == site.function and caller[FP] == 0


class UnwindContext:
    def __init__(self, regions: Regions, stack: StackMemory) -> None:
        self.regions = regions
        self.memory = regions.memory
        self.stack = stack
        self._words_left = _MAX_SEARCHED_WORDS
        self._has_reread = False

    def reread_maps(self) -> bool:
        """Libraries get loaded late. False if this unwind has done so before."""
        if self._has_reread:
            return False
        self._has_reread = True
        self.regions.reread()
        return True

    def return_address(self, slot: int) -> int:
        return self.stack.word(slot) & ADDRESS_MASK

    def function_at(self, address: int) -> tuple[int, bytes]:
        """Its start and its code, which is empty if its bounds are not known."""
        site = self.regions.site(address)
        extent = site and site.library and site.library.extent(address)
        if not extent:
            return address, b""
        return extent.start, self.memory.read(
            extent.start, min(extent.stop - extent.start, _MAX_FUNCTION_SIZE)
        )

    def may_reach(self, target: int, site: Site) -> bool:
        """Whether a call to `target` can have arrived in the function of `site`, if by way of a tail call."""
        if target == INDIRECT or site.function is None:
            return True
        target = instructions.through_plt(self.memory, target)
        if target == site.function:
            return True
        start, code = self.function_at(target)
        return any(
            instructions.through_plt(self.memory, destination) == site.function
            for destination in instructions.exits(code, start)
        )

    def call_returning_to(self, address: int) -> tuple[Site, int] | None:
        """The call that would return to `address`, and its target."""
        site = self.regions.site(address - 1)
        if site is None:
            return None
        target = site.call_target or instructions.call_before(self.memory, address)
        site.call_target = target if site.library else None
        return (site, target) if target else None

    def search(self, start: int, end: int) -> Iterator[tuple[int, Site, int]]:
        """The slots that hold a return address, each with its call and that call's target."""
        for slot in range(start, end, WORD):
            self._words_left -= 1
            if self._words_left < 0:
                return
            if call := self.call_returning_to(self.return_address(slot)):
                yield slot, *call

    def leads_on(self, registers: Registers) -> bool:
        """Whether the next few frames, as far as rules reach, have callers. Stale words seldom pass."""
        registers = registers.copy()
        site = self.regions.site((registers[PC] or 0) - 1)
        try:
            for _ in range(_LOOKAHEAD):
                if site is None:
                    return False
                if site.rule is None or not site.rule.apply(registers, self.stack):
                    return True
                address = registers[PC]
                if not address or is_fiber_entry(site, registers):  # the root of a thread or a fiber
                    return True
                site = self.regions.site(address - 1)
                if site and site.rule and site.rule.is_signal_frame:
                    return True
                if not self.call_returning_to(address):
                    return False
        except (BadMemory, BadUnwindTable):
            return False
        return True
