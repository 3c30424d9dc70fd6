"""When to take each tick, the order of the work within one, and what is reported of it.

Twin of tick.c, module.c and the end of sample.c. `rbsample.sampling.interface` documents the methods.
"""

import random
import time
from array import array
from collections import Counter
from itertools import count

from rbsample.profile.samples import BLOCKED, GVL_WAIT, RUNNING, STATE_MASK
from rbsample.ruby.stack.code_cache import FIRST_CODE, Codes
from rbsample.ruby.stack.copy import GC_COUNTER_BYTES
from rbsample.ruby.stack.names import RAW_FRAME
from rbsample.ruby.stack.offsets import ABSENT, Offsets, word_at
from rbsample.ruby.stack.unwinder import RawFrame
from rbsample.sampling import interface as api
from rbsample.sampling.interface import UNREADABLE_NODE, UNSAMPLED, Delegate, Notice, Output, Settings
from rbsample.sampling.twin.affinity import Affinity
from rbsample.sampling.twin.cpu_wait import ON_TIME, Lateness
from rbsample.sampling.twin.reading import Process, Reading, Shared
from rbsample.sampling.twin.threads import Thread
from rbsample.target.fingerprint import NO_FINGERPRINT, Fingerprint
from rbsample.target.live_memory import LiveMemory
from rbsample.target.memory import MAX_READ, WORD, BadMemory, Memory, TargetGone, pack_spans
from rbsample.target.proc.children import newest_pid
from rbsample.target.proc.tasks import Tasks

_DEADLINE_SLACK_NS = 12_000_000  # a deadline waits this long for a tick, instead of waking us for itself
_LONGEST_SLEEP_NS = 100_000_000  # an interruption waits for the end of a sleep
_PID_REUSE_NS = 25_000_000  # the kernel can't hand out all the other pids in less
_MANY_NEW_CODES = 8
_MAX_ROW_WORDS = 4 * 320  # the reader would take longer than a period over more rows
_ROTA_UNDER_A_HOOK = 4  # threads a tick; a capture hook sees more of what C code does


class _DelegateMemory(Memory):
    def __init__(self, delegate: Delegate) -> None:
        self._delegate = delegate

    def read(self, address: int, size: int) -> bytes:
        return self.read_packed(pack_spans([(address, size)]), size)

    def read_packed(self, spans: bytes, size: int) -> bytes:
        data = self._delegate.read(spans) if size <= MAX_READ else b""
        if data is None:
            raise TargetGone
        if len(data) != size:
            raise BadMemory("unmapped memory")
        return data


