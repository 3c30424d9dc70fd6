"""Requests, jobs and tests: each instance, and when a thread worked on it.

A sampler records instances and spans beside its runs, not in their labels, so a name can be corrected after
the samples have been written. Readers join the two, and give each sample the tag `operation`.
"""

from dataclasses import dataclass
from typing import NamedTuple

# Tags. A sampler sets SAMPLED_TAGS itself; readers derive the first.
OPERATION_TAG = "operation"
QUERY_TAG = "query"
WAITS_ON_TAG = "waits_on"
CALL_TAG = "call"
TRANSACTION_TAG = "transaction"
SAMPLED_TAGS = (QUERY_TAG, CALL_TAG, TRANSACTION_TAG, WAITS_ON_TAG)
UNKNOWN_WAIT = "(unknown without CAP_DAC_READ_SEARCH)"
# Those values of `waits_on` that have a holder.
MUTEX, POOL, THREAD = "Mutex", "connection pool", "thread"
ASYNC_TASK = "task"
OWN_FIBERS = "its fibers"  # what a thread waits on while one of its scheduler's runs
REQUIRE, AUTOLOAD, INTERLOCK = "require", "autoload", "interlock"

# Kinds. Readers accept any other word too.
REQUEST, JOB, TEST, TASK = "request", "job", "test", "task"


class Operation(NamedTuple):
    """One instance. All of its text has been through `escape_control_chars`."""

    name: str  # shared by all instances of the same work, such as `articles#show`; empty where unknown
    kind: str
    detail: str  # tells this instance from others, such as `GET /articles/:id ID` or a job's id
    thread: int  # key of Profile.threads: where it was first seen
    start_ns: int  # since the start of the profile
    end_ns: int  # as far as it has been seen
    began_earlier: bool = False  # it was already under way at `start_ns`
    unfinished: bool = False  # it was still under way at `end_ns`
    allocated: int | None = None  # an estimate of the objects allocated between those times
    cut_off: bool = False  # its process died at `end_ns`, with it still under way

    @property
    def duration_ns(self) -> int:
        return self.end_ns - self.start_ns

    @property
    def label(self) -> str:
        """The name that reports show, and the value of the tag."""
        return self.name or f"(unnamed {self.kind})"

    @property
    def is_whole(self) -> bool:
        return not (self.began_earlier or self.unfinished or self.cut_off)


class Span(NamedTuple):
    """A stretch of time in which a thread worked on one instance.

    Fibers and nested operations give an instance several. Those of one thread are in time order and don't
    overlap.
    """

    operation: int  # key of Profile.operations
    thread: int
    start_ns: int
    end_ns: int


@dataclass(slots=True)
class _Entry:
    """An Operation in the making."""

    name: str
    kind: str
    detail: str
    thread: int
    start_ns: int
    began_earlier: bool
    end_ns: int | None = None
    allocated: int | None = None  # since the last batch
    cut_off: bool = False


class OperationLog:
    """Keeps a sampler's instances and spans, and hands them over batch by batch.

    One log serves a whole recording, so that an instance keeps its key across --rotate. Times are the
    sampler's: give the start of the tick at which something was first seen, or first seen to be over.
    """

    def __init__(self) -> None:
        self._last_key = 0
        self._entries: dict[int, _Entry] = {}  # those under way, or ended since the last batch
        self._current: dict[int, tuple[int, int]] = {}  # by thread: the instance's key, and since when
        self._spans: list[tuple[int, int, int, int]] = []

    def begin(
        self, thread: int, at_ns: int, name: str, kind: str, detail: str = "", began_earlier: bool = False
    ) -> int:
        """Add an instance, on which `thread` works from now on. Returns its key."""
        key = self._last_key = self._last_key + 1
        self._entries[key] = _Entry(name, kind, detail, thread, at_ns, began_earlier)
        self.switch(thread, key, at_ns)
        return key

    def rename(self, key: int, name: str, detail: str | None = None) -> None:
        """Give an instance that is under way a better name, which its earlier samples get too."""
        entry = self._entries[key]
        entry.name, entry.detail = name, entry.detail if detail is None else detail

    def add_allocations(self, key: int, objects: int) -> None:
        entry = self._entries[key]
        entry.allocated = (entry.allocated or 0) + objects

    def switch(self, thread: int, key: int | None, at_ns: int) -> None:
        """From now on `thread` works on another instance, or on none. The one that it leaves does not end."""
        current = self._current.pop(thread, None)
        if current and at_ns > current[1]:
            self._spans.append((current[0], thread, current[1], at_ns))
        if key is not None:
            self._current[thread] = key, at_ns

    def end(self, key: int, at_ns: int, cut_off: bool = False) -> None:
        """An instance stays with the thread on which it began."""
        entry = self._entries[key]
        entry.end_ns, entry.cut_off = at_ns, cut_off
        if (current := self._current.get(entry.thread)) and current[0] == key:
            self.switch(entry.thread, None, at_ns)

    def take(
        self, origin_ns: int, end_ns: int, unseen_ns: int = 0
    ) -> tuple[dict[int, Operation], list[Span]]:
        """The operations and spans of a batch that reaches `end_ns`, in a profile begun at `origin_ns`.

        Its last `unseen_ns` went on one slow tick, and an instance that was under way may have ended in them.
        """
        seen_ns = end_ns - unseen_ns
        for thread, (key, _) in list(self._current.items()):
            self.switch(thread, key, end_ns)
        operations = {
            key: Operation(
                it.name,
                it.kind,
                it.detail,
                it.thread,
                max(0, it.start_ns - origin_ns),
                max(0, (it.end_ns or (seen_ns if it.start_ns < seen_ns else end_ns)) - origin_ns),
                it.began_earlier or it.start_ns < origin_ns,
                it.end_ns is None,
                it.allocated,
                it.cut_off,
            )
            for key, it in self._entries.items()
        }
        spans = [
            Span(key, thread, max(0, start - origin_ns), end - origin_ns)
            for key, thread, start, end in self._spans
            if end > origin_ns
        ]
        self._entries = {key: entry for key, entry in self._entries.items() if entry.end_ns is None}
        for entry in self._entries.values():
            entry.allocated = None
        self._spans = []
        return operations, spans


def is_cut_off(kind: str, exit_code: int | None) -> bool:
    """For an instance that was under way when its process was last seen. It may have ended a moment later.

    `exit_code` is negative for a signal, and None where it could not be learned. A run of tests or tasks
    exits right after the last one, with any code. A server or a worker does so only if all is well.
    """
    if kind in (TEST, TASK):
        return exit_code is not None and exit_code < 0
    return exit_code != 0


def continued(earlier: Operation | None, later: Operation) -> Operation:
    """An instance as it stands after a later batch has told more of it."""
    if earlier is None:
        return later
    amounts = [each.allocated for each in (earlier, later) if each.allocated is not None]
    return later._replace(
        thread=earlier.thread,
        start_ns=earlier.start_ns,
        end_ns=max(earlier.end_ns, later.end_ns),
        began_earlier=earlier.began_earlier,
        allocated=sum(amounts) if amounts else None,
    )
