"""One read of one thread: a copy that is not torn, and the state that the thread was in.

Twin of part of sample.c. The states follow thread_pthread.c and thread.c.
"""

import ctypes
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from rbsample.profile.samples import BLOCKED, GVL_WAIT, NATIVE, ON_CPU, RUNNING
from rbsample.ruby.stack.call_sites import CallSites
from rbsample.ruby.stack.code_cache import CodeCache, Codes
from rbsample.ruby.stack.copy import MAX_DEPTH, Copier, ThreadCopy
from rbsample.ruby.stack.offsets import ABSENT, Offsets, word_at
from rbsample.ruby.stack.unwinder import Overdue, RawFrame, Unwinder
from rbsample.sampling.interface import CPU_WAIT, GC_MODE_SHIFT, IN_GC, RECORD_BYTES, Delegate, Settings
from rbsample.sampling.twin.affinity import Affinity, current_cpu
from rbsample.sampling.twin.cpu_wait import ON_TIME, Lateness, Watch
from rbsample.sampling.twin.threads import Thread, ThreadList
from rbsample.target.fingerprint import Fingerprint
from rbsample.target.memory import WORD, BadMemory, Memory, pack_spans
from rbsample.target.proc.tasks import NOT_RUNNING, Tasks

_ATTEMPTS = 12
_REPEATS = 4  # a stack that fails the check of its call sites this often is what the VM really made
_STEP_ASIDE_NS = 20_000
_PAUSE_NS = 60_000
_RING_HEAD_AT = 1024  # data_head in struct perf_event_mmap_page


@dataclass
class Shared:
    """What the processes of one core have in common."""

    settings: Settings
    affinity: Affinity
    tasks: Tasks
    codes: Codes
    thread_keys: Iterator[int]
    counters: Counter[str]
    failures: Counter[str]
    lateness: Lateness = ON_TIME


class Process:
    def __init__(
        self, shared: Shared, key: int, pid: int, family: int, at: Offsets, delegate: Delegate, memory: Memory
    ) -> None:
        self.key = key
        self.pid = pid
        self.sampled_ns = 0
        self.at = at
        self.delegate = delegate
        self.memory = memory
        self.list = ThreadList(memory, at, shared.tasks, pid, shared.thread_keys)
        self.cache = CodeCache(shared.codes, memory, at, key, family)
        self.unwinder = Unwinder(memory, at, self.cache)
        self.call_sites = CallSites(memory, at, shared.codes, delegate.call_kind)

        def fiber_offsets(fiber: int, context: int) -> int:
            shared.affinity.leave()
            return delegate.fiber_offsets(fiber, context)

        self.copier = Copier(memory, at, fiber_offsets)


