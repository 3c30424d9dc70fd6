"""The plain way to read a process's threads: which there are, what each is doing, and its stack.

The lists are those of ractor_core.h and thread_pthread.h, or before 3.0 of vm_core.h.
"""

import time
from contextlib import suppress
from typing import NamedTuple

from rbsample.profile.samples import BLOCKED, GC_MODE_SHIFT, GVL_WAIT, IN_GC, NATIVE, ON_CPU, RUNNING
from rbsample.ruby.stack.copy import FiberCopy
from rbsample.ruby.stack.names import RawFrame
from rbsample.ruby.stack.offsets import ABSENT, word_at
from rbsample.ruby.stack.reader import StackReader
from rbsample.ruby.threads.lists import list_nodes
from rbsample.ruby.vm import Vm
from rbsample.target.memory import BadMemory
from rbsample.target.proc.tasks import NOT_RUNNING, Tasks
from rbsample.target.process import LiveProcess

MAX_RACTOR = 0x7FFFFFFF

_STEP_ASIDE_SECONDS = 20e-6
_MAX_FIBERS = 256  # in one chain of resumers


class Listed(NamedTuple):
    address: int  # of its rb_thread_t
    home: int  # the struct that has its GVL: a ractor, or the VM
    is_owner: bool  # of that GVL, when it was listed
    is_queued: bool


class Reading(NamedTuple):
    identity: int  # differs between two threads that have had one address
    tid: int
    cpu: int  # that it is on or is queued for
    flags: int
    fibers: list[FiberCopy]  # the running one, then those that resumed it
    frames: list[RawFrame] | None  # None if no copy made sense
    gc_state: bytes


