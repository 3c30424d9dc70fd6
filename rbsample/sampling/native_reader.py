"""Reads one process at one tick, C stacks included."""

from collections.abc import Sequence
from dataclasses import dataclass

from rbsample.native.capture.event_pool import EventPool
from rbsample.native.capture.stack import Capture
from rbsample.native.catalog import Catalog
from rbsample.native.merge import NOT_CAPTURED
from rbsample.native.moment import Moment, Program
from rbsample.profile.frames import UNREADABLE, Frame, Kind
from rbsample.ruby.vm import Vm
from rbsample.sampling.native_capture import Capturer, Mark
from rbsample.sampling.reader import ProcessReader
from rbsample.sampling.seat import Seat
from rbsample.sampling.sighting import Sighting
from rbsample.target.process import LiveProcess
from rbsample.target.tasks import Tasks


@dataclass
class Shared:
    """What the readers of all processes have in common."""

    events: EventPool
    catalog: Catalog
    keep_all: bool
    moments: dict[int, Moment]  # of the threads that were just interpreted, by key, for the caller to take


@dataclass(slots=True)
class _Known:
    """A thread's C stack. It holds while the thread's mark stays the same."""

    tid: int
    native: Capture | Frame
    mark: Mark | None
    moment: Moment | None = None


class NativeReader(ProcessReader):
    may_skip_walks = False

    def __init__(self, shared: Shared, vm: Vm, tasks: Tasks, seat: Seat, tags: Sequence[str]) -> None:
        assert isinstance(vm.target, LiveProcess)
        super().__init__(vm, tasks, seat, tags)
        self._shared = shared
        self._capturer = Capturer(vm.target, tasks, shared.events, seat, super().sight)
        self._running_on = self._capturer.running_on
        self._program = Program(vm.target, shared.catalog, shared.keep_all)
        self._known: dict[Sighting, _Known] = {}

    def tids(self) -> set[int]:
        return {sighting.tid for sighting in self.sightings.values()}

    def look(self) -> list[Sighting]:
        # C code can move on beneath Ruby frames that stay as they are.
        for sighting, known in list(self._known.items()):
            if self.sightings.get(sighting.thread.address) is not sighting:
                del self._known[sighting]
            elif known.tid and (known.mark is None or (known.mark[0] and not self._holds(known))):
                self.roster.wake(sighting)
        return super().look()

    def sight(self, sighting: Sighting, insist: bool = False) -> None:
        tid = sighting.tid
        before = self._capturer.approach(sighting) if tid else None
        super().sight(sighting, insist)
        known = self._known.get(sighting)
        if not self._has_own_stack(sighting):
            self._known[sighting] = _Known(0, NOT_CAPTURED, None)
        elif known and known.tid == sighting.tid and self._holds(known):
            sighting.is_exact = True
        else:
            captured = self._capturer.capture(sighting, before if tid == sighting.tid else None)
            self._known[sighting] = _Known(sighting.tid, *captured)

    def interpret(self, sighting: Sighting) -> bool:
        if not super().interpret(sighting):
            return False
        stacks, known = self.vm.levels.stacks, self._known[sighting]
        leaf = stacks.frames[stacks.leaves[sighting.stack]]
        gc_leaf = leaf if leaf.kind is Kind.GC else None
        ruby_leaf = stacks.frames[stacks.leaves[stacks.parents[sighting.stack]]] if gc_leaf else leaf
        if sighting.copy and ruby_leaf != UNREADABLE:
            if known.moment is None:
                walks = [fiber.walker.last_walk() for fiber, _ in sighting.copy.fibers]
                known.moment, known.native = Moment(self._program, walks, known.native, gc_leaf), NOT_CAPTURED
            self._shared.moments[sighting.key] = known.moment
        return True

    def _holds(self, known: _Known) -> bool:
        return known.mark is not None and known.mark == self._capturer.mark(known.tid)

    def _has_own_stack(self, sighting: Sighting) -> bool:
        """An M:N thread that waits is on no thread of the kernel's."""
        copy = sighting.copy
        return bool(copy and sighting.tid and (copy.fields.native or not self.vm.layout.has("thread.native")))
