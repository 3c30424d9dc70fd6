"""A snapshot as text for people, and as JSON for programs."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import groupby
from typing import NamedTuple

from rbsample.formats.wording import counted, duration
from rbsample.profile.analysis.names import display_name, name_and_place, place
from rbsample.profile.analysis.origins import Origin, origin_of, source_of
from rbsample.profile.frames import Frame, Kind
from rbsample.profile.gc import UNKNOWN
from rbsample.profile.operations import (
    ASYNC_TASK,
    AUTOLOAD,
    INTERLOCK,
    OWN_FIBERS,
    POOL,
    REQUEST,
    REQUIRE,
    THREAD,
    UNKNOWN_WAIT,
)
from rbsample.profile.servers import Load
from rbsample.profile.snapshot import CurrentOperation, FrameValues, Snapshot, ThreadSnapshot

_STATES = {
    "native": "in native code without the GVL",
    "gvl-wait": "waiting for the GVL",
}
_WITH_ARTICLE = (
    "Mutex",
    "Queue",
    "full Queue",
    "ConditionVariable",
    "connection pool",
    "child process",
    "pipe",
)
_HELD = {  # what a thread waits for, and how that is tied to its holder
    REQUIRE: ("a require", "in"),
    AUTOLOAD: ("an autoload", "in"),
    INTERLOCK: ("Rails' interlock", "behind"),
}
_LIBRARY_CODE = (Origin.GEM, Origin.STDLIB, Origin.C, Origin.NATIVE)
_MAX_NAMED = 4
_MAX_LISTED = 16  # operations of threads that are folded together
_MAX_REPEATS = 3
_LONGEST_CYCLE = 16

_Row = tuple[Frame, FrameValues | None]


class View(NamedTuple):
    """What to show of a snapshot. A thread that is left out is still named where it is in another's way."""

    threads: tuple[str, ...] = ()  # names, which may hold * and ?; numbers; or OS thread ids
    on_cpu: bool = False
    app_only: bool = False

    def threads_of(self, snapshot: Snapshot) -> list[ThreadSnapshot]:
        return [it for it in snapshot.threads if self._is_named(it) and (it.is_on_cpu or not self.on_cpu)]

    def fibers_of(self, snapshot: Snapshot) -> list[ThreadSnapshot]:
        """Those of the threads that are shown."""
        shown = {thread.number for thread in self.threads_of(snapshot)}
        fibers = [] if self.on_cpu else snapshot.fibers
        return [it for it in fibers if it.fiber_of in shown]

    def rows_of(self, frames: Sequence[Frame], values: dict[int, FrameValues]) -> list[_Row]:
        """Innermost first, as in a backtrace."""
        rows = [(frame, values.get(at)) for at, frame in enumerate(frames)][::-1]
        return list(_without_libraries(rows)) if self.app_only else rows

    def _is_named(self, thread: ThreadSnapshot) -> bool:
        return not self.threads or any(
            pattern in (thread.name, str(thread.number), str(thread.tid)) or fnmatchcase(thread.name, pattern)
            for pattern in self.threads
        )


_EVERYTHING = View()


def snapshot_text(snapshot: Snapshot, view: View = _EVERYTHING) -> str:
    return "".join(f"{line}\n" for line in _lines(snapshot, view))


def snapshot_json(snapshot: Snapshot | list[Snapshot], view: View = _EVERYTHING) -> str:
    if isinstance(snapshot, list):
        return json.dumps([_process_json(each, view) for each in snapshot], indent=2) + "\n"
    return json.dumps(_process_json(snapshot, view), indent=2) + "\n"


def _process_json(snapshot: Snapshot, view: View) -> dict[str, object]:
    return {
        "pid": snapshot.pid,
        "command": snapshot.command,
        "ruby_version": snapshot.ruby_version,
        "stopped": snapshot.is_stopped,
        "exiting": snapshot.is_exiting,
        "server": snapshot.load and _load_json(snapshot.load),
        "threads": [_thread_json(thread, view) for thread in view.threads_of(snapshot)],
        "fibers": [{"thread": it.fiber_of} | _thread_json(it, view) for it in view.fibers_of(snapshot)],
        "deadlocks": snapshot.deadlocks(),
        "notes": snapshot.notes,
    }


def _load_json(load: Load) -> dict[str, object]:
    figures = {
        "busy": load.busy,
        "capacity": load.capacity,
        "queued": load.queued,
        "backlog": load.backlog,
        "queue_seconds": load.waited_ns if load.waited_ns == UNKNOWN else load.waited_ns / 1e9,
    }
    return {"name": load.server} | {
        key: None if value == UNKNOWN else value for key, value in figures.items()
    }


