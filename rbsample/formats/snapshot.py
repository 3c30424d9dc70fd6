"""A snapshot as text for people, and as JSON for programs."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from rbsample.profile.frames import Frame
from rbsample.profile.names import display_name, place
from rbsample.profile.samples import State
from rbsample.profile.snapshot import Snapshot, ThreadSnapshot

_STATES = {
    State.RUNNING: "running",
    State.NATIVE: "in native code without the GVL",
    State.GVL_WAIT: "waiting for the GVL",
    State.BLOCKED: "blocked",
}
_MAX_NAMED = 8
_MAX_REPEATS = 3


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
    count = f"{len(threads)} thread{'s' * (len(threads) != 1)}"
    yield f"Process {snapshot.pid} ({snapshot.command}): Ruby {snapshot.ruby_version}, {count}"
    alike: dict[object, list[ThreadSnapshot]] = defaultdict(list)
    for thread in threads.values():
        alike[_condition(thread, threads), tuple(thread.frames)].append(thread)
    for group in alike.values():
        yield ""
        yield f"{_title(group)}: {_condition(group[0], threads)}"
        yield from _stack(group[0].frames)
    for thread in threads.values():
        fibers: dict[tuple[Frame, ...], int] = defaultdict(int)
        for fiber in thread.parked_fibers:
            fibers[tuple(fiber)] += 1
        for frames, times in fibers.items():
            yield ""
            yield f"{times} parked fiber{'s' * (times != 1)} of thread {_name(thread)}"
            yield from _stack(frames)
    for cycle in snapshot.deadlocks():
        yield ""
        yield "Deadlock:"
        for waiter, owner in zip(cycle, [*cycle[1:], cycle[0]], strict=True):
            holder = _name(threads[owner])
            yield f"  thread {_name(threads[waiter])} waits for a Mutex held by thread {holder}"


def _name(thread: ThreadSnapshot) -> str:
    name = f' "{thread.name}"' if thread.name else ""
    return f"{thread.number}{name}" + (f" (tid {thread.tid})" if thread.tid else "")


def _title(group: list[ThreadSnapshot]) -> str:
    if len(group) == 1:
        return f"Thread {_name(group[0])}"
    more = f" and {len(group) - _MAX_NAMED} more" if len(group) > _MAX_NAMED else ""
    return f"{len(group)} threads, {', '.join(map(_name, group[:_MAX_NAMED]))}{more}"


def _condition(thread: ThreadSnapshot, threads: dict[int, ThreadSnapshot]) -> str:
    parts = [_STATES[thread.state]]
    if thread.waits_for_mutex:
        owner = f" held by thread {_name(threads[thread.mutex_owner])}" if thread.mutex_owner else ""
        parts.append(f"waiting for a Mutex{owner}")
    if thread.ractor != 1:
        parts.append(f"in ractor {thread.ractor}")
    return ", ".join([*parts, *(f"{key}={value}" for key, value in thread.labels)])


def _stack(frames: Sequence[Frame]) -> Iterator[str]:
    """Innermost first, as in a backtrace."""
    for frame, repeats in groupby(reversed(frames)):
        line = "  " + " - ".join(filter(None, (display_name(frame), place(frame, short=False))))
        times = len(list(repeats))
        yield from [line] * times if times <= _MAX_REPEATS else [line, f"  ... {times - 1} more times"]
