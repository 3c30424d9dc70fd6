"""What a scheduler's parked fibers wait on, and which of them are ready and wait only for their turn.

Ruby calls the same hooks of any scheduler, so those tell what a fiber waits on. Timers and the queue of ready
fibers are each scheduler's own, and those of Async are known here.
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice, pairwise
from math import inf
from typing import NamedTuple

from rbsample.operations.waiting import wait_in_ruby
from rbsample.profile.frames import Frame
from rbsample.profile.operations import ASYNC_TASK, POOL
from rbsample.ruby.locals import ControlFrame, Locals, Scope
from rbsample.ruby.objects.basic import is_pointer, read_words, signed
from rbsample.ruby.objects.numbers import float_if_any
from rbsample.ruby.threads.fiber_pool import MAX_STACKS, FiberPool
from rbsample.ruby.vm import Vm
from rbsample.target.memory import WORD, BadMemory
from rbsample.target.proc.unread import Unread
from rbsample.target.proc.waits import Waits
from rbsample.target.process import LiveProcess

INNER_FRAMES = 12  # those that may be the scheduler's; core.h has this too

_HOOKS = ("#block", "#kernel_sleep", "#process_wait")
_IO_HOOKS = ("#io_wait", "#io_read", "#io_write")
_ASYNC_WAITS = {
    "Async::Task#wait": ASYNC_TASK,
    "Async::Queue#dequeue": "Queue",
    "Async::Semaphore#wait": "Semaphore",
    "Async::Condition#wait": "Condition",
    "Async::Reactor#sleep": "sleep",
    "Async::Pool::Controller#wait_for_resource": POOL,
}
_GIVING_WAY = frozenset(
    ("Async::Scheduler#yield", "Async::Scheduler#resume", "Async::Scheduler#raise", "Async::Reactor#yield")
)
_WITH_TIMER = frozenset(
    ("Async::Scheduler#block", "Async::Scheduler#io_wait", "Async::Reactor#block", "Async::Reactor#sleep")
)
_OUT_OF_REACH = (
    "rbsample is outside the process's network namespace, so a parked fiber whose socket has input counts as "
    "blocked until it runs."
)
_READABLE = 1 << 1  # IO::READABLE, as a bit of a Fixnum
_TAIL_FROM = 3 * WORD  # of io-event's queue, in its selector: this word or the next, by version
_QUEUE_SECONDS = 0.5  # for which a scheduler's address is taken to mean the same one
_SOCKETS_PER_TICK = 8
_VERY_MANY_FIBERS = 512  # past which one socket is asked
_MAX_SCOPES = 1000


class Wait(NamedTuple):
    what: str = ""
    is_ready: bool = False  # it waits only for its turn
    is_vague: bool = False  # more may be known at the next tick


def parking_of(frames: Sequence[Frame]) -> Wait:
    """What a parked fiber's stack alone says."""
    names = [frame.name for frame in frames[-INNER_FRAMES:]]
    if names[-1:] == ["Fiber#resume"] or not _GIVING_WAY.isdisjoint(names[-3:]):
        return Wait(is_ready=True)
    if what := next(filter(None, map(_ASYNC_WAITS.get, names)), ""):
        return Wait(what)
    hooks = (depth for depth, name in enumerate(reversed(names), 1) if name.endswith(_HOOKS))
    return Wait(next(filter(None, (wait_in_ruby(frames[:-depth]) for depth in hooks)), ""))