class Reading:
    copy: ThreadCopy

    def __init__(self, shared: Shared, process: Process, thread: Thread, is_owner: bool) -> None:
        self.is_copied = self.has_ended = self.is_exact = False
        self.has_new_identity = self.has_new_description = False
        self.cpu = NOT_RUNNING
        self.capture = 0
        self._shared = shared
        self._process = process
        self._thread = thread
        self._is_owner = is_owner
        # An owner is read before the queue is, so what is known of its place there is out of date.
        self._is_in_queue = thread in process.list.queued and not is_owner
        self._at = process.at
        self._has_moved = self._waits_for_cpu = False

    def frames(self) -> list[RawFrame] | None:
        """None if no copy made sense, or the thread has not begun or has ended."""
        process, doubted = self._process, list[list[tuple[int, int]]]()
        for attempt in range(_ATTEMPTS):
            if self.is_copied and self.is_exact and self.copy.holds_gvl and self.cpu != NOT_RUNNING:
                self._shared.affinity.pause(_STEP_ASIDE_NS)  # we may have stopped it half-way through a push
            doubted.append([])
            try:
                process.unwinder.check_time()
                self._copy(is_first=not attempt)
                self.has_ended = not self.copy.fibers[0].frames or self._has_status(self._at.thread_killed)
                if self.has_ended:
                    return None
                frames = process.unwinder.unwind(
                    self.copy.fibers, self.copy.gc, self.is_exact, self.copy.holds_gvl
                )
                if self.is_exact:
                    return (
                        process.call_sites.without_unfilled_frame(frames) if self.copy.holds_gvl else frames
                    )
                doubted[-1] = [frame[:2] for frame in frames]
                if doubted[-_REPEATS:] != doubted[-1:] * _REPEATS:
                    process.call_sites.check(frames)
            except BadMemory as error:
                self._shared.counters["retries"] += 1
                self._shared.failures[str(error)] += 1
                if isinstance(error, Overdue):
                    break
            else:
                return frames
        return None

    def field(self, offset: int) -> int:
        return word_at(self.copy.thread, offset)

    @property
    def has_kernel_thread(self) -> bool:
        """An M:N thread can own its GVL before it has one (thread_sched_to_ready_common)."""
        return self._at.thread_native == ABSENT or self.field(self._at.thread_native) != 0

    @property
    def waits_outside_queue(self) -> bool:
        """As a thread does that has yielded the GVL, until another has taken it (thread_pthread.c)."""
        at = self._at
        return (
            at.gvl_queue != ABSENT
            and not self._is_in_queue
            and self._has_status(at.thread_runnable)
            and not self.field(at.thread_blocking_region)
            and (self._is_owner or self.has_kernel_thread)
        )

    def status(self) -> int:
        at, threads, copy = self._at, self._process.list, self.copy
        cpu = 0 if self.cpu == NOT_RUNNING else CPU_WAIT if self._waits_for_cpu else ON_CPU
        if copy.holds_gvl and self.has_kernel_thread:
            flags = word_at(copy.gc, 0)
            collects = flags & at.gc_during and (cpu or len(threads.homes) == 1)  # other ractors wait for it
            return RUNNING | cpu | (IN_GC | (flags & at.gc_mode_mask) << GC_MODE_SHIFT if collects else 0)
        if cpu:
            return NATIVE | cpu
        if at.gvl_queue != ABSENT:
            return GVL_WAIT if copy.holds_gvl or self._is_in_queue or self.waits_outside_queue else BLOCKED
        is_waiting = self._has_status(at.thread_runnable) or (
            threads.has_unlisted_waiters
            and 0
            < self._shared.tasks.first_argument(self._process.pid, self._thread.tid) - at.vm
            <= at.gvl_end
        )
        return GVL_WAIT if is_waiting else BLOCKED

    def fingerprint(self) -> Fingerprint:
        """While this holds, the thread is where it was."""
        spans, data = [], b""
        for fiber in self.copy.fibers:
            frames = fiber.frames[: MAX_DEPTH // 2 * self._at.frame_size] if fiber.cut else fiber.frames
            spans += [(fiber.address, len(fiber.context)), (fiber.top, len(frames))]
            data += fiber.context + frames
        return Fingerprint(pack_spans(spans), data)

    def enter_cpu(self, may_raise: bool = True) -> bool:
        """That keeps the thread waiting, and if it has a GVL, all that share that."""
        thread, process = self._thread, self._process.key
        addresses = [thread.address, thread.home] if self.copy.holds_gvl else [thread.address]
        return self._shared.affinity.enter(self.cpu, [(process, each) for each in addresses], may_raise)

    def recopy(self, must_pause: bool = False) -> bool:
        if must_pause:
            self._shared.affinity.pause(_PAUSE_NS)
        thread, earlier, is_there = self._thread, self.copy, current_cpu() == self.cpu
        with suppress(BadMemory):
            copy = self._process.copier.thread(thread.address, thread.home, thread.tags)
            if copy.holds_gvl == earlier.holds_gvl:  # or else taking it would undercount short bursts
                self.copy = copy
                self._has_moved |= copy.fibers[0].frames != earlier.fibers[0].frames
                is_there &= current_cpu() == self.cpu
                if is_there and not self._shared.settings.captures:  # it may have been moved as we came
                    is_there = self._shared.tasks.running_on(self._process.pid, thread.tid) == self.cpu
                self.is_exact = is_there or not copy.holds_gvl or self.cpu == NOT_RUNNING
                return True
        self._has_moved = True
        return False

    def displace(self, ring: int, page_size: int, sp_at: int, stack_size: int) -> bytes | None:
        affinity, head = self._shared.affinity, ctypes.c_uint64.from_address(ring + _RING_HEAD_AT)
        was_there = current_cpu() == self.cpu  # then it left before the event was enabled
        if not self.enter_cpu():
            return None
        try:
            if was_there:
                affinity.pause(_PAUSE_NS)
            start = head.value
            records = (ctypes.string_at(ring + page_size, page_size) * 2)[start % page_size :][:RECORD_BYTES]
            sp, vm_stack = word_at(records, sp_at), self.copy.fibers[0].base
            stack = self._process.memory.read_prefix(sp, min((vm_stack - sp) % (1 << 64), stack_size))
            return records + stack if self.recopy() and head.value == start else None
        finally:
            affinity.leave()

    def _copy(self, is_first: bool) -> None:
        """Whether to copy again never depends on the stack that is seen, or that would count too often."""
        shared, process, thread = self._shared, self._process, self._thread
        self.is_copied, here = False, current_cpu()
        self.copy = process.copier.thread(thread.address, thread.home, thread.tags)
        self.is_copied, self._has_moved, self.capture = True, False, 0
        self._identify()
        holds_gvl = self.copy.holds_gvl and self.has_kernel_thread
        may_compute = self.field(self._at.thread_blocking_region) and not self._is_in_queue
        may_run = holds_gvl or (may_compute and self.has_kernel_thread)
        cpu = self.cpu = shared.tasks.running_on(process.pid, thread.tid) if may_run else NOT_RUNNING
        is_moving = holds_gvl and (cpu != NOT_RUNNING or (process.pid != 0 and not thread.tid))
        self.is_exact = not is_moving or here == cpu
        may_wait = is_first and cpu != NOT_RUNNING and shared.settings.has_own_thread
        may_wait = may_wait and thread.times.is_contended(shared.settings.period_ns, shared.lateness)
        try:
            if shared.settings.captures and thread.tid and self.has_kernel_thread:
                self.capture = process.delegate.capture(self.copy.fibers[0].base, thread.tid, cpu)
            if holds_gvl and cpu != NOT_RUNNING and not self.capture:
                has_entered = self.enter_cpu()
                if may_wait and has_entered:
                    thread.times.read()  # which our arrival has brought up to date
                if may_wait or (has_entered and not self.is_exact):
                    self.recopy(must_pause=may_wait)
                self._has_moved &= not has_entered  # there its times tell more
            if may_wait:
                watch = Watch(self._has_moved, self.is_exact, shared.affinity.is_raised)
                self._waits_for_cpu = thread.times.waits_for_cpu(
                    shared.settings.period_ns, shared.lateness, watch if self.copy.holds_gvl else None
                )
        finally:
            shared.affinity.leave()

    def _identify(self) -> None:
        at, thread = self._at, self._thread
        identity, name = self.field(at.thread_identity) & at.thread_identity_mask, self.field(at.thread_name)
        pthread = self.field(at.thread_native if at.thread_pthread == ABSENT else at.thread_pthread)
        if thread.identity not in (0, identity):  # a new thread where one was
            self.has_new_identity, thread.tid = True, 0
        tid = 0 if thread.tid and pthread == thread.pthread else self._read_tid(pthread)
        self.has_new_description |= name != thread.name or tid not in (0, thread.tid)
        if tid not in (0, thread.tid):
            thread.tid, thread.times = tid, self._process.list.new_times(tid)
        thread.identity, thread.name, thread.pthread = identity, name, pthread

    def _read_tid(self, pthread: int) -> int:
        """Ruby's own record of the id is missing before 3.1 and stale after a fork, so libc's is read."""
        at, memory = self._at, self._process.memory
        if pthread and at.pthread_tid != ABSENT:
            with suppress(BadMemory):
                if at.thread_pthread == ABSENT:
                    pthread = memory.word(pthread + at.native_pthread)
                inner = int.from_bytes(memory.read(pthread + at.pthread_tid, WORD // 2), "little")
                return self._process.delegate.host_tid(inner)
        return 0

    def _has_status(self, status: int) -> bool:
        return self.field(self._at.thread_status) & self._at.thread_status_mask == status
