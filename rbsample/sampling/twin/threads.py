"""Which threads there are, which hold or await a GVL, and which idle ones have run since they were read.

The lists are those of ractor_core.h and thread_pthread.h, or before 3.0 of vm_core.h. Twin of threads.c.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate

from rbsample.profile.samples import BLOCKED
from rbsample.ruby.stack.offsets import ABSENT, Offsets, word_at
from rbsample.ruby.threads.lists import list_nodes
from rbsample.sampling.interface import UNSAMPLED
from rbsample.sampling.twin.cpu_wait import ThreadTimes
from rbsample.target.fingerprint import NO_FINGERPRINT, Fingerprint
from rbsample.target.memory import WORD, BadMemory, Memory, TargetGone, pack_spans
from rbsample.target.proc.tasks import Tasks

_LINKS = 2 * WORD
_FEW_THREADS = 16
_FEW_DUE = 4
_COMPARED_THREADS = 256  # in one read
_MAX_UNCOMPARED_NS = 1_000_000_000


@dataclass(eq=False, slots=True)
class Thread:
    """What is kept of a thread from one tick to the next."""

    key: int
    address: int
    home: int
    times: ThreadTimes
    node: int = UNSAMPLED
    status: int = BLOCKED
    tid: int = 0
    identity: int = 0
    pthread: int = 0
    name: int = 0
    is_described: bool = False
    is_asked_for: bool = False
    can_change_unseen: bool = False
    idle: Fingerprint = NO_FINGERPRINT  # while this holds, it is where it was
    tags: Fingerprint = NO_FINGERPRINT
    stores: bytes | None = None
    watched: list[tuple[int, ...]] = field(default_factory=list)


class ThreadList:
    """Each tick reads the heads of the VM's lists in one call, and walks only those that have changed."""

    def __init__(self, memory: Memory, at: Offsets, tasks: Tasks, pid: int, keys: Iterator[int]) -> None:
        self.threads: dict[int, Thread] = {}  # by address
        self.due: dict[Thread, None] = {}  # to be read at this tick, in order
        self.owners: list[int] = []
        self.queued: dict[Thread, None] = {}
        self.homes = [] if at.ractors else [at.vm]
        self.has_unlisted_waiters = False  # before 2.6 the GVL counts its waiters without listing them
        self.is_stale = True  # the threads need listing, whatever the heads say
        self.failures = 0  # polls in a row at which a list could not be walked
        self.gone: list[int] = []  # keys, for the caller to take
        self._memory = memory
        self._at = at
        self._tasks, self._pid = tasks, pid
        self._keys = keys
        self._heads = b""
        self._walked: dict[int, tuple[int, int]] = {}  # what each head held when its list was last walked
        self._cpu_ns = 0
        self._uncompared_ns = 0
        self._rota: list[Thread] = []
        self._rota_left = 0

    def poll(self) -> None:
        """Finds the threads and the owners. Raises TargetGone if the VM has gone."""
        at = self._at
        if not self._read_heads():
            if len(self.homes) <= 1:
                raise TargetGone
            self.homes, self.is_stale = [], True  # a ractor has been freed
            if not self._read_heads():
                raise TargetGone
        has_new_ractors = at.ractors and self._links(WORD) != self._walked.get(at.ractors)
        if self.is_stale or has_new_ractors or self._have_heads_changed(at.home_threads):
            # A list that is caught in mid-change stays as it was known, and is walked again at the next tick.
            self.is_stale, self.failures = True, self.failures + 1
            with suppress(BadMemory):
                self._list_threads()
                self.is_stale, self.failures = False, 0
            self._read_heads()  # the walk has taken time, in which the GVL may have passed on
        homes = range(len(self.homes))
        taken = (home for home in homes if at.gvl_acquired == ABSENT or self._word(home, at.gvl_acquired))
        self.owners = [self._word(home, at.gvl_owner) for home in taken]
        self.has_unlisted_waiters = at.gvl_waiting != ABSENT and self._word(0, at.gvl_waiting) != 0

    def poll_queues(self) -> None:
        """Wakes the threads that have joined or left the queue for a GVL."""
        at = self._at
        if at.gvl_queue == ABSENT or not self._have_heads_changed(at.gvl_queue):
            return
        with suppress(BadMemory):
            nodes = [node for home in self.homes for node in self._walk(home + at.gvl_queue)]
            listed = (self.threads.get(node - at.thread_gvl_link) for node in nodes)
            before, self.queued = self.queued, dict.fromkeys(filter(None, listed))
            for one, other in ((self.queued, before), (before, self.queued)):
                self.due |= {thread: None for thread in one if thread not in other}

    def wake_changed(self, period_ns: int, rota_per_tick: int) -> None:
        if len(self.due) == len(self.threads):
            return
        if may_have_run := self._have_others_run():
            self._rota_left = len(self.threads)
        # In a virtual machine, the kernel may take all of a short run for steal time, and charge nothing.
        self._uncompared_ns += period_ns
        is_cheap = len(self.threads) <= _FEW_THREADS and not self.due
        if may_have_run or is_cheap or self._uncompared_ns >= _MAX_UNCOMPARED_NS:
            self._uncompared_ns = 0
            idle = [thread for thread in self.threads.values() if thread not in self.due]
            for start in range(0, len(idle), _COMPARED_THREADS):
                self.due |= dict.fromkeys(self._changed(idle[start : start + _COMPARED_THREADS]))
        self._continue_rota(rota_per_tick)

    def new_times(self, tid: int) -> ThreadTimes:
        return ThreadTimes(self._tasks, self._pid, tid)

    def _read_heads(self) -> bool:
        at = self._at
        spans = [(at.vm_variable, WORD), (at.ractors or at.vm, _LINKS)]
        spans += [(home + at.home_start, at.home_size) for home in self.homes]
        self._heads = b""
        with suppress(BadMemory):
            self._heads = self._memory.read_packed(pack_spans(spans), sum(size for _, size in spans))
        return word_at(self._heads, 0) == at.vm

    def _place(self, home: int, offset: int) -> int:
        return WORD + _LINKS + home * self._at.home_size + offset - self._at.home_start

    def _word(self, home: int, offset: int) -> int:
        return word_at(self._heads, self._place(home, offset))

    def _links(self, place: int) -> tuple[int, int]:
        return word_at(self._heads, place), word_at(self._heads, place + WORD)

    def _have_heads_changed(self, offset: int) -> bool:
        return any(
            self._links(self._place(index, offset)) != self._walked.get(home + offset)
            for index, home in enumerate(self.homes)
        )

    def _walk(self, head: int) -> list[int]:
        """A list may change after its head was read, be walked, and change back. So the walk counts."""
        self._walked.pop(head, None)
        nodes = list_nodes(self._memory, head)
        self._walked[head] = (nodes[0], nodes[-1]) if nodes else (head, head)
        return nodes

    def _list_threads(self) -> None:
        at = self._at
        self._walked = {}  # the last walk of a queue passed over any thread that was not listed yet
        if at.ractors:
            self.homes = [node - at.ractor_link for node in self._walk(at.ractors)]
        found = {
            node - at.thread_link: home for home in self.homes for node in self._walk(home + at.home_threads)
        }
        before, self.threads = self.threads, {}
        for address, home in found.items():
            if address in before and before[address].home == home:
                self.threads[address] = before.pop(address)
            else:
                thread = self.threads[address] = Thread(next(self._keys), address, home, self.new_times(0))
                self.due[thread] = None
        for thread in before.values():
            self.gone.append(thread.key)
            self.due.pop(thread, None)
            self.queued.pop(thread, None)
        self._rota = [thread for thread in self._rota if self.threads.get(thread.address) is thread]

    def _have_others_run(self) -> bool:
        """Whether, since the last tick, any thread but those that are due may have been on a CPU."""
        before, self._cpu_ns = self._cpu_ns, self._tasks.process_cpu_ns(self._pid)
        if not self._cpu_ns or len(self.due) > _FEW_DUE:
            return True
        explained = 0
        for thread in self.due:
            if not thread.times.read():
                return True
            explained += thread.times.run_ns - thread.times.explained_ns
            thread.times.explained_ns = thread.times.run_ns
        return self._cpu_ns - before != explained

    def _changed(self, threads: list[Thread]) -> list[Thread]:
        spans = b"".join([thread.idle.spans + thread.tags.spans for thread in threads])
        expected = [thread.idle.data + thread.tags.data for thread in threads]
        *starts, size = accumulate(map(len, expected), initial=0)
        try:
            data = self._memory.read_packed(spans, size)
        except BadMemory:
            half = len(threads) // 2
            return self._changed(threads[:half]) + self._changed(threads[half:]) if half else threads
        is_same = map(data.startswith, expected, starts)
        return [thread for thread, holds in zip(threads, is_same, strict=True) if not holds]

    def _continue_rota(self, most: int) -> None:
        """C code can start to compute beneath frames that stay put, so we ask the kernel about a few."""
        asked = 0
        while self._rota_left and self.threads and self._pid and asked < most:
            self._rota_left -= 1
            self._rota = self._rota or list(reversed(self.threads.values()))
            thread = self._rota.pop()
            if thread.can_change_unseen and thread not in self.due:
                before, asked = thread.times.run_ns, asked + 1
                if not thread.times.read() or thread.times.run_ns != before:
                    self.due[thread] = None
