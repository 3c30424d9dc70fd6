"""The values that the API gives. Later versions may add fields."""

from collections.abc import Mapping
from dataclasses import dataclass

from rbsample.findings import finding
from rbsample.profile import frames, model


@dataclass(frozen=True, slots=True, kw_only=True)
class Frame:
    """One level of a stack."""

    name: str  # as Ruby 3.4 prints it: "block in Foo#each"
    path: str  # "" where there is none, as in a C method
    line: int  # 0 where unknown
    kind: str  # "ruby", "c", "native", "gc", or "marker" where frames could not be read


@dataclass(frozen=True, slots=True, kw_only=True)
class Thread:
    """What a thread was doing at one moment."""

    pid: int
    tid: int  # of its OS thread, 0 where unknown
    name: str  # "" if it has none
    fiber: int = 0  # a number, if this is a fiber of that thread's scheduler
    state: str  # "running", "native", "gvl-wait" or "blocked"; in a snapshot also "stopped"
    frames: tuple[Frame, ...]  # innermost first, as in a Ruby backtrace
    operation: str = ""  # the name of its request, job or test
    query: str = ""  # the SQL in flight, without its literals
    call: str = ""  # the outbound call in flight, such as "HTTP GET billing.internal"
    waits_on: str = ""
    in_transaction: bool = False  # it is known to have a database transaction open
    # Only a snapshot has these.
    operation_seconds: float | None = None  # for which its operation has been running, where that is known
    local_ports: tuple[int, ...] = ()  # of the database connections that it queries or has a transaction on
    waits_for: tuple[int, ...] = ()  # the threads that are in its way, as indexes into the snapshot
    deadlocked: bool = False  # it is part of a cycle of such waits


@dataclass(frozen=True, slots=True, kw_only=True)
class Sample:
    """One or more ticks in a row at which a thread looked the same."""

    thread: Thread
    start: float  # seconds since sampling began
    duration: float  # the seconds that it stands for; use this for shares
    count: int  # of ticks
    tags: Mapping[str, str]


@dataclass(frozen=True, slots=True, kw_only=True)
class Operation:
    """One request, job, test or task."""

    id: int  # as `--operation` takes it
    name: str  # shared by all instances of the same work
    kind: str  # "request", "message", "job", "test" or "task"
    detail: str
    pid: int
    start: float  # seconds since sampling began
    duration: float  # only a part of its time, if one of the following is true
    began_earlier: bool  # it was already under way when first seen
    unfinished: bool  # it was still under way when the recording ended
    cut_off: bool  # its process died before it could finish


@dataclass(frozen=True, slots=True, kw_only=True)
class Process:
    """A Ruby process that was sampled."""

    pid: int
    parent_pid: int
    command: str
    ruby_version: str
    start: float  # seconds since sampling began, at which it was first sampled
    end: float | None  # at which it was gone; None if it outlived the recording


@dataclass(frozen=True, slots=True, kw_only=True)
class Server:
    """How full a server was, over all of its processes. A figure is None where it is not known."""

    name: str  # "Puma", "Unicorn" or "Sidekiq"
    pids: tuple[int, ...]
    capacity: int  # its threads or workers
    utilisation: float  # the mean share of those that were busy, from 0 to 1
    gvl_held: float | None  # the share of the time for which the GVL was held, from 0 to 1
    queued: float | None  # the mean length of its own queue
    backlog: float | None  # and of its listening socket's
    queue_seconds: float | None  # the mean time that a request or job spent in queues


@dataclass(frozen=True, slots=True, kw_only=True)
class GvlWait:
    """The time for which threads waited for the GVL while one line held it."""

    holder: str  # the name of its operation, or else of its thread; "" while the GVL changed hands
    line: str  # the app's innermost, as `--blame` words it
    duration: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Finding:
    """One thing that is wrong, as `rbsample explain` tells it."""

    kind: str
    summary: str
    operation: str | None
    line: str | None  # the app's own, as "path:line"
    evidence: tuple[str, ...]
    advice: str
    seconds: float | None  # its cost, in either time
    bytes: int | None  # or memory
    details: Mapping[str, str | int]  # what only its kind has, such as "query" or "holder"


def public_finding(found: finding.Finding) -> Finding:
    return Finding(
        kind=found.kind,
        summary=finding.plain(found.summary),
        operation=found.operation or None,
        line=found.line or None,
        evidence=tuple(map(finding.plain, found.evidence)),
        advice=found.advice,
        seconds=None if found.cost_bytes else found.cost_ns / 1e9,
        bytes=found.cost_bytes or None,
        details=found.details,
    )


def public_operation(profile: model.Profile, key: int) -> Operation:
    operation = profile.operations[key]
    return Operation(
        id=key,
        name=operation.label,
        kind=operation.kind,
        detail=operation.detail,
        pid=profile.processes[profile.threads[operation.thread].process].pid,
        start=operation.start_ns / 1e9,
        duration=operation.duration_ns / 1e9,
        began_earlier=operation.began_earlier,
        unfinished=operation.unfinished,
        cut_off=operation.cut_off,
    )


def public_process(process: model.Process) -> Process:
    return Process(
        pid=process.pid,
        parent_pid=process.parent_pid,
        command=process.command,
        ruby_version=process.ruby_version,
        start=process.start_ns / 1e9,
        end=None if process.end_ns is None else process.end_ns / 1e9,
    )


def public_frame(frame: frames.Frame) -> Frame:
    return Frame(name=frame.name, path=frame.path, line=frame.line, kind=frame.kind.value)
