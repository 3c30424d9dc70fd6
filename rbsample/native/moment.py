"""Both stacks of a thread at one moment, and the work of making them one."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from rbsample.native.capture.stack import Capture
from rbsample.native.catalog import Catalog
from rbsample.native.interpreter import Interpreter
from rbsample.native.merge import CUT, NOT_CAPTURED, merge
from rbsample.native.pairing import Pairer
from rbsample.native.regions import Regions
from rbsample.native.ruby_levels import Level, frames_of, ruby_levels
from rbsample.native.unwind.unwinder import unwind
from rbsample.profile.frames import NO_FRAMES, Frame
from rbsample.ruby.walker import Walk
from rbsample.target.memory import BadMemory, TargetGone
from rbsample.target.process import LiveProcess


class Program:
    """The code of one process, until it executes another program. Reads nothing before it is asked."""

    def __init__(self, process: LiveProcess, catalog: Catalog, keep_all: bool) -> None:
        self.is_new = True  # until a moment of it has been handed on
        self._process = process
        self._catalog = catalog
        self._keep_all = keep_all
        self._pairer = Pairer()

    def merged(self, levels: list[Level], capture: Capture) -> list[Frame]:
        self._regions.reread_if_old()
        self._interpreter.locate(level.pc for level in levels if level.pc)
        stack = unwind(capture, self._regions)
        if not stack.sites:
            return [*frames_of(levels), CUT]
        stack = stack._replace(roles=self._interpreter.roles(stack.sites))
        first, runs = pairing = self._pairer.pair(levels, stack, capture.timing)
        if stack.uncopied and first + len(runs) < len(levels):  # the process may have moved on out there
            stack = stack.copied_part()
            pairing = self._pairer.pair(levels, stack, capture.timing)
        return merge(levels, stack, pairing, self._keep_all)

    @cached_property
    def _regions(self) -> Regions:
        return Regions(self._process, self._catalog)

    @cached_property
    def _interpreter(self) -> Interpreter:
        return Interpreter(self._regions)


class Moment:
    """Made on one thread and unwound on another. A thread that stays blocked keeps its moment."""

    def __init__(
        self, program: Program, walks: Sequence[Walk], native: Capture | Frame, gc_leaf: Frame | None
    ) -> None:
        """The running fiber's walk comes first. `native` may be a marker in place of a capture."""
        self.is_queued = False
        self.program = program
        self._walks = walks
        self._native = native
        self._leaf = gc_leaf
        self._frames: list[Frame] = []

    @property
    def has_capture(self) -> bool:
        return isinstance(self._native, Capture)

    def drop_capture(self) -> None:
        self._native = NOT_CAPTURED

    def frames(self) -> list[Frame]:
        """Outermost first. Native frames have their symbols, but not yet their lines."""
        if not self._frames:
            frames = self._merge()
            self._frames = [*frames, self._leaf] if self._leaf else frames or [NO_FRAMES]
            self._walks, self._native = (), NOT_CAPTURED  # the copy of the stack is large
        return self._frames

    def _merge(self) -> list[Frame]:
        # The C stack is the running fiber's. Those that resumed it show their Ruby frames alone.
        levels, *resumers = map(ruby_levels, self._walks)
        frames = [frame for resumer in reversed(resumers) for frame in frames_of(resumer)]
        if isinstance(self._native, Capture):
            with suppress(BadMemory, TargetGone):
                return frames + self.program.merged(levels, self._native)
        marker = self._native if isinstance(self._native, Frame) else NOT_CAPTURED
        return [*frames, *frames_of(levels), marker]