class PythonCore:
    _reading: Reading

    def __init__(self, settings: Settings) -> None:
        counters: Counter[str] = Counter()
        self._settings = settings
        self._shared = Shared(
            settings, Affinity(settings, counters), Tasks(), Codes(), count(1), counters, Counter()
        )
        self._processes: dict[int, Process] = {}
        self._nodes: dict[tuple[int, int, int], int] = {}
        self._rows, self._new_nodes = array("q"), array("q")
        self._notices: list[tuple[object, ...]] = []
        self._slot = 0
        self._due_ns: int | None = None
        self._newest_pid = 0
        self._own_cpu_ns = 0  # when periods were last missed
        self._random = random.Random()
        self._is_urgent = self._is_interrupted = False

    def add_process(
        self, key: int, pid: int, family: int, offsets: Offsets, delegate: Delegate, reads_by_callback: bool
    ) -> None:
        memory = _DelegateMemory(delegate) if reads_by_callback else LiveMemory(pid)
        self._processes[key] = Process(self._shared, key, pid, family, offsets, delegate, memory)

    def remove_process(self, key: int) -> None:
        self._processes.pop(key, None)

    def defer_naming(self, key: int, microseconds: int) -> None:
        if key in self._processes:
            self._processes[key].cache.defer_ns = microseconds * 1000

    def run(self, until_ns: int, end_slot: int, births_from_ns: int, births_every_ns: int) -> bool:
        codes = self._shared.codes
        while self._slot < end_slot and not (self._is_urgent or self._is_interrupted):
            now = time.monotonic_ns()
            if now >= codes.naming_due_ns or len(self._rows) > _MAX_ROW_WORDS:
                break
            if self._due_ns is None:
                self._due_ns = self._plan_tick(now)
                continue
            deadline = min(until_ns, codes.naming_due_ns)
            wake = self._due_ns if self._due_ns - _DEADLINE_SLACK_NS <= deadline else deadline
            wake = max(now, min(wake, now + min(births_every_ns or _LONGEST_SLEEP_NS, _LONGEST_SLEEP_NS)))
            time.sleep((wake - now) / 1e9)
            if births_every_ns and wake >= births_from_ns:
                before, self._newest_pid = self._newest_pid, newest_pid()
                if self._newest_pid != before:
                    return True
            if wake >= self._due_ns:
                self._note_waking(self._due_ns, end_slot)
                self.tick()
            if time.monotonic_ns() >= until_ns:
                break
        return False

    def tick(self) -> None:
        for process in self._processes.values():
            try:
                self._sample_process(process)
            except TargetGone:
                self._rows.extend((api.PROCESS_GONE, process.key, 0, 0))
                self._is_urgent = True
        self._rows.extend((api.TICK, self._slot, 0, 0))
        self._slot, self._due_ns, self._shared.lateness = self._slot + 1, None, ON_TIME

    def interrupt(self) -> None:
        self._is_interrupted = True

    def take(self) -> Output:
        codes, failures = self._shared.codes, self._shared.failures
        output = Output(
            self._rows.tobytes(),
            self._new_nodes.tobytes(),
            *codes.take_new(),
            self._notices,
            dict(failures),
        )
        self._rows, self._new_nodes, self._notices, self._is_urgent = array("q"), array("q"), [], False
        failures.clear()
        return output

    def name_owner(self, owner: int, name: Fingerprint | None = None, is_permanent: bool = False) -> bool:
        record = self._shared.codes.owners[owner]
        process = self._processes.get(record.process)
        try:
            is_named = bool(name and process and process.cache.name_owner(owner, name))
        except TargetGone:
            is_named = False
        record.is_void, record.is_permanent = not is_named, is_permanent
        return is_named

    def watch(self, code: int, first_local: int) -> None:
        self._shared.codes.records[code].first_local = first_local

    def discard(self, code: int) -> None:
        self._shared.codes.records[code].is_void = True

    def set_tags(self, process: int, address: int, spans: bytes, data: bytes | None) -> None:
        if thread := self._thread_at(process, address):
            thread.tags = NO_FINGERPRINT if data is None else Fingerprint(spans, data)
            if data is None:
                thread.stores = None
                self.wake(process, address, False)

    def wake(self, process: int, address: int, wants_notice: bool) -> None:
        if thread := self._thread_at(process, address):
            thread.is_asked_for |= wants_notice
            self._processes[process].list.due[thread] = None

    def forget(self) -> None:
        self._shared.codes.forget()
        self._nodes.clear()
        for process in self._processes.values():
            process.cache.forget()
            process.call_sites.called_at.cache_clear()
            for thread in process.list.threads.values():
                thread.node = UNSAMPLED
                process.list.due[thread] = None

    def counters(self) -> dict[str, int]:
        return {
            name: self._shared.counters[name] + self._shared.codes.counters[name] for name in api.COUNTERS
        }

    def close(self) -> None:
        self._shared.affinity.close()
        self._shared.tasks.close()

    def move_to_thread(self) -> bool:
        return self._reading.enter_cpu(may_raise=False)

    def recopy(self) -> bool:
        return self._reading.recopy()

    def displace(self, ring: int, page_size: int, sp_at: int, stack_size: int, limit: int) -> bytes | None:
        """Never repeated, since the twin leaves the CPU after each tick."""
        return self._reading.displace(ring, page_size, sp_at, stack_size)

    def _thread_at(self, process: int, address: int) -> Thread | None:
        return self._processes[process].list.threads.get(address) if process in self._processes else None

    def _plan_tick(self, now: int) -> int:
        """A random moment in its period, so that no rhythm of the target's is in step with ours."""
        period_ns, start_ns, *_ = self._settings
        slot = max(self._slot, (now - start_ns) // period_ns - 1)  # it may be taken until the next one ends
        first, stalled_ns = self._slot, 0
        if slot > first:
            before, self._own_cpu_ns = self._own_cpu_ns, time.process_time_ns()
            stalled_ns = max((slot - first) * period_ns - (self._own_cpu_ns - before), 0)
        # Past the budget there are fewer ticks, rather than ticks from another CPU, which are less true.
        earliest = self._shared.affinity.next_tick_ns
        self._slot = max(slot, (earliest - start_ns) // period_ns) if earliest > now else slot
        self._shared.counters["over_budget"] += self._slot - slot
        self._shared.lateness = Lateness((self._slot - first) * period_ns, stalled_ns)
        return start_ns + self._slot * period_ns + self._random.randrange(period_ns)

    def _note_waking(self, due_ns: int, end_slot: int) -> None:
        period_ns, start_ns, *_ = self._settings
        missed = max(min((time.monotonic_ns() - start_ns) // period_ns, end_slot) - 1 - self._slot, 0)
        self._slot += missed
        missed_ns, stalled_ns = (each + missed * period_ns for each in self._shared.lateness[:2])
        self._shared.lateness = Lateness(missed_ns, stalled_ns, due_ns)

    def _sample_process(self, process: Process) -> None:
        """The running threads come first, since only they can't wait."""
        threads, now = process.list, time.monotonic_ns()
        process.unwinder.give_up_ns = now + self._settings.longest_tick_ns
        # Memory is read by pid, and a fork that came to have this one would have the same addresses too.
        unwatched_ns, process.sampled_ns = max(now - process.sampled_ns, self._settings.period_ns), now
        if process.pid and unwatched_ns >= _PID_REUSE_NS and not process.delegate.is_alive():
            raise TargetGone
        threads.poll()
        self._shared.counters["unlisted"] += threads.failures > 1  # once is a list in mid-change
        while threads.gone:
            self._rows.extend((api.THREAD_GONE, threads.gone.pop(0), 0, 0))
        owners = dict.fromkeys(filter(None, map(threads.threads.get, threads.owners)))
        threads.due |= owners
        # An owner is read before the queue is, so it may have left or joined that unseen. It stays due.
        for thread in owners:
            self._sample(process, thread, is_owner=True)
        threads.poll_queues()
        threads.wake_changed(self._settings.period_ns, _ROTA_UNDER_A_HOOK if self._settings.captures else 1)
        idle = [thread for thread in threads.due if thread not in owners and self._sample(process, thread)]
        for thread in idle:
            del threads.due[thread]

    def _sample(self, process: Process, thread: Thread, is_owner: bool = False) -> bool:
        """`is_owner`: it held a GVL at the moment of the tick. Returns whether it is idle."""
        known_codes = len(self._shared.codes.records)
        reading = self._reading = Reading(self._shared, process, thread, is_owner)
        frames = reading.frames()
        process.list.is_stale |= reading.has_ended or not reading.is_copied
        if reading.has_new_identity or reading.has_ended:
            self._forget_sample(thread)
        if reading.has_new_identity:
            thread.key = next(self._shared.thread_keys)
        if reading.has_ended:
            return False
        node = UNREADABLE_NODE if frames is None else self._intern(frames)
        status = reading.status() if reading.is_copied else thread.status if thread.is_described else BLOCKED
        is_idle = frames is not None and status & STATE_MASK >= GVL_WAIT and not reading.copy.holds_gvl
        reasons = api.DESCRIBE if reading.has_new_description or not thread.is_described else 0
        if reading.is_copied and status & STATE_MASK == RUNNING:
            self._shared.counters.update(running_reads=1, remote_reads=not reading.is_exact)
            # It has taken the GVL since the tick, at which another thread was counted as running.
            if not is_owner and thread.node != UNSAMPLED:
                if thread.status & STATE_MASK >= GVL_WAIT and not reasons:
                    return False
                status = GVL_WAIT
        is_newly_idle = status != thread.status
        if (node, status) != (thread.node, thread.status):
            self._rows.extend((api.SAMPLE, thread.key, node, status))
        thread.node, thread.status = node, status
        if is_idle:
            is_newly_idle |= self._rest(process.at, thread, reading)
        if frames is not None:
            new_codes = len(self._shared.codes.records) - known_codes
            reasons |= api.ALL_FRAMES if self._settings.wants_frames else 0
            reasons |= self._tag_reason(process.at, thread, reading) if self._settings.reads_tags else 0
            if self._settings.watches and self._is_news(
                process.at, thread, reading, frames, is_newly_idle, new_codes
            ):
                reasons |= api.WATCHED
        if reasons:
            self._add_notice(process, thread, reading, reasons, frames or [])
        return is_idle and not reading.waits_outside_queue  # which will not show when that wait ends

    def _forget_sample(self, thread: Thread) -> None:
        if thread.is_described:
            self._rows.extend((api.THREAD_GONE, thread.key, 0, 0))
            self._is_urgent = True  # the process may be ending, and its code can't be named afterwards
        thread.is_described, thread.node, thread.idle = False, UNSAMPLED, NO_FINGERPRINT
        thread.stores, thread.watched = None, []

    def _intern(self, frames: list[RawFrame]) -> int:
        node = api.EMPTY_NODE
        for frame in frames:
            key = (node, frame.code, frame.pc)
            if not (node := self._nodes.get(key, 0)):
                node = self._nodes[key] = len(self._nodes) + 1
                self._new_nodes.extend(key)
        return node

    def _rest(self, at: Offsets, thread: Thread, reading: Reading) -> bool:
        """Returns whether the thread has moved since it was last idle."""
        before, thread.idle = thread.idle, reading.fingerprint()
        # Before 2.6 no list shows a wait for the GVL, and ZJIT moves on without writing to a frame.
        thread.can_change_unseen = (
            reading.field(at.thread_blocking_region) != 0
            or at.gvl_queue == ABSENT
            or at.frame_jit_return != ABSENT
        )
        return thread.idle != before

    def _tag_reason(self, at: Offsets, thread: Thread, reading: Reading) -> int:
        fields = (at.context_locals, at.context_storage)
        stores = array(
            "Q", [word_at(fiber.context, field) for fiber in reading.copy.fibers for field in fields]
        )
        before, thread.stores = thread.stores, stores.tobytes()
        has_changed = before != thread.stores or (thread.tags.data and reading.copy.tags != thread.tags.data)
        return api.READ_TAGS if has_changed else 0

    def _is_news(
        self,
        at: Offsets,
        thread: Thread,
        reading: Reading,
        frames: list[RawFrame],
        is_newly_idle: bool,
        new_codes: int,
    ) -> bool:
        """Whether whoever watches frames must see this thread."""
        codes, before = self._shared.codes, thread.watched
        thread.watched = [
            (frame.code, frame.ep, frame.receiver, frame.first_local)
            for frame in frames
            if frame.code >= FIRST_CODE and codes.records[frame.code].first_local >= 0
        ]
        waits_on_something = reading.field(at.thread_blocking_region) or reading.field(
            at.thread_awaited_mutex
        )
        has_new_wait = (
            is_newly_idle
            and thread.status == BLOCKED
            and (waits_on_something or not reading.has_kernel_thread)
        )
        # Code is known to be watched only once it is named. Much new code at once may be a first request.
        has_new_code = new_codes >= _MANY_NEW_CODES or (
            new_codes and codes.naming_due_ns <= time.monotonic_ns()
        )
        was_asked_for, thread.is_asked_for = thread.is_asked_for, False
        return bool(thread.watched != before or has_new_wait or has_new_code or was_asked_for)

    def _add_notice(
        self, process: Process, thread: Thread, reading: Reading, reasons: int, frames: list[RawFrame]
    ) -> None:
        records = self._shared.codes.records
        if not reasons & api.ALL_FRAMES:
            first_new = FIRST_CODE + len(records) - len(self._shared.codes.new)
            watched = {code for code, *_ in thread.watched}
            frames = [
                each
                for each in frames
                if reasons & api.WATCHED and (each.code in watched or each.code >= first_new)
            ]
        has_tags = reasons & api.READ_TAGS
        notice = Notice(
            thread.key,
            process.key,
            thread.address,
            thread.home,
            thread.tid,
            thread.status,
            reasons,
            reading.capture,
            stores=thread.stores if has_tags and thread.stores else b"",
            tags=reading.copy.tags if has_tags else None,
            frames=b"".join([RAW_FRAME.pack(*frame) for frame in frames]),
            gc=(reading.is_copied and reading.copy.gc) or bytes(WORD + GC_COUNTER_BYTES),
        )
        self._rows.extend((api.NOTICE, thread.key, len(self._notices), 0))
        self._notices.append(notice)
        thread.is_described = True
        self._is_urgent |= reasons != api.ALL_FRAMES