def _thread_json(thread: ThreadSnapshot, view: View) -> dict[str, object]:
    return {
        "number": thread.number,
        "tid": thread.tid or None,
        "name": thread.name or None,
        "ractor": thread.ractor,
        "state": thread.state_name,
        "on_cpu": thread.is_on_cpu,
        "tags": dict(thread.labels),
        "operation": thread.operation and thread.operation._asdict(),
        "query": thread.query or None,
        "call": thread.call or None,
        "connections": [each._asdict() for each in thread.connections],
        "waits_on": thread.waits_on or None,
        "holders": thread.holders,
        "waits_for_mutex": thread.waits_for_mutex,
        "mutex_owner": thread.mutex_owner,
        "moved": thread.has_moved,
        "wakeups": thread.wakeups,
        "frames": [_frame_json(*row) for row in view.rows_of(thread.frames, thread.values)],
        "parked_fibers": [[_frame_json(*row) for row in view.rows_of(it, {})] for it in thread.parked_fibers],
    }


def _frame_json(frame: Frame, values: FrameValues | None) -> dict[str, object]:
    found: dict[str, object] = {
        "name": frame.name,
        "kind": frame.kind.value,
        "path": frame.path or None,
        "line": frame.line or None,
    }
    if values:
        found |= {"self": values.receiver, "arguments": values.arguments, "locals": values.locals}
    return found | {"code": frame.code._asdict()} if frame.code else found


def _lines(snapshot: Snapshot, view: View) -> Iterator[str]:
    threads, shown = {it.number: it for it in snapshot.threads_and_fibers}, view.threads_of(snapshot)
    yield _heading(snapshot, len(shown))
    yield from (f"Note: {note}" for note in snapshot.notes)
    if snapshot.load:
        yield _load(snapshot.load)
    held_up = (it for it in threads.values() if it.waits_on not in (THREAD, ASYNC_TASK))
    waiters = Counter(holder for it in held_up for holder in it.waits_for)
    alike: dict[tuple[int | None, str, str, str, tuple[str, ...]], list[ThreadSnapshot]] = defaultdict(list)
    idle: dict[tuple[str, str], list[ThreadSnapshot]] = defaultdict(list)
    for thread in (*shown, *view.fibers_of(snapshot)):
        if not (view.threads or waiters[thread.number]) and (where := _idle_place(thread)):
            idle[_noun(thread), where].append(thread)
            continue
        condition = _condition(snapshot, thread, threads, waiters[thread.number])
        stack = tuple(_stack(view.rows_of(thread.frames, thread.values)))
        alike[thread.fiber_of, condition, thread.query, thread.call, stack].append(thread)
    for (_, condition, query, call, stack), group in alike.items():
        yield from ("", f"{_title(group, threads)}: {condition}", *_operations(group))
        yield from [f"  > query {query}"] * bool(query)
        yield from [f"  > call {call}"] * bool(call)
        yield from _connections(group)
        yield from stack
    yield from [""] * bool(idle)
    for (noun, where), group in idle.items():
        yield f"{counted(len(group), f'idle {noun}')} ({_names(group)}): {where}"
    for thread in shown:
        listed = Counter(tuple(it.frames) for it in snapshot.fibers if it.fiber_of == thread.number)
        for frames, times in (Counter(map(tuple, thread.parked_fibers)) - listed).most_common():
            yield from ("", f"{counted(times, 'parked fiber')} of thread {_name(thread)}")
            yield from _stack(view.rows_of(frames, {}))
    for cycle in snapshot.deadlocks():
        yield from ("", "Deadlock:")
        for waiter in cycle:
            places = (place(frame, short=False) for frame in reversed(threads[waiter].frames) if frame.path)
            at = next((f" at {text}" for text in places if not text.startswith("<internal:")), "")
            wait = _waiting(threads[waiter], threads).removeprefix("waiting")
            yield f"  {_called([threads[waiter]])} waits{at}{wait}"


def _heading(snapshot: Snapshot, shown: int) -> str:
    total = len(snapshot.threads)
    parts = [f"Ruby {snapshot.ruby_version}", f"{shown} of " * (shown < total) + counted(total, "thread")]
    parts += [counted(len(snapshot.fibers), "parked fiber")] * bool(snapshot.fibers)
    parts += ["stopped by a signal or a debugger"] * snapshot.is_stopped + ["exiting"] * snapshot.is_exiting
    return f"Process {snapshot.pid} ({snapshot.command}): {', '.join(parts)}"


