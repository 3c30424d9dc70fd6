"""The Python side of the core: it names new code, describes threads, and reads their tags and operations."""

import logging
from array import array
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count, islice
from typing import TYPE_CHECKING, NamedTuple

from rbsample.operations.tracker import Tracker, WatchedThread
from rbsample.operations.vocabulary import Vocabulary
from rbsample.operations.waiting import wait_in_ruby
from rbsample.profile.frames import NO_FRAMES, UNREADABLE, WAITING_FOR_CPU, Frame
from rbsample.profile.model import Labels, Thread
from rbsample.profile.operations import WAITS_ON_TAG, OperationLog
from rbsample.profile.samples import BLOCKED, ON_CPU, RUNNING, STATE_MASK
from rbsample.profile.stacks import EMPTY_STACK, Stacks
from rbsample.ruby.gc import GC_LEAVES, may_have_reused
from rbsample.ruby.locals import ControlFrame, Locals
from rbsample.ruby.stack.call_sites import call_kind
from rbsample.ruby.stack.code_cache import NewCode, NewOwner
from rbsample.ruby.stack.names import RAW_FRAME, VOID_CODE, Backtraces, name_code
from rbsample.ruby.stack.offsets import offsets_of
from rbsample.ruby.threads.tags import UNREADABLE_VALUE, advice
from rbsample.ruby.vm import Vm
from rbsample.sampling import interface as api
from rbsample.sampling.interface import Notice, Settings, open_core
from rbsample.target.fingerprint import NO_FINGERPRINT, Fingerprint
from rbsample.target.live_memory import LiveMemory
from rbsample.target.memory import SPAN, WORD, BadMemory, TargetGone
from rbsample.target.process import LiveProcess

if TYPE_CHECKING:
    from rbsample.native.mixed_sample import MixedSample
    from rbsample.native.sampler import NativeSampler

_MAX_CODES = 20_000  # past this, the caches are emptied
_FEW_CODES = 3000  # so many are kept from period to period, however old
_MAX_NODES = 300_000
_REFRESHED_THREADS = 32  # at a time
_MAX_NOTES = 20
_LONGEST_LATENESS_NS = 1_000_000_000
_STATUS = STATE_MASK | ON_CPU
_MAX_RACTOR = 0x7FFFFFFF

_log = logging.getLogger("rbsample")


class Sample(NamedTuple):
    """How a thread looks, until a later tick says otherwise."""

    node: int
    flags: int  # the core's status
    tags: Labels = ()
    activity: Labels = ()  # its query, and what it waits on
    frames: bytes = b""  # packed RawFrames, if the settings want them
    mixed: "MixedSample | None" = None

    @property
    def status(self) -> int:
        return self.flags & _STATUS

    @property
    def labels(self) -> Labels:
        """A tag of the app's wins over one of ours."""
        if not (self.tags and self.activity):
            return self.tags or self.activity
        return self.tags + tuple(label for label in self.activity if label[0] not in dict(self.tags))


class Changes(NamedTuple):
    """What one tick found.

    While one thread keeps the GVL, tick after tick differs only in that thread's stack. Such ticks are
    `steps`, which cost a fraction of the others to collect.
    """

    slot: int
    descriptions: dict[int, Thread]
    samples: dict[int, Sample | None]  # by thread; None for one that has gone
    steps: Sequence[tuple[int, int]] = ()  # the node and flags of its only sample in the slots that follow


def leaves_of(flags: int) -> tuple[Frame, ...]:
    """The frames that go on top of Ruby's own."""
    in_gc = (GC_LEAVES[flags >> api.GC_MODE_SHIFT],) if flags & api.IN_GC else ()
    return (*in_gc, WAITING_FOR_CPU) if flags & api.CPU_WAIT else in_gc


class _WatchedCode(NamedTuple):
    frame: Frame
    iseq: int
    is_middleware: bool


@dataclass(slots=True)
class KnownThread:
    address: int
    description: Thread
    tags: Fingerprint = NO_FINGERPRINT


