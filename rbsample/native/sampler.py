"""What --native adds to a sampler: the capture hook, and the mixed sample that each capture goes into."""

from collections.abc import Callable, Container, Mapping
from itertools import count

from rbsample.native.capture import hook
from rbsample.native.capture.event_pool import EventPool
from rbsample.native.capture.stack import Capture
from rbsample.native.catalog import Catalog
from rbsample.native.machines import require_supported
from rbsample.native.merge import NOT_CAPTURED
from rbsample.native.mixed_sample import MixedSample, Program
from rbsample.profile.frames import Frame
from rbsample.ruby.stack.names import Code
from rbsample.ruby.stack.offsets import Offsets
from rbsample.target.base import Target
from rbsample.target.memory import BadMemory, TargetGone
from rbsample.target.process import LiveProcess


class NativeSampler:
    """`tell` gets what the user should know."""

    def __init__(self, keep_all: bool, tell: Callable[[str], None]) -> None:
        require_supported()
        self.catalog = Catalog()
        self._events = EventPool(tell)
        self._keep_all = keep_all
        self._programs: dict[int, tuple[LiveProcess, Program]] = {}  # by the key of a process
        self._captures: dict[int, Capture | Frame] = {}  # by number
        self._numbers = count(1)

    def add_process(self, key: int, target: Target, at: Offsets) -> None:
        assert isinstance(target, LiveProcess)
        self._programs[key] = target, Program(target, at, self.catalog, self._keep_all)

    def remove_process(self, key: int) -> None:
        del self._programs[key]

    def capture(self, tick: hook.Tick, process: int, tid: int, cpu: int) -> int:
        """The number of the capture, or 0 if there is none."""
        try:
            captured = hook.capture(self._events, tick, self._programs[process][0], tid, cpu)
        except (BadMemory, TargetGone):
            return 0
        if captured is None:
            return 0
        self._captures[number := next(self._numbers)] = captured
        return number

    def sample(
        self,
        process: int,
        capture: int,
        codes: Mapping[int, Code],
        raw_frames: bytes,
        leaves: tuple[Frame, ...],
    ) -> MixedSample:
        native = self._captures.pop(capture, NOT_CAPTURED)
        return MixedSample(self._programs[process][1], codes, raw_frames, native, leaves)

    def drop_captures(self) -> None:
        """Those that are left were of reads that had to be repeated."""
        self._captures.clear()

    def close_events_but(self, tids: Container[int]) -> int:
        """Returns how many records the kernel has lost since the last call."""
        self._events.keep_only(tids)
        lost, self._events.lost_records = self._events.lost_records, 0
        return lost

    def close(self) -> None:
        self._events.close()
        self.catalog.close()