def _load(load: Load) -> str:
    parts = [f"{load.busy} of {load.capacity} busy"]
    parts += [f"{load.queued:,} in its own queue"] * (load.queued != UNKNOWN)
    parts += [f"{load.backlog:,} in the listening socket's queue"] * (load.backlog != UNKNOWN)
    parts += [f"its jobs had been queued for {duration(load.waited_ns)}"] * (load.waited_ns != UNKNOWN)
    return f"{load.server}: {', '.join(parts)}"


def _noun(thread: ThreadSnapshot) -> str:
    return "fiber" if thread.fiber_of else "thread"


def _called(group: list[ThreadSnapshot]) -> str:
    """Each of them, such as `threads 2, 3 and fiber 5`."""
    kinds = ((noun, list(some)) for noun, some in groupby(group, _noun))
    return " and ".join(
        f"{noun}{'s' * (len(some) > 1)} {', '.join(map(_name, some))}" for noun, some in kinds
    )


def _name(thread: ThreadSnapshot) -> str:
    return f'{thread.number} "{thread.name}"' if thread.name and not thread.fiber_of else str(thread.number)


def _names(group: list[ThreadSnapshot]) -> str:
    more = f" and {len(group) - _MAX_NAMED} more" if len(group) > _MAX_NAMED else ""
    return ", ".join(map(_name, group[:_MAX_NAMED])) + more


def _title(group: list[ThreadSnapshot], threads: dict[int, ThreadSnapshot]) -> str:
    if thread := group[0].fiber_of:
        fibers = f"{len(group):,} fibers ({_names(group)})" if len(group) > 1 else f"Fiber {_names(group)}"
        return f"{fibers} of thread {_name(threads[thread])}"
    if len(group) == 1:
        return f"Thread {_name(group[0])}" + (f" (tid {group[0].tid})" if group[0].tid else "")
    return f"{len(group)} threads ({_names(group)})"


def _operations(group: list[ThreadSnapshot]) -> Iterator[str]:
    busy = [(thread.number, thread.operation) for thread in group if thread.operation]
    labelled = [(f"{_noun(group[0])} {number}: " * (len(group) > 1), operation) for number, operation in busy]
    if group[0].fiber_of and len(busy) > _MAX_NAMED:  # there may be thousands
        by_name = defaultdict(list)
        for _, operation in sorted(busy, key=lambda it: -(it[1].seconds or 0)):
            by_name[operation.name].append(operation)
        labelled = [(f"{counted(len(its), 'fiber')}, the oldest: ", its[0]) for its in by_name.values()]
        labelled = [
            (label if it.seconds else label.replace(", the oldest", ""), it) for label, it in labelled
        ]
    yield from (f"  > {label}{_operation(operation)}" for label, operation in labelled[:_MAX_LISTED])
    if len(labelled) > _MAX_LISTED:
        yield f"  > and {len(labelled) - _MAX_LISTED} more, which --json lists"


def _connections(group: list[ThreadSnapshot]) -> Iterator[str]:
    """All of them, since a user searches for one port."""
    for thread in group:
        for port, in_transaction in thread.connections:
            facts = [f"connection from port {port}"] * bool(port) + ["in a transaction"] * bool(
                in_transaction
            )
            if facts:
                yield f"  > {f'{_noun(thread)} {thread.number}: ' * (len(group) > 1)}{', '.join(facts)}"


def _operation(operation: CurrentOperation) -> str:
    kind, name, detail, seconds = operation
    age = "" if seconds is None else f", for {duration(round(seconds * 1e9))}"
    if kind == REQUEST:
        adds_to_path = "#" in name or (name.startswith("GraphQL ") and name != detail)
        return f"{kind} {detail}" + f" ({name})" * adds_to_path + age
    return " ".join(filter(None, (kind, name or "(unknown)", detail))) + age


def _idle_place(thread: ThreadSnapshot) -> str:
    """Where it waits, if it is a library's own thread that has nothing to do."""
    is_busy = (
        thread.operation
        or thread.query
        or thread.connections
        or thread.labels
        or thread.waits_for_mutex
        or thread.holders
    )
    origins = set(map(origin_of, thread.frames))
    if is_busy or thread.state_name != "blocked" or not origins <= {Origin.GEM, Origin.STDLIB, Origin.C}:
        return ""
    frames = [frame for frame in thread.frames if frame.kind is Kind.RUBY and source_of(frame.path).library]
    if not frames or thread.waits_on == POOL:
        return ""
    # The innermost frame of the library that owns the thread says more than that of a client which it uses.
    owner = source_of(frames[0].path).library
    frame = next(frame for frame in reversed(frames) if source_of(frame.path).library == owner)
    return ", ".join(filter(None, (name_and_place(frame), _waiting(thread, {}))))


