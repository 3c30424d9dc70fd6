"""A thread's registers and stack at one moment."""

from enum import Enum, auto
from typing import NamedTuple

from rbsample.native.registers import RSP, Registers
from rbsample.target.memory import WORD, Memory

_PAGE = 4096
_COPY_SIZE = 120 << 10
_COPY_STEP = 8  # pages


class Timing(Enum):
    """How a capture stands to the reading of the Ruby stack that goes with it."""

    SAME_MOMENT = auto()  # the kernel says that the thread did not run in between
    SAME_STACK = auto()  # it may have run, but no byte of its C stack changed
    EARLIER = auto()


class Capture(NamedTuple):
    registers: Registers
    stack: bytes  # from the stack pointer up
    timing: Timing


def copy_stack(memory: Memory, sp: int) -> bytes:
    """From `sp` up to the first page that is not mapped, or as much as a deep Rails request takes."""
    pieces, start, pages = [], sp, _COPY_STEP
    while pages and start - sp < _COPY_SIZE:
        if piece := memory.try_read(start, pages * _PAGE - start % _PAGE):
            pieces.append(piece)
            start += len(piece)
        if not piece or pages < _COPY_STEP:  # halves its way to the end
            pages //= 2
    return b"".join(pieces)


class StackMemory:
    """The copy of a stack, laid on top of the process's memory."""

    def __init__(self, capture: Capture, memory: Memory) -> None:
        self.start = capture.registers[RSP] or 0
        self._size = len(capture.stack) - len(capture.stack) % WORD
        self.end = self.start + self._size
        self._words = memoryview(capture.stack)[: self._size].cast("Q")
        self._memory = memory
        self._pages: dict[int, memoryview] = {}

    def word(self, address: int) -> int:
        """Raises BadMemory."""
        offset = address - self.start
        if 0 <= offset < self._size and not offset & 7:
            return self._words[offset >> 3]
        if address & 7:
            return self._memory.word(address)
        page, offset = divmod(address, _PAGE)
        if page not in self._pages:
            self._pages[page] = memoryview(self._memory.read(page * _PAGE, _PAGE)).cast("Q")
        return self._pages[page][offset >> 3]
