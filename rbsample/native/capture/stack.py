"""A copy of a thread's registers and C stack."""

from enum import Enum, auto
from typing import NamedTuple

from rbsample.native.capture.registers import SP, Registers
from rbsample.target.memory import WORD, Memory

_PAGE = 4096
COPY_SIZE = 120 << 10  # from the stack pointer up: as much as a deep Rails request takes


class Timing(Enum):
    """How a capture stands to the reading of the Ruby stack that goes with it."""

    EXACT = auto()  # the kernel says that the thread did not run in between
    SAME_STACK = auto()  # it made way for us at about that moment, and no byte of its C stack changed
    EARLIER = auto()


class Capture(NamedTuple):
    registers: Registers
    stack: bytes  # from the stack pointer up
    timing: Timing


class StackMemory:
    """The copy of a stack, laid on top of the process's memory."""

    def __init__(self, capture: Capture, memory: Memory) -> None:
        self.start = capture.registers[SP] or 0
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
