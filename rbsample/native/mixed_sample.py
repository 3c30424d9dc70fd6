"""A mixed-stack sample: copies of a thread's Ruby stack and C stack, and the work of making them one."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from rbsample.native.capture.stack import Capture
from rbsample.native.markers import CUT, NOT_CAPTURED
from rbsample.native.merge.frames import merge
from rbsample.native.merge.interpreter import Interpreter
from rbsample.native.merge.pairing import Pairer
from rbsample.native.merge.segments import Segment, frames_of, ruby_segments
from rbsample.native.regions import Regions
from rbsample.native.symbolize.catalog import Catalog
from rbsample.native.unwind.unwinder import PreviousStack, unwind
from rbsample.profile.frames import NO_FRAMES, Frame
from rbsample.ruby.stack.names import RAW_FRAME, Code
from rbsample.ruby.stack.offsets import Offsets
from rbsample.target.memory import BadMemory, TargetGone
from rbsample.target.process import LiveProcess


class ProcessCode:
    """The code of one process, until it executes another code. Reads nothing before it is asked."""

    def __init__(self, process: LiveProcess, at: Offsets, catalog: Catalog, keep_all: bool) -> None:
        self._at = at
        self._codes: Sequence[Code] = ()
        self._frames: dict[tuple[int, int], Frame | None] = {}  # by the id in `_codes`, and the pc
        self._process = process
        self._catalog = catalog
        self._keep_all = keep_all
        self._pairer = Pairer()
        self._previous = PreviousStack()

    def segments(self, codes: Sequence[Code], raw_frames: bytes) -> list[list[Segment]]:
        if codes is not self._codes:
            self._codes, self._frames = codes, {}
        known, frames = self._frames, []
        for code, pc, flags, cfp in RAW_FRAME.iter_unpack(raw_frames):
            if (code, pc) not in known:
                known[code, pc] = codes[code].frame_at(pc)
            frames.append((codes[code], known[code, pc], pc, flags, cfp))
        return ruby_segments(frames, self._at)

    def merged(self, segments: list[Segment], capture: Capture) -> list[Frame]:
        self._regions.reread_if_old()
        self._interpreter.locate(segment.pc for segment in segments if segment.pc)
        stack = unwind(capture, self._regions, self._previous)
        if not stack.sites:
            return [*frames_of(segments), CUT]
        stack = stack._replace(roles=self._interpreter.roles(stack.sites))
        first, runs = pairing = self._pairer.pair(segments, stack, capture.timing)
        if stack.uncopied and first + len(runs) < len(segments):  # the process may have moved on out there
            stack = stack.copied_part()
            pairing = self._pairer.pair(segments, stack, capture.timing)
        return merge(segments, stack, pairing, self._keep_all)

    @cached_property
    def _regions(self) -> Regions:
        return Regions(self._process, self._catalog)

    @cached_property
    def _interpreter(self) -> Interpreter:
        return Interpreter(self._regions)


class MixedSample:
    """Taken on one thread and unwound on another. An idle thread's is kept, so it lets go of its copies."""

    __slots__ = ("__weakref__", "_code", "_copies", "_frames", "_leaves", "size")

    def __init__(
        self,
        code: ProcessCode,
        codes: Sequence[Code],
        raw_frames: bytes,
        native: Capture | Frame,  # a marker if there is no capture
        leaves: tuple[Frame, ...],
    ) -> None:
        self.size = len(raw_frames) + len(native.stack) if isinstance(native, Capture) else 0  # until unwound
        self._code = code
        self._copies: tuple[Sequence[Code], bytes, Capture | Frame] | None = codes, raw_frames, native
        self._leaves = leaves
        self._frames: list[Frame] = []

    def frames(self) -> list[Frame]:
        """Outermost first. Native frames have their symbols, but not yet their lines."""
        if self._copies:
            self._frames = [*self._merge(*self._copies), *self._leaves] or [NO_FRAMES]
            self._copies, self.size = None, 0
        return self._frames

    def _merge(self, codes: Sequence[Code], raw_frames: bytes, native: Capture | Frame) -> list[Frame]:
        # The C stack is the running fiber's. Those that resumed it show their Ruby frames alone.
        *resumers, segments = self._code.segments(codes, raw_frames)
        frames = [frame for resumer in resumers for frame in frames_of(resumer)]
        if isinstance(native, Capture):
            with suppress(BadMemory, TargetGone):
                return frames + self._code.merged(segments, native)
        return [*frames, *frames_of(segments), native if isinstance(native, Frame) else NOT_CAPTURED]
