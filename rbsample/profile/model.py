"""The profile that every format and view works from, and the batches that it grows by."""

from array import array
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from rbsample.profile.frames import Frame
from rbsample.profile.gc import GcReading
from rbsample.profile.operations import Operation, Span, continued
from rbsample.profile.samples import Runs
from rbsample.profile.servers import ServerReading
from rbsample.profile.stacks import Stacks

Labels = tuple[tuple[str, str], ...]
NO_LABELS = 0

# Keys of `counters`.
TICKS = "ticks"  # ticks taken
LATE = "late"  # ticks that were due but not taken in time
UNREADABLE_SAMPLES = "unreadable"  # samples whose stack is the UNREADABLE frame
UNTIMED = "untimed"  # samples that came with no time, and were given one
UNORDERED = "unordered"  # samples that came with their time, but summed, so not with when they were taken
WEIGHTED = "weighted"  # not recorded: samples that stand for a time of their own, and not for a period each
NATIVE_PARTIAL = "samples with native frames missing"
NATIVE_LOST = "native captures lost"
UNLISTED = "ticks with an unreadable list of threads"
CPU_WAIT_NS = "cpu wait ns"  # the time of samples whose top frame is WAITING_FOR_CPU
HELD_NS = "held ns"  # the time for which the sampler held the target's CPUs
PATHS_LEFT_OUT = "requests past the limit of path names"  # each is named "(other paths)"
TAGS_LEFT_OUT = "sets of tags past the limit"  # each time, a thread's tags got the value "(too many values)"
MATCHED_NS = "matched ns"  # not recorded: the time that a loader's filters matched in any mode


class Process(NamedTuple):
    pid: int
    parent_pid: int = 0
    command: str = ""
    ruby_version: str = ""
    uid: int = -1  # -1 where unknown
    gid: int = -1
    start_ns: int = 0  # when it was first sampled, since the start of the profile
    end_ns: int | None = None  # when it was gone; None if it outlived the profile
    exit_code: int | None = None  # negative for a signal; None where it has not ended, or that is unknown
    # These are known for those that a selector found.
    service: str = ""
    container: str = ""
    pod: str = ""

    def shifted(self, by_ns: int) -> "Process":
        end_ns = None if self.end_ns is None else max(0, self.end_ns + by_ns)
        return self._replace(start_ns=max(0, self.start_ns + by_ns), end_ns=end_ns)


class Thread(NamedTuple):
    process: int  # key of Profile.processes
    tid: int = 0  # the OS thread that last ran it, 0 where unknown
    name: str = ""
    ractor: int = 1
    # From 1 for a lane, which the fibers of that thread's scheduler have in turn. 0 for the thread itself.
    fiber: int = 0


class Header(NamedTuple):
    start_unix_ns: int = 0  # 0 where unknown
    period_ns: int = 10_000_000  # between ticks, on average
    recording: str = ""  # an id that the periods of one recording share; empty where unknown
    sequence: int = 0  # how many of its periods came before this one


@dataclass
class Batch:
    """What a profile gains over a moment. Ids count on from the batches before it."""

    header: Header | None = None  # set on the batch that begins a profile, whose ids count from the start
    end_ns: int = 0
    frames: list[Frame] = field(default_factory=list)
    parents: "array[int]" = field(default_factory=lambda: array("I"))
    leaves: "array[int]" = field(default_factory=lambda: array("I"))
    labels: list[Labels] = field(default_factory=list)
    processes: dict[int, Process] = field(default_factory=dict)  # new or changed
    threads: dict[int, Thread] = field(default_factory=dict)  # new or changed
    runs: Runs = field(default_factory=Runs)
    counters: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)  # things that the user should be told
    gc: list[GcReading] = field(default_factory=list)
    servers: list[ServerReading] = field(default_factory=list)
    operations: dict[int, Operation] = field(default_factory=dict)  # all that were under way in this batch
    spans: list[Span] = field(default_factory=list)  # of those operations, within the time of this batch


@dataclass
class Profile:
    header: Header = field(default_factory=Header)
    duration_ns: int = 0
    stacks: Stacks = field(default_factory=Stacks)
    labels: list[Labels] = field(default_factory=lambda: [()])
    processes: dict[int, Process] = field(default_factory=dict)
    threads: dict[int, Thread] = field(default_factory=dict)
    runs: Runs = field(default_factory=Runs)
    counters: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    gc: list[GcReading] = field(default_factory=list)  # those of one process are in time order
    servers: list[ServerReading] = field(default_factory=list)  # in time order
    operations: dict[int, Operation] = field(default_factory=dict)  # by a key from 1, which users see
    spans: list[Span] = field(default_factory=list)
    sources: dict[str, list[str]] = field(default_factory=dict)  # lines by path, for formats that show code
    unfiltered: "Profile | None" = None  # as it was before filters left samples out

    def add(self, batch: Batch) -> None:
        if batch.header is not None:
            self.header = batch.header
        self.duration_ns = max(self.duration_ns, batch.end_ns)
        self.stacks.extend(batch.frames, batch.parents, batch.leaves)
        self.labels.extend(batch.labels)
        self.processes.update(batch.processes)
        self.threads.update(batch.threads)
        self.runs.extend(batch.runs)
        self.counters.update(batch.counters)
        self.notes.extend(batch.notes)
        self.gc.extend(batch.gc)
        self.servers.extend(batch.servers)
        for key, operation in batch.operations.items():
            self.operations[key] = continued(self.operations.get(key), operation)
        self.spans.extend(batch.spans)