class ThreadReader:
    def __init__(self, vm: Vm, tasks: Tasks) -> None:
        self.stacks = StackReader(vm)
        self.retries = 0
        self._vm = vm
        self._memory = vm.memory
        self._at = self.stacks.at
        self._tasks = tasks
        self._pid = vm.target.pid if isinstance(vm.target, LiveProcess) else 0
        self._homes: list[int] = []

    def list_threads(self) -> list[Listed]:
        """Raises BadMemory for a list that is damaged, or is caught in mid-change."""
        at, memory, listed = self._at, self._memory, []
        self._homes = (
            [node - at.ractor_link for node in list_nodes(memory, at.ractors)] if at.ractors else [at.vm]
        )
        for home in self._homes:
            threads = [node - at.thread_link for node in list_nodes(memory, home + at.home_threads)]
            queue = set()
            with suppress(BadMemory):
                queue = set() if at.gvl_queue == ABSENT else set(list_nodes(memory, home + at.gvl_queue))
            owner = self._owner(home)
            listed += [Listed(it, home, it == owner, it + at.thread_gvl_link in queue) for it in threads]
        return listed

    def ractor_of(self, thread: Listed) -> int:
        return (
            1
            if self._at.ractor_id == ABSENT
            else self._memory.word(thread.home + self._at.ractor_id) & MAX_RACTOR
        )

    def stores_of(self, reading: Reading) -> list[tuple[int, ...]]:
        """For each fiber, the two words that lead to its tags."""
        fields = self._at.context_locals, self._at.context_storage
        return [tuple(word_at(fiber.context, field) for field in fields) for fiber in reading.fibers]

    def read(self, thread: Listed, attempts: int) -> Reading | None:
        """None for one that has not begun, or has ended. A running thread may tear every copy."""
        reading = Reading(0, 0, NOT_RUNNING, BLOCKED, [], None, b"")
        for attempt in range(attempts):
            try:
                if not (copied := self._copy(thread)):
                    return None
                reading = copied
                # A call that the VM made itself looks torn every time, so the later tries are not checked.
                is_moving = reading.cpu != NOT_RUNNING and attempt < attempts * 2 // 3
                frames = self.stacks.unwind(reading.fibers, reading.gc_state, is_moving)
                return reading._replace(frames=frames)
            except BadMemory:
                self.retries += 1
                if reading.cpu != NOT_RUNNING:  # we may have woken on its CPU, half-way through a call
                    time.sleep(_STEP_ASIDE_SECONDS)
        return reading

    def _owner(self, home: int) -> int:
        at = self._at
        is_taken = at.gvl_acquired == ABSENT or self._memory.word(home + at.gvl_acquired)
        return self._memory.word(home + at.gvl_owner) if is_taken else 0

    def _copy(self, thread: Listed) -> Reading | None:
        at, vm = self._at, self._vm
        gc_state, fields = vm.gc_state(), self._memory.read(thread.address, at.thread_size)
        if word_at(fields, at.thread_status) & at.thread_status_mask == at.thread_killed:
            return None
        fibers = self._copy_fibers(thread.address, fields)
        if not fibers[0].frames:
            return None
        # An M:N thread has a thread of the kernel's only while it runs, even if it owns its ractor's GVL.
        has_kernel_thread = at.thread_native == ABSENT or word_at(fields, at.thread_native)
        is_owner = self._owner(thread.home) == thread.address
        tid = vm.os_threads.id_of(vm.pthread_of(thread.address))
        may_compute = word_at(fields, at.thread_blocking_region) and not thread.is_queued
        cpu = self._tasks.running_on(self._pid, tid) if is_owner or may_compute else NOT_RUNNING
        on_cpu = 0 if cpu == NOT_RUNNING else ON_CPU
        if is_owner and has_kernel_thread and thread.is_owner:
            flags = RUNNING | on_cpu | self._gc_flags(thread.home, gc_state, bool(on_cpu))
        elif on_cpu and not is_owner:
            flags = NATIVE | on_cpu
        else:
            flags = GVL_WAIT if is_owner or self._wants_gvl(thread, fields, tid) else BLOCKED
        identity = word_at(fields, at.thread_identity) & at.thread_identity_mask
        return Reading(identity, tid, cpu, flags, fibers, None, gc_state)

    def _gc_flags(self, home: int, gc_state: bytes, is_on_cpu: bool) -> int:
        """One ractor collects while the others wait for it. From 4.1 each has a collector of its own."""
        at, flags = self._at, word_at(gc_state, 0)
        if gc_state and at.ractor_objspace != ABSENT and len(self._homes) > 1:
            flags = self._memory.word(self._memory.word(home + at.ractor_objspace) + at.objspace_flags)
        collects = flags & at.gc_during and (is_on_cpu or len(self._homes) == 1)
        return IN_GC | (flags & at.gc_mode_mask) << GC_MODE_SHIFT if collects else 0

    def _wants_gvl(self, thread: Listed, fields: bytes, tid: int) -> bool:
        at = self._at
        is_runnable = word_at(fields, at.thread_status) & at.thread_status_mask == at.thread_runnable
        if (
            at.gvl_queue == ABSENT
        ):  # before 2.6 the GVL does not list its waiters, who wait on a word within it
            return is_runnable or 0 < self._tasks.first_argument(self._pid, tid) - at.vm <= at.gvl_end
        # A thread that has yielded the GVL waits outside the queue until another has taken it.
        has_kernel_thread = thread.is_owner or at.thread_native == ABSENT or word_at(fields, at.thread_native)
        has_yielded = is_runnable and has_kernel_thread and not word_at(fields, at.thread_blocking_region)
        return thread.is_queued or bool(has_yielded)

    def _copy_fibers(self, address: int, fields: bytes) -> list[FiberCopy]:
        """The resumer of a fiber is `fiber->prev`, in cont.c. Before 2.5 a thread is its own context."""
        at = self._at
        running_at = at.context_fiber if at.thread_context == ABSENT else at.thread_context
        fibers = [self.stacks.copy(address if at.thread_context == ABSENT else word_at(fields, running_at))]
        fiber, root = word_at(fibers[0].context, at.context_fiber), word_at(fields, at.thread_root_fiber)
        if root and fiber not in (0, root):
            context_at, resumer_at = self._vm.fibers.offsets(fiber, fibers[0].address)
            while resumer_at and fiber != root and len(fibers) < _MAX_FIBERS:
                fiber = self._memory.word(fiber + resumer_at)
                if not fiber or any(each.address == fiber + context_at for each in fibers):
                    break
                fibers.append(self.stacks.copy(fiber + context_at))
        if self._memory.word(address + running_at) != word_at(fields, running_at):
            raise BadMemory("fibers that switch faster than they are read")
        return fibers
