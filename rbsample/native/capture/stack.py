"""A thread's registers and stack at one moment."""

from bisect import bisect_right, insort
from enum import Enum, auto
from typing import NamedTuple

from rbsample.native.capture.registers import RSP, Registers
from rbsample.target.memory import WORD, Memory

_PAGE = 4096
_COPY_SIZE = 120 << 10
_MAX_ENDS = 4096


class Timing(Enum):
    """How a capture stands to the reading of the Ruby stack that goes with it."""

    SAME_MOMENT = auto()  # the kernel says that the thread did not run in between
    SAME_STACK = auto()  # it made way for us at about that moment, and no byte of its C stack changed
    EARLIER = auto()


class Capture(NamedTuple):
    registers: Registers
    stack: bytes  # from the stack pointer up
    timing: Timing


class CStackCopier:
    """Copies from a stack pointer up to the first unmapped page, or as much as a deep Rails request takes."""

    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._ends: list[int] = []  # of the stacks that were found to end, in order

    def copy(self, sp: int) -> bytes:
        limit = sp + _COPY_SIZE - sp % _PAGE
        number = bisect_right(self._ends, sp)
        end = min(self._ends[number], limit) if number < len(self._ends) else limit
        return self._memory.try_read(sp, end - sp) or self._find_end(sp, end)

    def _find_end(self, sp: int, beyond: int) -> bytes:
        pages = range(sp - sp % _PAGE, beyond, _PAGE)
        mapped = [piece is not None for piece in self._memory.read_each([(page, 1) for page in pages])]
        if False not in mapped or not mapped[0]:
            return b""
        if len(self._ends) >= _MAX_ENDS:
            self._ends.clear()
        insort(self._ends, end := pages[mapped.index(False)])
        return self._memory.try_read(sp, end - sp) or b""


class StackMemory:
    """The copy of a stack, laid on top of the process's memory."""

    def __init__(self, capture: Capture, memory: Memory) -> None:
        self.start = capture.registers[RSP] or 0
        self._size = len(capture.stack) - len(capture.stack) % WORD
        self.end = self.start + self._size
        self.words = memoryview(capture.stack)[: self._size].cast("Q")
        self._memory = memory
        self._pages: dict[int, memoryview] = {}

    def word(self, address: int) -> int:
        """Raises BadMemory."""
        offset = address - self.start
        if 0 <= offset < self._size and not offset & 7:
            return self.words[offset >> 3]
        if address & 7:
            return self._memory.word(address)
        page, offset = divmod(address, _PAGE)
        if page not in self._pages:
            self._pages[page] = memoryview(self._memory.read(page * _PAGE, _PAGE)).cast("Q")
        return self._pages[page][offset >> 3]