class FiberWaits:
    def __init__(self, vm: Vm, waits: Waits | None) -> None:
        """Without `waits`, no peer is named."""
        self.pool = FiberPool(vm)
        self._vm = vm
        self._waits = waits
        self._locals = Locals(vm.objects, vm.ids)
        self._unread = Unread(vm.target.pid) if isinstance(vm.target, LiveProcess) else None
        self._scopes: dict[tuple[int, Frame], Scope] = {}
        # Of the fibers that may become ready. All but the first go by their contexts.
        self._contexts: dict[int, int] = {}  # by stack
        self._stacks: dict[int, int] = {}
        self._deadlines: dict[int, float] = {}  # by time.monotonic
        self._sockets: dict[int, int] = {}  # descriptors whose input they wait for; the longest unasked first
        self._queued: set[int] = set()
        self._ready: set[int] = set()
        self._soonest = inf  # of the deadlines that have not been seen to pass
        self._queues: dict[int, tuple[int, int]] = {}  # by scheduler: its reactor, or its selector's struct
        self._queues_until = 0.0
        self._busy: Sequence[int] = ()

    def caveat(self, thread: int) -> str:
        """What the user should know of a thread's scheduler, if anything."""
        scheduler, name = self.pool.scheduler_of(thread), ""
        with suppress(BadMemory):
            name = self._vm.values.class_name(scheduler)
            if not self.pool.is_lost and (not scheduler or self._is_async(scheduler)):
                return _OUT_OF_REACH if self._unread and not self._unread.is_in_reach else ""
        subject = f"The fiber scheduler {name}".rstrip()
        if self.pool.is_lost:
            return f"{subject} can't be followed in this build of Ruby, so its parked fibers are missing."
        return (
            f"{subject} is not known to rbsample. Its parked fibers are followed, but one whose sleep or "
            "lock has ended counts as blocked until it runs."
        )

    def changed(self, busy_threads: Sequence[int]) -> list[int]:
        """The stacks whose fibers have become ready or ceased to be, each of which is forgotten.

        `busy_threads` are those that do not wait in their scheduler's loop. On any other, none is ready.
        """
        self._busy, self._queued = busy_threads, set()
        if time.monotonic() > self._queues_until:
            self._queues, self._queues_until = {}, time.monotonic() + _QUEUE_SECONDS
        for thread in busy_threads if self.pool.geometry else ():
            with suppress(BadMemory):
                self._queued.update(self._ready_queue(self.pool.scheduler_of(thread)))
        suspects, now = self._ready | self._queued, self._now()
        if now >= self._soonest:
            suspects.update(context for context, deadline in self._deadlines.items() if deadline <= now)
            self._soonest = min((it for it in self._deadlines.values() if it > now), default=inf)
        most = _SOCKETS_PER_TICK if len(self._stacks) <= _VERY_MANY_FIBERS else 1
        for context in list(islice(self._sockets, most)) if busy_threads else ():
            self._sockets[context] = self._sockets.pop(context)
            suspects.add(context)
        changed = [it for it in suspects if it in self._stacks and self._is_ready(it) != (it in self._ready)]
        return [self._forget(context) for context in changed]

    def wait_of(self, stack: int, parking: Wait, frames: Sequence[ControlFrame]) -> Wait:
        """`frames` has at least the innermost ones of the fiber."""
        if stack in self._contexts:
            self._forget(self._contexts[stack])
        if parking.is_ready or not frames:
            return Wait("", parking.is_ready)
        frames, context, wait = frames[-INNER_FRAMES:], frames[-1].ec, Wait(parking.what)
        if context in self._stacks:  # of a fiber that has been freed
            self._forget(context)
        self._stacks[context], self._contexts[stack] = stack, context
        with suppress(BadMemory):
            wait = wait if wait.what else self._io_wait(frames)
            if timed := next((it for it in reversed(frames) if it.frame.name in _WITH_TIMER), None):
                self._deadlines[context] = deadline = self._deadline(self._local(timed, "timer"))
                self._soonest = min(self._soonest, deadline)
        if not self._is_ready(context):
            return wait
        self._ready.add(context)
        return Wait("", is_ready=True)

    def _is_ready(self, context: int) -> bool:
        if context in self._queued or self._deadlines.get(context, inf) <= self._now():
            return True
        socket = self._sockets.get(context)
        return bool(socket is not None and self._busy and self._unread and self._unread.has_input(socket))

    def _forget(self, context: int) -> int:
        self._deadlines.pop(context, None)
        self._sockets.pop(context, None)
        self._ready.discard(context)
        del self._contexts[stack := self._stacks.pop(context)]
        return stack

    def _now(self) -> float:
        """No deadline has passed in a core file, or for a loop that is free to see to it."""
        return time.monotonic() if self._busy and self._unread else -inf

    def _is_async(self, scheduler: int) -> bool:
        values = self._vm.values
        classes = values.variables.lineage(values.variables.class_of(scheduler))
        return "Async::Scheduler" in map(values.module_name, classes)

    def _local(self, frame: ControlFrame, name: str) -> int:
        key = frame.iseq, frame.frame
        if key not in self._scopes:
            if len(self._scopes) >= _MAX_SCOPES:
                self._scopes.clear()
            self._scopes[key] = self._locals.scope(frame.iseq)
        scope = self._scopes[key]
        place = scope.place_of(name)
        return 0 if place is None else self._locals.own_values(frame, len(scope.names))[place]

    def _io_of(self, frames: Sequence[ControlFrame]) -> tuple[int, bool]:
        """The IO that it waits on, and whether that is for input."""
        for caller, frame in pairwise(frames):
            name = frame.frame.name
            if name.startswith("Async::Wrapper#wait_"):  # Async 1's own sockets pass by the hooks
                return self._vm.values.variable(frame.receiver, "@io"), name.endswith("readable")
            if name.endswith(_IO_HOOKS):
                if not frame.iseq:  # a scheduler that is written in C
                    return caller.receiver, "read" in caller.frame.name or name.endswith("read")
                is_input = name.endswith("read") or self._local(frame, "events") & _READABLE
                return self._local(frame, ""), bool(is_input)
        return 0, False

    def _io_wait(self, frames: Sequence[ControlFrame]) -> Wait:
        io, is_input = self._io_of(frames)
        if not self._vm.objects.is_a(io, "RUBY_T_FILE"):
            return Wait()
        # ruby/io.h: the descriptor follows a FILE, and from 3.1 the object itself before that.
        words = read_words(self._vm.memory, self._vm.memory.word(io + 2 * WORD), 3)
        descriptor = signed(words[2 if words[0] == io else 1] & 0xFFFFFFFF, 32)
        wait = Wait()
        if self._waits:
            self._waits.was_vague = False
            wait = Wait(self._waits.of_descriptor(descriptor), is_vague=self._waits.was_vague)
        # Clients mostly wait between requests, and would crowd out the sockets that requests wait on.
        if is_input and "client" not in wait.what and "listening" not in wait.what:
            self._sockets[frames[-1].ec] = descriptor
        return wait

    def _deadline(self, timer: int) -> float:
        """Of a timer of io-event, or of the timers gem, which counts from when its group began."""
        values = self._vm.values
        variables = values.variables.of(timer)
        if "@offset" not in variables:
            return self._seconds(variables.get("@time", 0))
        clock = values.variable(variables.get("@group", 0), "@interval")
        if values.objects.is_a(clock, "RUBY_T_DATA"):  # of hitimes, in nanoseconds
            return (
                self._seconds(variables["@offset"])
                + self._vm.memory.word(values.objects.wrapped(clock)) / 1e9
            )
        return self._seconds(variables["@offset"]) + self._seconds(values.variable(clock, "@current"))

    def _seconds(self, value: int) -> float:
        seconds = float_if_any(self._vm.objects, value)
        return inf if seconds is None else seconds

    def _ready_queue(self, scheduler: int) -> list[int]:
        """The contexts of the fibers that another has woken, as by a push to their Queue."""
        values, objects = self._vm.values, self._vm.objects
        if scheduler not in self._queues:
            variables = values.variables.of(scheduler)
            is_in_c = objects.is_a(selector := variables.get("@selector", 0), "RUBY_T_DATA")
            self._queues[scheduler] = (
                variables.get("@reactor", 0),
                objects.wrapped(selector) if is_in_c else 0,
            )
        reactor, selector = self._queues[scheduler]
        fibers: list[int] = []
        if reactor:  # Async 1
            lists = values.variables.of(reactor)
            for name in ("@ready", "@unblocked"):
                fibers += objects.array_items(lists.get(name, 0), MAX_STACKS)
        elif selector:
            words = filter(is_pointer, reversed(read_words(objects.memory, selector + _TAIL_FROM, 2)))
            fibers = next(filter(None, map(self._linked_fibers, words)), [])
        return [self.pool.context_of(it) for it in fibers if objects.is_a(it, "RUBY_T_DATA")]

    def _linked_fibers(self, node: int) -> list[int]:
        """From the tail of io-event's queue, whose nodes have two links, a kind and a fiber (selector.h)."""
        fibers: list[int] = []
        previous = 0
        with suppress(BadMemory):
            while is_pointer(node) and len(fibers) < MAX_STACKS:
                ahead, behind, kind, fiber = read_words(self._vm.memory, node, 4)
                if behind != previous or kind & 0xFFFFFFFF not in (1, 2):
                    break
                fibers.append(fiber)
                previous, node = node, ahead
        return fibers