@dataclass(eq=False)
class _Process:
    """The core's delegate for one process."""

    reader: "Reader"
    key: int
    vm: Vm
    tracker: Tracker | None
    first_slot: int | None = None
    must_wake: bool = False  # a thread may be idle within code of which we have only now learned more
    threads: set[int] = field(default_factory=set)

    def read(self, spans: bytes) -> bytes | None:
        pieces = []
        try:
            for address, size in SPAN.iter_unpack(spans):
                pieces.append(self.vm.memory.read(address, size) if size else b"")
        except BadMemory:
            pass
        except TargetGone:
            return None
        return b"".join(pieces)

    def host_tid(self, tid: int) -> int:
        return self.vm.os_threads.host_id(tid)

    def fiber_offsets(self, fiber: int, context: int) -> int:
        with suppress(BadMemory, TargetGone):
            context_offset, resumer_offset = self.vm.fibers.offsets(fiber, context)
            if 0 <= context_offset < resumer_offset < 1 << 16:
                return context_offset << 32 | resumer_offset
        return 0

    def call_kind(self, identifier: int) -> int:
        with suppress(TargetGone):
            return call_kind(self.vm.ids.name_if_any(identifier))
        return 0

    def is_alive(self) -> bool:
        return not isinstance(self.vm.target, LiveProcess) or self.vm.target.is_alive()

    def capture(self, vm_stack: int, tid: int, cpu: int) -> int:
        native = self.reader.native
        return native.capture(self.reader.core, self.key, vm_stack, tid, cpu) if native else 0


