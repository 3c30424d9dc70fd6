"""How each Ruby of a machine is doing at one moment."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from rbsample.profile.operations import JOB, REQUEST
from rbsample.profile.servers import Load
from rbsample.profile.snapshot import CurrentOperation

# Seconds after which one counts as stuck, where nothing is known of how long its kind takes.
STUCK_SECONDS = {REQUEST: 10, JOB: 300}

_FULL = 0.9  # of a server's threads, since one is always between two requests
_LONG_IN_QUEUE_NS = 10 * 10**9  # for a job, whose queue's length is not known


def waiting_in(load: Load) -> int:
    return max(load.queued, 0) + max(load.backlog, 0)


def is_saturated(load: Load) -> bool:
    """Of all the processes of a server together: it is full, and work is waiting."""
    return load.busy >= _FULL * load.capacity and (
        waiting_in(load) > 0 or load.waited_ns >= _LONG_IN_QUEUE_NS
    )


@dataclass
class RubyStatus:
    """The fields are the keys of `ps --json`. None stands for what is not known, or does not apply."""

    pid: int
    parent_pid: int
    role: str
    app: str | None
    service: str
    command: str
    container: str | None
    pod: str | None
    unit: str | None
    ruby_version: str
    jit: str | None
    cpu: float | None = None  # in cores
    private_bytes: int | None = None
    memory_limit_bytes: int | None = None  # of its cgroup
    memory_used_bytes: int | None = None  # by all of that cgroup
    busy_threads: int | None = None
    threads: int | None = None
    queued: int | None = None  # requests that wait for its server
    gvl_share: float | None = None
    gc_share: float | None = None
    operation: CurrentOperation | None = None  # the oldest
    trouble: list[str] = field(default_factory=list)


class LeftOut(NamedTuple):
    pid: int
    reason: str
    advice: str


class Survey(NamedTuple):
    rubies: list[RubyStatus]
    left_out: list[LeftOut]

    def tree(self) -> Iterator[tuple[RubyStatus, int]]:
        """Each with its depth, and after its parent."""
        pids = {each.pid for each in self.rubies}
        by_pid = sorted(self.rubies, key=lambda each: each.pid, reverse=True)
        pending = [(each, 0) for each in by_pid if each.parent_pid not in pids]
        while pending:
            ruby, depth = pending.pop()
            yield ruby, depth
            pending += [(each, depth + 1) for each in by_pid if each.parent_pid == ruby.pid]
