"""One stack in the course of being unwound: what the unwinders that search it have in common."""

from collections.abc import Iterator

from rbsample.native.capture.registers import RIP, Registers
from rbsample.native.capture.stack import StackMemory
from rbsample.native.regions import Regions, Site
from rbsample.native.unwind.cursor import BadUnwindTable
from rbsample.native.unwind.instructions import call_before
from rbsample.target.memory import WORD, BadMemory

_MAX_SEARCHED_WORDS = 50_000
_LOOKAHEAD = 4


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

    def call_returning_to(self, address: int) -> tuple[Site, int] | None:
        """The call that would return to `address`, and its target."""
        site = self.regions.site(address - 1)
        if site is None:
            return None
        target = site.call_target or call_before(self.memory, address)
        site.call_target = target if site.library else None
        return (site, target) if target else None

    def search(self, start: int, end: int) -> Iterator[tuple[int, Site, int]]:
        """The slots that hold a return address, each with its call and that call's target."""
        for slot in range(start, end, WORD):
            self._words_left -= 1
            if self._words_left < 0:
                return
            if call := self.call_returning_to(self.stack.word(slot)):
                yield slot, *call

    def leads_on(self, registers: Registers) -> bool:
        """Whether the next few frames, as far as rules reach, have callers. Stale words seldom pass."""
        registers = registers.copy()
        site = self.regions.site((registers[RIP] or 0) - 1)
        try:
            for _ in range(_LOOKAHEAD):
                if site is None:
                    return False
                if site.rule is None or not site.rule.apply(registers, self.stack):
                    return True
                address = registers[RIP]
                if not address:  # the root of a thread or a fiber
                    return True
                site = self.regions.site(address - 1)
                if site and site.rule and site.rule.is_signal_frame:
                    return True
                if not self.call_returning_to(address):
                    return False
        except (BadMemory, BadUnwindTable):
            return False
        return True