def _condition(
    snapshot: Snapshot, thread: ThreadSnapshot, threads: dict[int, ThreadSnapshot], waiters: int
) -> str:
    parts = [_STATES.get(thread.state_name, thread.state_name), _waiting(thread, threads)]
    if holder := snapshot.gvl_holder(thread):
        name = holder.operation and holder.operation.name
        parts.append(f"held by thread {_name(holder)}" + (f" ({name})" if name else ""))
    if waiters and thread.fiber_of:
        parts.append(f"holding up {counted(waiters, 'other')}")
    elif waiters:  # which also keeps it from being folded in among threads that are in nobody's way
        parts.append(f"holding up {counted(waiters, 'thread')}")
    if thread.has_moved is False:
        woke = thread.wakeups and thread.state_name == "blocked"
        parts.append(f"did not move in {snapshot.watched_seconds:g} s" + " (but woke meanwhile)" * bool(woke))
    if thread.ractor != 1:
        parts.append(f"in ractor {thread.ractor}")
    return ", ".join(filter(None, [*parts, *(f"{key}={value}" for key, value in thread.labels)]))


def _waiting(thread: ThreadSnapshot, threads: dict[int, ThreadSnapshot]) -> str:
    if thread.waits_on in _HELD:
        (what, tie), holders = _HELD[thread.waits_on], [threads[number] for number in thread.waits_for]
        return f"waiting for {what}" + f" {tie} thread{'s' * (len(holders) > 1)} {_names(holders)}" * bool(
            holders
        )
    if thread.waits_for_mutex and thread.waits_on != POOL:
        owner = threads.get(thread.mutex_owner or 0)
        return "waiting for a Mutex" + (f" held by {_called([owner])}" if owner else "")
    what, holders = thread.waits_on, [threads[number] for number in thread.holders]
    if what in ("", "sleep"):  # which the innermost frame says
        return ""
    if what == UNKNOWN_WAIT:
        return f"its wait is {what.strip('()')}"
    if what == OWN_FIBERS:
        return "the thread's own, which has given way"
    if what == ASYNC_TASK:  # naming it would keep parents from being folded together
        return "waiting for a task to end"
    if what == THREAD:
        return f"waiting for thread {_names(holders)} to end" if holders else "waiting for a thread to end"
    text = f"waiting on {'a ' * (what in _WITH_ARTICLE)}{what}"
    return text + f" held by {_called(holders)}" * bool(holders)


def _without_libraries(rows: list[_Row]) -> Iterator[_Row]:
    """Keeps the app's frames, the library method that each calls, and the innermost frame."""
    runs = groupby(rows, lambda row: origin_of(row[0]) in _LIBRARY_CODE)
    groups = [(is_library, list(run)) for is_library, run in runs]
    for index, (is_library, run) in enumerate(groups):
        first, last = int(index == 0), len(run) - (index == 0 and len(groups) > 1)
        folded = [frame for frame, _ in run[first:last]]
        if not is_library or len(folded) < 2:
            yield from run
            continue
        libraries = list(dict.fromkeys(filter(None, (source_of(it.path).library for it in folded))))
        names = ", ".join(libraries[:_MAX_NAMED]) + " and others" * (len(libraries) > _MAX_NAMED)
        summary = Frame(f"({len(folded)} frames in {names or 'Ruby itself'})", kind=Kind.GROUP)
        yield from (*run[:first], (summary, None), *run[last:])


def _stack(rows: Sequence[_Row]) -> Iterator[str]:
    """With recursion folded."""
    lines = [_row(*row) for row in rows]
    at = 0
    while at < len(lines):
        length, times = _repetition(lines, at)
        yield from (f"  {line}" for line in lines[at : at + length])
        if times > 1:
            what = "this frame" if length == 1 else f"these {length} frames"
            yield f"  ... {what} {times - 1} more times"
        at += length * times


def _row(frame: Frame, values: FrameValues | None) -> str:
    line = " - ".join(filter(None, (display_name(frame), place(frame, short=False))))
    variables = {**values.arguments, **values.locals, "self": values.receiver} if values else {}
    return line + "".join(f"\n      {name} = {text}" for name, text in variables.items())


def _repetition(lines: list[str], at: int) -> tuple[int, int]:
    """The length of the shortest piece from `at` that repeats enough to be folded, and its count."""
    for length in range(1, _LONGEST_CYCLE + 1):
        piece, times = lines[at : at + length], 1
        while lines[at + times * length : at + (times + 1) * length] == piece:
            times += 1
        if times > _MAX_REPEATS:
            return length, times
    return 1, 1
