"""A snapshot as text for people, and as JSON for programs."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from rbsample.formats.wording import counted
from rbsample.profile.analysis.names import display_name, place
from rbsample.profile.frames import Frame
from rbsample.profile.samples import State
from rbsample.profile.snapshot import Snapshot, ThreadSnapshot

_STATES = {
    State.RUNNING: "running",
    State.NATIVE: "in native code without the GVL",
    State.GVL_WAIT: "waiting for the GVL",
    State.BLOCKED: "blocked",
}
_MAX_NAMED = 4
_MAX_REPEATS = 3
_LONGEST_CYCLE = 16


def snapshot_text(snapshot: Snapshot) -> str:
    return "".join(f"{line}\n" for line in _lines(snapshot))


def snapshot_json(snapshot: Snapshot) -> str:
    document = {
        "pid": snapshot.pid,
        "command": snapshot.command,
        "ruby_version": snapshot.ruby_version,
        "threads": [_thread_json(thread) for thread in snapshot.threads],
        "deadlocks": snapshot.deadlocks(),
    }
    return json.dumps(document, indent=2) + "\n"


def _thread_json(thread: ThreadSnapshot) -> dict[str, object]:
    return {
        "number": thread.number,
        "tid": thread.tid or None,
        "name": thread.name or None,
        "ractor": thread.ractor,
        "state": thread.state.value,
        "on_cpu": thread.is_on_cpu,
        "tags": dict(thread.labels),
        "waits_for_mutex": thread.waits_for_mutex,
        "mutex_owner": thread.mutex_owner,
        "frames": [_frame_json(frame) for frame in reversed(thread.frames)],
        "parked_fibers": [
            [_frame_json(frame) for frame in reversed(fiber)] for fiber in thread.parked_fibers
        ],
    }


def _frame_json(frame: Frame) -> dict[str, object]:
    found: dict[str, object] = {
        "name": frame.name,
        "kind": frame.kind.value,
        "path": frame.path or None,
        "line": frame.line or None,
    }
    return found | {"code": frame.code._asdict()} if frame.code else found


def _lines(snapshot: Snapshot) -> Iterator[str]:
    threads = {thread.number: thread for thread in snapshot.threads}
    count = counted(len(threads), "thread")
    yield f"Process {snapshot.pid} ({snapshot.command}): Ruby {snapshot.ruby_version}, {count}"
    waiters = Counter(thread.mutex_owner for thread in threads.values())
    alike: dict[tuple[str, tuple[Frame, ...]], list[ThreadSnapshot]] = defaultdict(list)
    for thread in threads.values():
        alike[_condition(thread, threads, waiters[thread.number]), tuple(thread.frames)].append(thread)
    for (condition, frames), group in alike.items():
        yield from ("", f"{_title(group)}: {condition}", *_stack(frames))
    for thread in threads.values():
        for frames, times in Counter(map(tuple, thread.parked_fibers)).most_common():
            yield from ("", f"{counted(times, 'parked fiber')} of thread {_name(thread)}", *_stack(frames))
    for cycle in snapshot.deadlocks():
        yield from ("", "Deadlock:")
        for waiter, owner in zip(cycle, [*cycle[1:], cycle[0]], strict=True):
            places = (place(frame, short=False) for frame in reversed(threads[waiter].frames) if frame.path)
            at = next((f" at {text}" for text in places if not text.startswith("<internal:")), "")
            holder = _name(threads[owner])
            yield f"  thread {_name(threads[waiter])} waits{at} for a Mutex held by thread {holder}"


def _name(thread: ThreadSnapshot) -> str:
    return f'{thread.number} "{thread.name}"' if thread.name else str(thread.number)


def _title(group: list[ThreadSnapshot]) -> str:
    if len(group) == 1:
        return f"Thread {_name(group[0])}" + (f" (tid {group[0].tid})" if group[0].tid else "")
    more = f" and {len(group) - _MAX_NAMED} more" if len(group) > _MAX_NAMED else ""
    return f"{len(group)} threads ({', '.join(map(_name, group[:_MAX_NAMED]))}{more})"


def _condition(thread: ThreadSnapshot, threads: dict[int, ThreadSnapshot], waiters: int) -> str:
    parts = [_STATES[thread.state]]
    if thread.waits_for_mutex:
        owner = threads.get(thread.mutex_owner or 0)
        parts.append("waiting for a Mutex" + (f" held by thread {_name(owner)}" if owner else ""))
    if waiters:  # which also keeps it from being folded in among threads that are in nobody's way
        parts.append(f"holding up {counted(waiters, 'thread')}")
    if thread.ractor != 1:
        parts.append(f"in ractor {thread.ractor}")
    return ", ".join([*parts, *(f"{key}={value}" for key, value in thread.labels)])


def _stack(frames: Sequence[Frame]) -> Iterator[str]:
    """Innermost first, as in a backtrace, with recursion folded."""
    lines = [" - ".join(filter(None, (display_name(it), place(it, short=False)))) for it in reversed(frames)]
    at = 0
    while at < len(lines):
        length, times = _repetition(lines, at)
        yield from (f"  {line}" for line in lines[at : at + length])
        if times > 1:
            what = "this frame" if length == 1 else f"these {length} frames"
            yield f"  ... {what} {times - 1} more times"
        at += length * times


def _repetition(lines: list[str], at: int) -> tuple[int, int]:
    """The length of the shortest piece from `at` that repeats enough to be folded, and its count."""
    for length in range(1, _LONGEST_CYCLE + 1):
        piece, times = lines[at : at + length], 1
        while lines[at + times * length : at + (times + 1) * length] == piece:
            times += 1
        if times > _MAX_REPEATS:
            return length, times
    return 1, 1
