"""What --native adds to a sampler: the capture hook, and the mixed sample that each capture goes into."""

import os
import weakref
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from itertools import count

from rbsample.errors import AttachError
from rbsample.native.capture import hook
from rbsample.native.capture.event_pool import EventPool
from rbsample.native.capture.registers import MACHINES
from rbsample.native.capture.stack import Capture
from rbsample.native.markers import NOT_CAPTURED
from rbsample.native.mixed_sample import MixedSample, ProcessCode
from rbsample.native.symbolize.catalog import Catalog
from rbsample.profile.frames import Frame
from rbsample.ruby.stack.names import Code
from rbsample.ruby.stack.offsets import Offsets
from rbsample.target.base import Target
from rbsample.target.memory import BadMemory, TargetGone
from rbsample.target.proc import procfs
from rbsample.target.proc.tasks import NOT_RUNNING
from rbsample.target.process import LiveProcess

# Of copies that wait to be unwound. A blocked thread can be captured later, so it leaves room for others.
_MAX_BACKLOG, _MAX_BACKLOG_IF_BLOCKED = 48 << 20, 24 << 20
_MAX_MISSES = 20  # in a row, after which an idle thread is not woken for another try


def require_supported() -> None:
    machine = os.uname().machine
    if machine not in MACHINES:
        raise AttachError(
            f"Native frames can be read on x86-64 and aarch64 only, and this is {machine}.",
            "Leave out --native: Ruby frames and C methods are still shown.",
        )


class NativeSampler:
    """`period_ns` is the time between ticks. `tell` gets what the user should know."""

    def __init__(self, keep_all: bool, period_ns: int, tell: Callable[[str], None]) -> None:
        require_supported()
        self.catalog = Catalog()
        self._events = EventPool(period_ns, tell)
        self._keep_all = keep_all
        self._tell = tell
        self._processes: dict[int, tuple[LiveProcess, ProcessCode]] = {}  # by the key of a process
        self._captures: dict[int, Capture | Frame] = {}  # by number
        self._numbers = count(1)
        self._waiting: list[weakref.ref[MixedSample]] = []
        self._backlog = 0  # bytes
        self._misses: dict[int, int] = {}  # by the id of each thread whose last capture failed or was put off
        self._has_lost = self._lacks_blocked = False

    def add_process(self, key: int, target: Target, at: Offsets) -> None:
        assert isinstance(target, LiveProcess)
        self._processes[key] = target, ProcessCode(target, at, self.catalog, self._keep_all)
        if not self._lacks_blocked and procfs.is_forbidden(f"/proc/{target.pid}/syscall"):
            self._lacks_blocked = True
            self._tell(
                "Blocked threads of another user get no native frames without CAP_DAC_READ_SEARCH. "
                "Add it (Docker: --cap-add DAC_READ_SEARCH)."
            )

    def remove_process(self, key: int) -> None:
        del self._processes[key]

    def capture(self, core: hook.CoreCalls, process: int, vm_stack: int, tid: int, cpu: int) -> int:
        """The number of the capture, or 0 if there is none."""
        is_blocked = cpu == NOT_RUNNING
        if self._backlog >= (_MAX_BACKLOG_IF_BLOCKED if is_blocked else _MAX_BACKLOG):
            self._misses.setdefault(tid, 0)
            if not is_blocked:
                self._count_lost()
            return 0
        subject, captured = hook.Subject(core, self._processes[process][0], tid, vm_stack), None
        with suppress(BadMemory, TargetGone):
            captured = (
                hook.capture_blocked(subject) if is_blocked else hook.capture_running(subject, self._events)
            )
        if captured is None:
            self._misses[tid] = self._misses.get(tid, 0) + 1
            return 0
        self._misses.pop(tid, None)
        self._backlog += len(captured.stack) if isinstance(captured, Capture) else 0
        self._captures[number := next(self._numbers)] = captured
        return number

    def sample(
        self,
        process: int,
        capture: int | bytes,
        codes: Sequence[Code],
        raw_frames: bytes,
        leaves: tuple[Frame, ...],
    ) -> MixedSample:
        """`capture` is a number that the hook gave, or else what the core copied in its place."""
        if isinstance(capture, bytes):
            native = hook.parse_displaced(capture) or NOT_CAPTURED
        else:
            native = self._captures.pop(capture, NOT_CAPTURED)
        sample = MixedSample(self._processes[process][1], codes, raw_frames, native, leaves)
        self._waiting.append(weakref.ref(sample))
        return sample

    def release_captures(self) -> None:
        """Makes room: forgets captures that have been unwound, and those of reads that had to be repeated."""
        self._captures.clear()
        waiting = [sample for each in self._waiting if (sample := each()) and sample.size]
        self._waiting = list(map(weakref.ref, waiting))
        self._backlog = sum(sample.size for sample in waiting)

    def missed_tids(self) -> set[int]:
        """The threads that have no capture, and may get one if they are read again."""
        if self._backlog >= _MAX_BACKLOG_IF_BLOCKED // 2:
            return set()
        return {tid for tid, misses in self._misses.items() if misses < _MAX_MISSES}

    def keep_only(self, tids: Container[int]) -> int:
        """Forgets other threads. Returns how many captures have been lost since the last call."""
        self._events.keep_only(tids)
        self._misses = {tid: misses for tid, misses in self._misses.items() if tid in tids}
        lost, self._events.lost_records = self._events.lost_records, 0
        return lost

    def close(self) -> None:
        self._events.close()
        self.catalog.close()

    def _count_lost(self) -> None:
        self._events.lost_records += 1
        if not self._has_lost:
            self._has_lost = True
            self._tell("Unwinding can't keep up, so some samples lack native frames. Lower --rate.")
