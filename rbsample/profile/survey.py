"""How each Ruby of a machine is doing at one moment."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from rbsample.profile.operations import JOB, REQUEST

# Seconds after which one counts as stuck, where nothing is known of how long its kind takes.
STUCK_SECONDS = {REQUEST: 10, JOB: 300}


class OldestOperation(NamedTuple):
    kind: str
    name: str
    detail: str
    seconds: float | None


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
    queued: int | None = None
    gvl_share: float | None = None
    gc_share: float | None = None
    operation: OldestOperation | None = None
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