class Reader:
    """Call `take` as soon as the core has taken ticks: what it found may soon leave the target."""

    def __init__(
        self,
        settings: Settings,
        tags: Sequence[str] = (),
        operations: OperationLog | None = None,
        native: "NativeSampler | None" = None,
        show_secrets: bool = False,
    ) -> None:
        self.core = open_core(
            settings._replace(
                reads_tags=bool(tags),
                watches=operations is not None,
                wants_frames=settings.wants_frames or native is not None,
                captures=native is not None,
            )
        )
        self.native = native
        self.backtraces = Backtraces()
        self.threads: dict[int, KnownThread] = {}  # by key
        self.samples: dict[int, Sample] = {}
        self.notes: dict[str, None] = {}  # what the user should know, each once
        self.ended: list[int] = []  # the keys of processes that the core has lost, for the caller to remove
        self._settings = settings
        self._tag_keys = tags
        self._operations = operations
        self._vocabulary, self._show_secrets = Vocabulary(), show_secrets
        self._processes: dict[int, _Process] = {}
        self._families: dict[int, tuple[object, int]] = {}
        self._family_numbers = count(1)
        self._prefixes = {0: ""}  # by owner
        self._watched: dict[int, _WatchedCode] = {}
        self._waits: dict[int, Labels] = {}  # by node
        self._descriptions: dict[int, Thread] = {}
        self._changed: dict[int, Sample | None] = {}
        self._next_slot = self._refreshed = 0
        self._codes_per_period = 0  # in the first one since the caches were emptied

    def add_process(self, key: int, vm: Vm) -> None:
        log = self._operations
        tracker = None if log is None else Tracker(vm, log, self._vocabulary, self._show_secrets)
        process = self._processes[key] = _Process(self, key, vm, tracker)
        # A fork has its parent's findings, the very same object.
        _, family = self._families.setdefault(id(vm.findings), (vm.findings, next(self._family_numbers)))
        pid, at = vm.target.pid if isinstance(vm.target, LiveProcess) else 0, offsets_of(vm)
        self.core.add_process(key, pid, family, at, process, not isinstance(vm.memory, LiveMemory))
        if self.native:
            self.native.add_process(key, vm.target, at)

    def remove_process(self, key: int) -> None:
        process = self._processes[key]
        self._end_operations(process)
        for thread in list(process.threads):
            self._forget(thread, self._next_slot)
        del self._processes[key]
        self.core.remove_process(key)
        if not any(other.vm.findings is process.vm.findings for other in self._processes.values()):
            del self._families[id(process.vm.findings)]
        if self.native:
            self.native.remove_process(key)

    def take(self, steps_end: int = 0) -> Iterator[Changes]:
        """Ticks in slots before `steps_end` may come as steps."""
        packed_rows, nodes, owners, codes, notices, failures = self.core.take()
        self.backtraces.add_nodes(nodes)
        if owners or notices:
            for process in self._processes.values():
                process.vm.names.invalidate()
        for owner in owners:
            self._name_owner(owner)
        for code in codes:
            self._name(code)
        for reason, times in failures.items():
            _log.debug("%d read%s had to be repeated: %s", times, "s"[: times > 1], reason)
        samples = self.samples
        pending: list[Notice] = []
        gone: list[int] = []
        rows = deque(api.ROW.iter_unpack(packed_rows))
        while rows:
            kind, key, node, flags = rows.popleft()
            if kind == api.SAMPLE:
                before = samples.get(key)
                tags, activity = (before.tags, before.activity) if before else ((), ())
                if activity:
                    activity = tuple(label for label in activity if label[0] != WAITS_ON_TAG)
                if flags == BLOCKED and self._operations is not None:
                    activity += self._wait_at(node)
                self._changed[key] = samples[key] = Sample(node, flags, tags, activity)
            elif kind == api.TICK:
                while pending:
                    self._heed(pending.pop(0), key)
                while gone:
                    self._forget(gone.pop(), key)
                steps = self._take_steps(rows, key + 1, steps_end) if len(self._changed) == 1 else ()
                changes = Changes(key, self._descriptions, self._changed, steps)
                self._descriptions, self._changed, self._next_slot = {}, {}, key + 1 + len(steps)
                yield changes
            elif kind == api.NOTICE:
                pending.append(Notice._make(notices[node]))
            elif kind == api.THREAD_GONE:
                gone.append(key)
            else:
                self.ended.append(key)
                self._end_operations(self._processes[key])
                gone += [*self._processes[key].threads, *(it.thread for it in pending if it.process == key)]
        for process in self._processes.values() if codes else ():
            for key in process.threads if process.must_wake else ():
                self.core.wake(process.key, self.threads[key].address, False)
            process.must_wake = False
        if self.native:
            self.native.release_captures()

    def stack_of(self, sample: Sample) -> int:
        return self.stack_at(sample.node, sample.flags)

    def stack_at(self, node: int, flags: int) -> int:
        stacks = self.backtraces.stacks
        if node == api.UNREADABLE_NODE:
            stack = stacks.intern([UNREADABLE])
        else:
            stack = self.backtraces.stack(node) or stacks.intern([NO_FRAMES], EMPTY_STACK)
        return stacks.intern(leaves_of(flags), stack) if flags >= api.CPU_WAIT else stack

    def refresh(self) -> None:
        """For what changes with no sign in a stack: a name, or a tag that another thread sets. Also trims."""
        start = self._refreshed = self._refreshed % max(len(self.threads), 1)
        self._refreshed += _REFRESHED_THREADS
        for key, thread in list(islice(self.threads.items(), start, start + _REFRESHED_THREADS)):
            process = self._processes[thread.description.process]
            self._describe(process, key, thread.address, thread.description)
            if self._tag_keys:
                self.core.wake(process.key, thread.address, False)
        self.retry_captures()
        if len(self.backtraces) > _MAX_NODES or len(self.backtraces.codes) > _MAX_CODES:
            self.empty_caches()

    def end_period(self) -> None:
        """A recorder that is left running must neither keep code that has long gone nor relearn the rest."""
        codes = len(self.backtraces.codes)
        self._codes_per_period = self._codes_per_period or codes
        if codes > max(_FEW_CODES, self._codes_per_period * 3 // 2):
            self.empty_caches()

    def empty_caches(self) -> None:
        stacks, self.backtraces = self.backtraces.stacks, Backtraces()
        self.backtraces.intern_into(Stacks() if self.native else stacks)
        self._prefixes = {0: ""}
        self._watched.clear()
        self._waits.clear()
        self._codes_per_period = 0
        self.core.forget()

    def retry_captures(self) -> bool:
        """Has the next tick read the threads that still lack a C stack. False if there are none."""
        tids = self.native.missed_tids() if self.native else ()
        missed = (
            [thread for thread in self.threads.values() if thread.description.tid in tids] if tids else []
        )
        for thread in missed:
            self.core.wake(thread.description.process, thread.address, False)
        return bool(missed)

    def close(self) -> None:
        self.core.close()

    def _take_steps(self, rows: deque[tuple[int, ...]], start: int, end: int) -> list[tuple[int, int]]:
        ((thread, sample),) = self._changed.items()
        if not sample or sample.flags & STATE_MASK != RUNNING:
            return []
        steps, step, status = [], (sample.node, sample.flags), sample.status
        for slot in range(start, min(end, start + len(rows))):
            tick = (api.TICK, slot, 0, 0)
            if len(rows) > 1 and rows[1] == tick:
                kind, key, node, flags = rows[0]
                if kind == api.SAMPLE and key == thread and flags & _STATUS == status:
                    step = node, flags
                    rows.popleft()
            if not rows or rows[0] != tick:
                break
            rows.popleft()
            steps.append(step)
        if steps:
            self.samples[thread] = Sample(*step, sample.tags, sample.activity)
        return steps

    def _name_owner(self, new: NewOwner) -> None:
        owner, key, address = new
        try:
            if (process := self._processes.get(key)) is None:
                raise TargetGone
            prefix, name = process.vm.classes.fingerprinted_prefix(address)
        except (BadMemory, TargetGone) as error:
            _log.debug("A class could not be named: %s", str(error) or "its process has gone")
            self.core.name_owner(owner)
            return
        if self.core.name_owner(owner, name, bool(prefix)):
            self._prefixes[owner] = prefix
        else:
            _log.debug("A class may have been collected before it could be named.")
            process.must_wake = True

    def _name(self, new: NewCode) -> None:
        code_id, key, owner = new[:3]
        try:
            if (process := self._processes.get(key)) is None:
                raise TargetGone
            code = self.backtraces.codes[code_id] = name_code(process.vm, new, self._prefixes.get(owner))
        except (BadMemory, TargetGone) as error:
            _log.debug("Code could not be named: %s", str(error) or "its process has gone")
            self.backtraces.codes[code_id] = VOID_CODE
            self.core.discard(code_id)
            for other in self._processes.values():  # a fork may be idle in the same code
                other.must_wake |= isinstance(error, TargetGone) and other.key != key
            return
        try:
            if process.tracker and code.first and process.tracker.watches(code.first, code.address):
                self._watch(process, process.tracker, code_id, code.first, code.address)
        except (BadMemory, TargetGone):
            _log.debug("Code has gone before its variables were read.")

    def _watch(self, process: _Process, tracker: Tracker, code: int, frame: Frame, iseq: int) -> None:
        vm = process.vm
        count = len(Locals(vm.objects, vm.ids).scope(iseq).names)
        self._watched[code] = _WatchedCode(frame, iseq, tracker.is_middleware(frame, iseq))
        self.core.watch(code, count and (count + vm.layout.constants["VM_ENV_WORDS_BELOW_EP"]) * WORD)
        process.must_wake = True

    def _wait_at(self, node: int) -> Labels:
        """Waits that take no more than the stack to tell. The core gives notice only of the others."""
        if node not in self._waits:
            frames = self.backtraces.stacks.frames_of(self.backtraces.stack(node)) if node > 0 else []
            what = wait_in_ruby(frames[-1], frames) if frames else ""
            self._waits[node] = ((WAITS_ON_TAG, what),) if what else ()
        return self._waits[node]

    def _heed(self, notice: Notice, slot: int) -> None:
        process, key = self._processes[notice.process], notice.thread
        if process.first_slot is None:
            process.first_slot = slot
        if notice.reasons & api.DESCRIBE:
            ractor = 1
            if process.vm.layout.has("vm.ractors"):
                with suppress(BadMemory, TargetGone):
                    ractor = process.vm.word("ractor.id", notice.home) & _MAX_RACTOR
            name = self.threads[key].description.name if key in self.threads else ""
            self._describe(process, key, notice.address, Thread(process.key, notice.tid, name, ractor))
        sample = self.samples[key]
        tags, activity = sample.tags, sample.activity
        try:
            if notice.reasons & api.READ_TAGS:
                tags = self._read_tags(process, notice)
            if notice.reasons & api.WATCHED and process.tracker:
                activity = self._track(process, process.tracker, notice, sample, slot)
        except TargetGone:
            _log.debug("A process has gone before its tags and operations were read.")
        if tags is not sample.tags or activity is not sample.activity:
            sample = Sample(sample.node, sample.flags, tags, activity, sample.frames, sample.mixed)
        if notice.reasons & api.ALL_FRAMES:
            if self._settings.wants_frames:
                sample = sample._replace(frames=notice.frames)
            if self.native:
                codes, leaves = self.backtraces.codes, leaves_of(sample.flags)
                captured = notice.displaced or notice.capture
                mixed = self.native.sample(process.key, captured, codes, notice.frames, leaves)
                sample = sample._replace(mixed=mixed)
        self._changed[key] = self.samples[key] = sample

    def _describe(self, process: _Process, key: int, address: int, description: Thread) -> None:
        with suppress(BadMemory, TargetGone):
            description = description._replace(name=process.vm.thread_name(address))
        if key not in self.threads:
            self.threads[key] = KnownThread(address, description)
            process.threads.add(key)
        elif description == self.threads[key].description:
            return
        self._descriptions[key] = self.threads[key].description = description

    def _end_operations(self, process: _Process) -> None:
        if process.tracker and isinstance(target := process.vm.target, LiveProcess):
            process.tracker.end_process(self._next_slot * self._settings.period_ns, target.exit_code())

    def _forget(self, key: int, slot: int) -> None:
        self.samples.pop(key, None)
        self._changed[key] = None
        if thread := self.threads.pop(key, None):
            process = self._processes[thread.description.process]
            process.threads.discard(key)
            self._descriptions.pop(key, None)
            if process.tracker:
                with suppress(TargetGone):
                    process.tracker.forget(key, slot * self._settings.period_ns)

    def _read_tags(self, process: _Process, notice: Notice) -> Labels:
        """The tables that lead to the tags are read as they were at the tick, and not as they are by now."""
        vm, thread, words = process.vm, self.threads[notice.thread], array("Q", notice.stores)
        if notice.tags is not None:
            vm.names.traced.earlier = thread.tags._replace(data=notice.tags).pieces()
        try:
            labels, thread.tags = vm.tags(self._tag_keys).read(
                list(zip(words[::2], words[1::2], strict=True))
            )
        finally:
            vm.names.traced.earlier = {}
        if len(self.notes) < _MAX_NOTES:
            self.notes |= dict.fromkeys(advice(labels))
        is_lost = any(value == UNREADABLE_VALUE for _, value in labels)
        if not is_lost and thread.tags.data != notice.tags:
            with suppress(BadMemory):
                is_lost = may_have_reused(notice.gc, vm.gc_state(), vm.gc_bits)
        if is_lost:
            labels, thread.tags = tuple((key, UNREADABLE_VALUE) for key in self._tag_keys), NO_FINGERPRINT
        self.core.set_tags(
            process.key, notice.address, thread.tags.spans, None if is_lost else thread.tags.data
        )
        return labels

    def _track(
        self, process: _Process, tracker: Tracker, notice: Notice, sample: Sample, slot: int
    ) -> Labels:
        frames, subject = [], None
        for code, _, ep, receiver, _, cfp, ec, first_local in RAW_FRAME.iter_unpack(notice.frames):
            if watched := self._watched.get(code):
                frame, iseq, is_middleware = watched
                if is_middleware:
                    if first_local == subject:
                        continue
                    subject = first_local or subject
                frames.append(ControlFrame(frame, iseq, ep, receiver, cfp, ec, first_local or None))
        is_blocked = sample.flags == BLOCKED
        innermost = self.backtraces.innermost(sample.node) if is_blocked else None
        thread = WatchedThread(notice.thread, notice.address, notice.tid, is_blocked, innermost)
        # A late tick's samples begin where the last tick ended, and so must what it finds.
        at_ns, since_ns = slot * self._settings.period_ns, self._next_slot * self._settings.period_ns
        if at_ns - since_ns < _LONGEST_LATENESS_NS:
            at_ns = since_ns
        labels, wants_notice = tracker.update(thread, frames, at_ns, slot == process.first_slot)
        if wants_notice:
            self.core.wake(process.key, notice.address, True)
        return labels
