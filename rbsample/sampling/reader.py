"""Reads one process at one tick: which threads to look at, from where, and what state each is in."""

import time
from collections.abc import Callable, Sequence

from rbsample.profile.frames import NO_FRAMES, UNREADABLE, Frame
from rbsample.profile.samples import BLOCKED, GVL_WAIT, NATIVE, ON_CPU, RUNNING
from rbsample.ruby.gc import gc_leaf
from rbsample.ruby.thread import RubyThread, ThreadCopy
from rbsample.ruby.thread_list import ThreadList
from rbsample.ruby.vm import Vm
from rbsample.sampling.roster import Roster
from rbsample.sampling.seat import Seat
from rbsample.sampling.sighting import Sighting, next_key
from rbsample.sampling.streak import Streak, begin_streak
from rbsample.target.memory import BadMemory, TargetGone
from rbsample.target.process import LiveProcess
from rbsample.target.tasks import NOT_RUNNING, Tasks

_ATTEMPTS = 12
_REPEATS = 4
_STEP_ASIDE_SECONDS = 20e-6
_NAME_TICKS = 100  # a name can change in place, so it is read again this often


class ProcessReader:
    """A tick is `look`, which copies and is brief, and then `interpret` for each thread that it returns."""

    may_skip_walks = True

    def __init__(self, vm: Vm, tasks: Tasks | None, seat: Seat | None, tags: Sequence[str] = ()) -> None:
        self.vm = vm
        self.threads = ThreadList(vm, vm.tags(tags) if tags else None)
        self.sightings: dict[int, Sighting] = {}  # by the thread's address
        self.departed: list[Sighting] = []  # for the caller to empty
        self._tasks = tasks
        self._running_on: Callable[[int], int] = tasks.running_on if tasks else lambda _: NOT_RUNNING
        self._seat = seat
        self._is_alive = vm.target.is_alive if isinstance(vm.target, LiveProcess) else lambda: True
        self._tick = 0
        self._listed: dict[int, RubyThread] = {}
        self._queued: set[int] = set()
        self.roster = Roster(vm.memory, tasks)
        self._status = vm.layout.fields["thread.status"]
        self._streak: Streak | None = None

    def look(self) -> list[Sighting]:
        """Copies each thread that may have changed. Raises VmGone or TargetGone."""
        self._tick += 1
        roster = self.roster
        if roster.parked:
            roster.wake_changed()
        if streak := self._streak:
            if not self.threads.is_stale and streak.holds():
                return (
                    [] if streak.runner.copy is streak.copy and len(roster.due) == 1 else self._beside(streak)
                )
            if streak.ends_with_this_miss(self.threads):
                self._streak = None
        if self.threads.poll():
            self._follow_list()
        if roster.due and not self._is_alive():  # its pid may be another's by now
            raise TargetGone
        due = list(roster.due)
        for sighting in due:
            self.sight(sighting)
        return due

    def steady_probe(self) -> Callable[[], bool] | None:
        """If it has one thread, and that is steady: a test that can stand for a look while it is true."""
        streak = self._streak
        is_alone = len(self.sightings) == 1 and not self.threads.is_stale
        return streak.holds if streak and is_alone and streak.runner.copy is streak.copy else None

    def wake_all(self) -> None:
        self._streak = None
        for sighting in self.sightings.values():
            sighting.resting = None
            self.roster.wake(sighting)

    def sight(self, sighting: Sighting, insist: bool = False) -> None:
        """Copies a thread and works out its state. Unless it is calm, it is copied from its own CPU."""
        try:
            copy = sighting.thread.copy()
            if sighting.copy is None or copy.fields is not sighting.copy.fields:
                self._identify(sighting, copy)
        except BadMemory:
            sighting.copy = None
            return
        sighting.copy = copy
        may_run = copy.holds_gvl or (
            copy.fields.blocking_region and sighting.thread.address not in self._queued
        )
        cpu = sighting.cpu = self._running_on(sighting.tid) if may_run else NOT_RUNNING
        sighting.status = self._status_of(sighting, copy)
        seat = self._seat
        # Whether to copy again must not depend on what this copy shows, or that would be counted too often.
        is_moving = copy.holds_gvl and (cpu != NOT_RUNNING or (self._tasks is not None and not sighting.tid))
        sighting.is_exact = not is_moving or (seat is not None and seat.cpu == cpu != NOT_RUNNING)
        if (
            is_moving
            and seat
            and (insist or not sighting.is_calm)
            and seat.take(cpu)
            and not sighting.is_exact
        ):
            try:
                copy = sighting.thread.copy()
            except BadMemory:
                return
            if copy.holds_gvl:  # else it blocked meanwhile, and taking that would undercount short bursts
                sighting.copy, sighting.is_exact = copy, True

    def interpret(self, sighting: Sighting) -> bool:
        """Sets the sighting's stack, name and labels. False if the thread has not begun, or has ended."""
        if self._streak and sighting.copy is self._streak.copy:
            return True
        stacks = self.vm.levels.stacks
        if self._rests_as_before(sighting):
            return True
        sighting.resting = None
        stack = self._walk(sighting)
        is_steady = stack == sighting.stack and sighting.is_calm and sighting.status == RUNNING | ON_CPU
        copy = sighting.copy
        if copy and (not copy.fibers[0][1].frames or self._has_status(copy, "THREAD_KILLED")):
            self.threads.is_stale = True
            return False
        if not stack:
            stack = stacks.intern([UNREADABLE if stack is None else NO_FRAMES])
        if copy is None:
            self.threads.is_stale = True
        else:
            sighting.labels = copy.labels
            if copy.holds_gvl:
                leaf = gc_leaf(copy.gc_state)
                # One ractor collects while the others wait for it.
                if leaf and (self.threads.ractor_count == 1 or sighting.status & ON_CPU):
                    stack = stacks.intern([leaf], stack)
            elif sighting.cpu == NOT_RUNNING and stacks.frames[stacks.leaves[stack]] != UNREADABLE:
                sighting.resting = sighting.thread.evidence(copy)
                self.roster.park(sighting, sighting.resting)
                if self._streak and self._streak.runner is sighting:
                    self._streak = None
            if self._tick >= sighting.name_due:
                self._read_name(sighting, copy)
        if is_steady and stack == sighting.stack and self.may_skip_walks and self._tasks and not self._streak:
            self._streak = begin_streak(self.vm, self._tasks, self.threads, sighting)
        sighting.stack = stack
        return True

    def frames_of(self, sighting: Sighting) -> list[Frame]:
        """Of a thread that has been interpreted."""
        return self.vm.levels.stacks.frames_of(sighting.stack)

    def last_ran(self) -> Sighting | None:
        """The thread of the main ractor that held the GVL last, or else the main thread."""
        wanted = self.threads.last_ran
        if wanted in self.sightings:
            return self.sightings[wanted]
        try:
            if self.vm.layout.has("vm.ractors") and wanted:
                wanted = self.vm.word("context.thread", wanted)
            return self.sightings.get(wanted) or self.sightings.get(self.vm.word("vm.main_thread"))
        except BadMemory:
            return None

    def _beside(self, streak: Streak) -> list[Sighting]:
        """A look at which the runner's stack is known."""
        due = [sighting for sighting in self.roster.due if sighting is not streak.runner]
        for sighting in due:
            self.sight(sighting)
        if streak.runner.copy is not streak.copy:
            streak.resume()
            due.append(streak.runner)
        return due

    def _rests_as_before(self, sighting: Sighting) -> bool:
        """After a routine look, or one for a new place in the GVL's queue, there is nothing to walk."""
        copy, resting = sighting.copy, sighting.resting
        if not (resting and copy and self.may_skip_walks) or copy.holds_gvl or sighting.cpu != NOT_RUNNING:
            return False
        if self._tick >= sighting.name_due or sighting.thread.evidence(copy) != resting:
            return False
        self.roster.park(sighting, resting)
        return True

    def _follow_list(self) -> None:
        threads = self.threads
        if threads.threads is not self._listed:
            self._listed = threads.threads
            for address, sighting in list(self.sightings.items()):
                if self._listed.get(address) is not sighting.thread:
                    self.roster.remove(sighting)
                    self.departed.append(self.sightings.pop(address))
            for address, thread in self._listed.items():
                if address not in self.sightings:
                    self.sightings[address] = Sighting(thread)
                    self.roster.wake(self.sightings[address])
        for address in threads.owners | (threads.queued ^ self._queued):
            if address in self.sightings:
                self.roster.wake(self.sightings[address])
        self._queued = threads.queued

    def _identify(self, sighting: Sighting, copy: ThreadCopy) -> None:
        old, new = sighting.copy and sighting.copy.fields, copy.fields
        if old and (old.serial or old.object) != (new.serial or new.object):  # a new thread where one was
            self.departed.append(Sighting(sighting.thread, sighting.key))
            sighting.key, sighting.is_described, old = next_key(), False, None
        if not old or old.name != new.name:
            sighting.name_due = 0
        if not (old and sighting.tid) or (old.pthread, old.native) != (new.pthread, new.native):
            tid = self.vm.os_threads.id_of(self.vm.pthread_of(sighting.thread.address))
            if tid not in (0, sighting.tid):
                sighting.tid, sighting.is_described = tid, False

    def _read_name(self, sighting: Sighting, copy: ThreadCopy) -> None:
        try:
            name = sighting.thread.name(copy)
        except BadMemory:
            return
        sighting.name_due = self._tick + _NAME_TICKS
        if name != sighting.name:
            sighting.name, sighting.is_described = name, False

    def _has_status(self, copy: ThreadCopy, name: str) -> bool:
        return self._status.extract(copy.fields.status) == self.vm.layout.constants[name]

    def _status_of(self, sighting: Sighting, copy: ThreadCopy) -> int:
        on_cpu = 0 if sighting.cpu == NOT_RUNNING else ON_CPU
        if copy.holds_gvl:
            return RUNNING | on_cpu
        if on_cpu:
            return NATIVE | on_cpu
        threads = self.threads
        if threads.has_queue:
            return GVL_WAIT if sighting.thread.address in self._queued else BLOCKED
        is_waiting = self._has_status(copy, "THREAD_RUNNABLE") or (
            threads.unlisted_waiters
            and self._tasks
            and threads.is_within_gvl(self._tasks.first_argument(sighting.tid))
        )
        return GVL_WAIT if is_waiting else BLOCKED

    def _walk(self, sighting: Sighting) -> int | None:
        """None if no copy made sense."""
        doubted: list[int] = []
        for attempt in range(_ATTEMPTS):
            if attempt:
                if sighting.is_exact:
                    time.sleep(_STEP_ASIDE_SECONDS)  # we may have stopped it half-way through a push
                self.sight(sighting, insist=True)
            if (copy := sighting.copy) is None:
                continue
            walker = copy.fibers[0][0].walker
            try:
                stack = sighting.thread.walk(copy, sighting.is_exact)
                is_true = sighting.is_exact or self.vm.call_sites.agree(walker.steps)
            except BadMemory:
                doubted.clear()
                continue
            if not attempt and all(fiber.walker.has_stayed for fiber, _ in copy.fibers):
                sighting.note_stays(1)
            elif not attempt:
                sighting.note_move()
            doubted.append(stack)
            # A stack that fails the check every time is what the VM really made.
            if is_true or doubted[-_REPEATS:] == [stack] * _REPEATS:
                return stack
        return None
