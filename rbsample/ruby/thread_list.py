"""Which threads there are, in every ractor, and which of them wait for the GVL."""

from contextlib import suppress
from struct import Struct
from typing import NamedTuple

from rbsample.ruby.lists import list_nodes
from rbsample.ruby.tags import Tags
from rbsample.ruby.thread import Gvl, RubyThread
from rbsample.ruby.vm import Vm
from rbsample.target.evidence import Evidence
from rbsample.target.memory import WORD, BadMemory, Span, pack_spans

_LINKS = Struct("<QQ")  # to the next node and the previous
_LIST_HEAD = _LINKS.size


class VmGone(Exception):
    """The process has shut its VM down, or has become another program."""


class _Group(NamedTuple):
    """The threads under one GVL, and where the parts of a pulse that concern them begin."""

    struct: int
    gvl: Gvl
    at: int


class ThreadList:
    """`poll` reads the heads of the VM's lists in one call, and walks only those that have changed."""

    def __init__(self, vm: Vm, tags: Tags | None = None) -> None:
        self.threads: dict[int, RubyThread] = {}
        self.owners: set[int] = set()
        self.queued: set[int] = set()
        self.unlisted_waiters = 0  # before 2.6 the GVL counts its waiters without listing them
        self.last_ran = 0  # a context; before 3.0 a thread
        self.is_stale = True  # the threads need listing, whatever the heads say
        self.failures = 0  # polls in a row at which a list could not be walked
        self._vm = vm
        self._tags = tags
        layout = vm.layout
        home = self._home = "ractor" if layout.has("vm.ractors") else "vm"
        self.has_queue = layout.has(f"{home}.gvl_queue")
        self._offsets = {
            name: layout.offset(f"{home}.{name}")
            for name in ("threads", "gvl_owner", "gvl_queue", "gvl_acquired", "gvl_waiting", "last_ran")
            if layout.has(f"{home}.{name}")
        }
        self._start = min(self._offsets.values())
        self._length = max(self._offsets.values()) + _LIST_HEAD - self._start
        self._expected = vm.address.to_bytes(WORD, "little")
        self._groups: list[_Group] = []
        self._ractor_heads = self._thread_heads = self._queue_heads = self._pulse = b""
        self._plan([] if home == "ractor" else [vm.address])

    def poll(self) -> bool:
        """Whether anything may have changed."""
        pulse = self._read_pulse()
        if pulse == self._pulse and not self.is_stale:
            return False
        self._pulse, self.failures = b"", self.failures + 1
        # A list that is caught in mid-change stays as it was known, and is walked again at the next poll.
        with suppress(BadMemory):
            ractor_heads = pulse[WORD : WORD + _LIST_HEAD] if self._home == "ractor" else b""
            if ractor_heads and (self.is_stale or ractor_heads != self._ractor_heads):
                self._list_ractors()
                pulse = self._read_pulse()
                ractor_heads = pulse[WORD : WORD + _LIST_HEAD]
            self._note_owners(pulse)
            thread_heads = self._parts(pulse, "threads", _LIST_HEAD)
            if self.is_stale or thread_heads != self._thread_heads:
                self._list_threads()
            queue_heads = self._parts(pulse, "gvl_queue", _LIST_HEAD) if self.has_queue else b""
            if queue_heads != self._queue_heads:
                self._list_queues()
            self.failures = 0
            # A list may change after the pulse, be walked, and change back.
            walked = self._ractor_heads, self._thread_heads, self._queue_heads
            self._pulse = pulse if walked == (ractor_heads, thread_heads, queue_heads) else b""
        return True

    @property
    def evidence(self) -> Evidence | None:
        """While this holds, `poll` would find nothing new."""
        return Evidence(self._spans, self._pulse) if self._pulse and not self.is_stale else None

    @property
    def ractor_count(self) -> int:
        return len(self._groups)

    def is_within_gvl(self, address: int) -> bool:
        """Only before 2.6, when the lock is in the VM and ends where the main thread is kept."""
        return 0 < address - self._vm.address < self._vm.layout.offset("vm.main_thread")

    def _read_pulse(self) -> bytes:
        try:
            pulse = self._vm.memory.read_packed(self._spans, self._size)
        except BadMemory:
            if len(self._groups) <= 1:
                raise VmGone from None
            self._plan([])  # a ractor has been freed
            self.is_stale = True
            return self._read_pulse()
        if not pulse.startswith(self._expected):
            raise VmGone
        return pulse

    def _plan(self, structs: list[int]) -> None:
        vm = self._vm
        spans: list[Span] = [(vm.findings.vm_variable, WORD)]
        if self._home == "ractor":
            spans.append((vm.address + vm.layout.offset("vm.ractors"), _LIST_HEAD))
        at = sum(size for _, size in spans) - self._start
        self._groups = [
            _Group(struct, self._gvl_of(struct), at + index * self._length)
            for index, struct in enumerate(structs)
        ]
        spans += [(struct + self._start, self._length) for struct in structs]
        self._spans, self._size = pack_spans(spans), sum(size for _, size in spans)

    def _gvl_of(self, struct: int) -> Gvl:
        number = self._vm.word("ractor.id", struct) & 0x7FFFFFFF if self._home == "ractor" else 1
        owner = self._offsets["gvl_owner"]
        return Gvl(number, struct + owner, struct + self._offsets.get("gvl_acquired", owner))

    def _parts(self, pulse: bytes, name: str, size: int) -> bytes:
        offset = self._offsets[name]
        return b"".join([pulse[group.at + offset : group.at + offset + size] for group in self._groups])

    def _words(self, pulse: bytes, name: str) -> list[int]:
        return memoryview(self._parts(pulse, name, WORD)).cast("Q").tolist()

    def _list_ractors(self) -> None:
        layout = self._vm.layout
        (nodes,), heads = self._walk([self._vm.address + layout.offset("vm.ractors")])
        self._plan([node - layout.offset("ractor.link") for node in nodes])
        self._ractor_heads = heads

    def _note_owners(self, pulse: bytes) -> None:
        self.owners = set(self._words(pulse, "gvl_owner"))
        self.last_ran = next(iter(self._words(pulse, "last_ran")), 0)
        if not self.has_queue:
            self.unlisted_waiters = self._words(pulse, "gvl_waiting")[0]
            if not self._words(pulse, "gvl_acquired")[0]:
                self.owners = set()

    def _list_threads(self) -> None:
        vm = self._vm
        lists, heads = self._walk([group.struct + self._offsets["threads"] for group in self._groups])
        listed = {}
        for group, nodes in zip(self._groups, lists, strict=True):
            for node in nodes:
                address = node - vm.layout.offset("thread.link")
                known = self.threads.get(address)
                is_same = known and known.gvl == group.gvl
                listed[address] = (
                    known if known and is_same else RubyThread(vm, address, group.gvl, self._tags)
                )
        self.threads, self._thread_heads, self.is_stale = listed, heads, False

    def _list_queues(self) -> None:
        lists, heads = self._walk([group.struct + self._offsets["gvl_queue"] for group in self._groups])
        link = self._vm.layout.offset("thread.gvl_link")
        self.queued, self._queue_heads = {node - link for nodes in lists for node in nodes}, heads

    def _walk(self, heads: list[int]) -> tuple[list[list[int]], bytes]:
        """The nodes of each list, and what the heads held when the lists were so."""
        lists = [list_nodes(self._vm.memory, head) for head in heads]
        rings = [nodes or [head] for head, nodes in zip(heads, lists, strict=True)]
        return lists, b"".join([_LINKS.pack(ring[0], ring[-1]) for ring in rings])
