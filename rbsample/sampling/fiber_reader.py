"""The plain way to read the fibers of a process's schedulers. fibers.c does the same at each tick."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import dropwhile
from typing import NamedTuple

from rbsample.operations.fiber_waits import FiberWaits, parking_of
from rbsample.profile.operations import OWN_FIBERS
from rbsample.profile.samples import BLOCKED, GVL_WAIT
from rbsample.ruby.stack.names import shown_frames
from rbsample.ruby.threads.fiber_pool import RESUMED, STATUS_MASK, Scheduled
from rbsample.ruby.threads.reader import Reading, ThreadReader
from rbsample.ruby.vm import Vm
from rbsample.target.memory import BadMemory
from rbsample.target.proc.tasks import NOT_RUNNING
from rbsample.target.proc.waits import Waits

_ATTEMPTS = 3


class Track(NamedTuple):
    """A thread's own fiber, or one of its scheduler's."""

    thread: int
    stack: int  # the base of its VM stack; 0 for a thread's own
    reading: Reading | None  # None for one that has had its turn since its thread was read
    waits_on: str | None = None  # None for the one that is on the thread


class FiberReader:
    def __init__(self, vm: Vm, reader: ThreadReader, waits: Waits | None) -> None:
        self.caveats: dict[int, str] = {}  # by thread
        self._vm = vm
        self._stacks = reader.stacks
        self._waits = FiberWaits(vm, waits)
        self._pool = self._waits.pool

    def tracks(self, threads: Iterable[tuple[int, Reading]]) -> Iterator[Track]:
        """Takes each thread's address as it is read. The parked fibers come last."""
        readings, self.caveats = {}, {}
        for thread, reading in threads:
            if self._pool.scheduler_of(thread):
                readings[thread] = reading
            else:
                yield Track(thread, 0, reading)
        if readings:
            yield from self._scheduled(readings)
            self.caveats = {thread: text for thread in readings if (text := self._waits.caveat(thread))}

    def _scheduled(self, readings: dict[int, Reading]) -> Iterator[Track]:
        fibers: dict[int, Scheduled] = {}  # by context
        with suppress(BadMemory):
            fibers = {it.context: it for it in self._pool.fibers()}
        away = []  # the threads that run one of those fibers
        for thread, reading in readings.items():
            chain = [it.address for it in reading.fibers]
            if context := next((it for it in chain if it in fibers), 0):
                away.append(thread)
                yield Track(thread, fibers.pop(context).stack, _from(reading, chain.index(context)))
            else:
                yield Track(thread, 0, reading)
        self._waits.changed([it for it in readings if it in away or readings[it].flags != BLOCKED])
        for thread in away:
            with suppress(BadMemory):
                yield Track(thread, 0, self._read(self._pool.root_of(thread), readings[thread]), OWN_FIBERS)
        for stack, context, thread in fibers.values():
            if thread in readings:
                yield self._parked(thread, stack, self._read(context, readings[thread]))

    def _parked(self, thread: int, stack: int, reading: Reading | None) -> Track:
        if reading is None or reading.frames is None:
            return Track(thread, stack, reading, "")
        frames = shown_frames(reading.frames)
        wait = self._waits.wait_of(stack, parking_of([it.frame for it in frames]), frames)
        return Track(thread, stack, reading._replace(flags=GVL_WAIT if wait.is_ready else BLOCKED), wait.what)

    def _read(self, context: int, of_thread: Reading) -> Reading | None:
        reading = of_thread._replace(cpu=NOT_RUNNING, flags=BLOCKED, fibers=[], frames=None)
        for _ in range(_ATTEMPTS):
            with suppress(BadMemory):
                gc_state, chain = self._vm.gc_state(), self._pool.chain_of(context)
                copies = list(map(self._stacks.copy, chain))
                if not copies[0].frames or self._pool.flags_of(chain[0]) & STATUS_MASK == RESUMED:
                    return None
                frames = self._stacks.unwind(copies, gc_state)
                return reading._replace(fibers=copies, frames=frames, gc_state=gc_state)
        return reading


def _from(reading: Reading, index: int) -> Reading:
    """The stack of a scheduler's fiber does not go on into its resumer's."""
    context = reading.fibers[index].address
    frames = reading.frames and list(dropwhile(lambda it: it.ec != context, reading.frames))
    return reading._replace(fibers=reading.fibers[: index + 1], frames=frames)
