"""What counts as an incident. Each rule sees every batch, and keeps only what its living processes need."""

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterator
from pathlib import Path
from signal import SIGKILL, Signals
from typing import Protocol

from rbsample.formats.wording import duration, size
from rbsample.output.incidents.incident import Cause, Incident
from rbsample.output.present import Present
from rbsample.profile.model import Batch, Process
from rbsample.profile.operations import (
    AUTOLOAD,
    INTERLOCK,
    JOB,
    MUTEX,
    POOL,
    REQUEST,
    REQUIRE,
    THREAD,
    WAITS_ON_TAG,
    Operation,
)
from rbsample.profile.survey import STUCK_SECONDS, is_saturated, waiting_in
from rbsample.target.proc.limits import (
    NEAR_LIMIT,
    MemoryGroup,
    limiting_group,
    memory_folders,
    oom_kills,
    oom_kills_in,
)

SECOND_NS = 10**9


class Rule(Protocol):
    def check(self, batch: Batch, present: Present) -> Iterator[Incident]: ...


class Slow:
    """An operation lasts longer than a given time, or else far longer than others of its name."""

    _LEAST_NS = SECOND_NS
    _TIMES_MEDIAN, _TIMES_SLOWEST = 10, 3  # the slowest but for a twentieth
    _ENOUGH, _REMEMBERED, _MAX_NAMES = 10, 200, 2000

    def __init__(self, seconds: float | None) -> None:
        self._given_ns = seconds and round(seconds * 1e9)
        self._usual: OrderedDict[tuple[str, str], deque[int]] = OrderedDict()
        self._told: set[int] = set()

    def check(self, batch: Batch, present: Present) -> Iterator[Incident]:
        for key, each in present.operations.items():
            process_key = present.process_of[batch.operations[key].thread]
            process, length_ns = present.processes[process_key], each.duration_ns
            name = process.service, each.name
            if length_ns > (self._given_ns or self._LEAST_NS) and key not in self._told:
                limit_ns, reason = self._limit(name, each.kind)
                if limit_ns and length_ns > limit_ns:
                    self._told.add(key)
                    facts = f"It lasted over {duration(limit_ns)}, {reason}."
                    yield Incident(
                        Cause.SLOW, process_key, process, present.now_ns, each.start_ns, facts, {key: each}
                    )
            if each.is_whole and not self._given_ns:
                self._remember(name, length_ns)
        self._told &= present.operations.keys()

    def _limit(self, name: tuple[str, str], kind: str) -> tuple[int, str]:
        if self._given_ns:
            return self._given_ns, "which is the limit that --slow sets"
        if kind not in STUCK_SECONDS:
            return 0, ""
        if len(lengths := sorted(self._usual.get(name, ()))) < self._ENOUGH:
            return STUCK_SECONDS[kind] * SECOND_NS, "and too few of its kind have been seen to know better"
        median_ns, slowest_ns = lengths[len(lengths) // 2], lengths[len(lengths) * 19 // 20]
        limit_ns = max(self._LEAST_NS, self._TIMES_MEDIAN * median_ns, self._TIMES_SLOWEST * slowest_ns)
        return (
            limit_ns,
            f"while the median of the last {len(lengths)} that were seen is {duration(median_ns)}",
        )

    def _remember(self, name: tuple[str, str], length_ns: int) -> None:
        if name not in self._usual:
            self._usual[name] = deque(maxlen=self._REMEMBERED)
            if len(self._usual) > self._MAX_NAMES:
                self._usual.popitem(last=False)
        self._usual[name].append(length_ns)
        self._usual.move_to_end(name)


class Deadlock:
    """Threads go on waiting for locks. That is only a suspicion, which a snapshot must bear out."""

    _LOCKS = MUTEX, POOL, INTERLOCK, REQUIRE, AUTOLOAD
    _PAUSE_NS = 10 * SECOND_NS  # between suspicions of one process

    def __init__(self) -> None:
        self._waits: dict[int, bool] = {}  # by label: whether that is for a lock, and not a join
        self._waiting: set[int] = set()  # threads, throughout the last batch
        self._told: set[int] = set()
        self._paused: dict[int, int] = {}  # processes, and until when

    def check(self, batch: Batch, present: Present) -> Iterator[Incident]:
        if batch.header is not None:
            self._waits = {}
        for label, tags in enumerate(batch.labels, len(present.labels) - len(batch.labels)):
            if (wait := dict(tags).get(WAITS_ON_TAG, "")) in (THREAD, *self._LOCKS):
                self._waits[label] = wait != THREAD
        if not batch.runs:
            return
        runs, waits = batch.runs, self._waits
        waiting = {
            thread: waits[label]
            for thread, label, ns in zip(runs.threads, runs.labels, runs.durations, strict=True)
            if label in waits and ns * 2 > present.batch_ns
        }
        lasting, self._waiting = self._waiting & waiting.keys(), set(waiting)
        self._told &= lasting
        self._paused = {key: until for key, until in self._paused.items() if until > present.now_ns}
        by_process: defaultdict[int, set[int]] = defaultdict(set)
        for thread in lasting if lasting - self._told else ():
            by_process[present.process_of[thread]].add(thread)
        for key, threads in by_process.items():
            if threads - self._told and key not in self._paused:
                self._told |= threads
                if len(threads) > 1 or any(map(waiting.get, threads)):
                    self._paused[key] = present.now_ns + self._PAUSE_NS
                    since_ns = present.now_ns - 2 * present.batch_ns
                    stuck = present.under_way(key)
                    yield Incident(
                        Cause.DEADLOCK, key, present.processes[key], present.now_ns, since_ns, "", stuck
                    )


class Saturated:
    """A server stays full, with work waiting for it."""

    _SECONDS, _MOSTLY = 10, 0.8

    def __init__(self) -> None:
        self._lately: dict[
            tuple[str, int], deque[tuple[int, bool]]
        ] = {}  # by server: when, and whether it was
        self._told: set[tuple[str, int]] = set()

    def check(self, batch: Batch, present: Present) -> Iterator[Incident]:
        if not batch.servers:
            return
        servers, since_ns = present.servers(), present.now_ns - self._SECONDS * SECOND_NS
        self._lately = {server: self._lately.get(server, deque()) for server in servers}
        self._told &= servers.keys()
        for server, keys in servers.items():
            lately, load = self._lately[server], present.load_of(keys)
            lately.append((present.now_ns, is_saturated(load)))
            if lately[0][0] > since_ns:
                continue
            while len(lately) > 1 and lately[1][0] <= since_ns:
                lately.popleft()
            share = sum(was for _, was in lately) / len(lately)
            if not share:
                self._told.discard(server)
            elif share >= self._MOSTLY and lately[-1][1] and server not in self._told:
                self._told.add(server)
                key = max(keys, key=lambda key: present.loads[key].busy)
                queue = (
                    f"{waiting_in(load):,} more wait"
                    if waiting_in(load)
                    else f"jobs wait {duration(load.waited_ns)}"
                )
                facts = (
                    f"{load.server} has been full for {self._SECONDS} s: "
                    f"{load.busy} of {load.capacity} are busy, and {queue}."
                )
                process, operations = present.processes[key], present.under_way(key)
                yield Incident(Cause.SATURATED, key, process, present.now_ns, since_ns, facts, operations)


class Memory:
    """A cgroup nears its limit, or a process dies: for want of memory, or in the middle of an operation."""

    _RELIEVED = 0.8  # of the limit; a cgroup must fall below this to raise another incident
    _LEAD_NS = 50 * SECOND_NS

    def __init__(self) -> None:
        self._folders: dict[int, Path | None] = {}  # by process: its own cgroup
        self._groups: dict[int, MemoryGroup] = {}
        self._resident: dict[int, int] = {}
        self._operations: Counter[int] = Counter()  # how many each has been seen to finish
        self._near: set[tuple[int, int]] = set()
        self._kills = deque([oom_kills()], maxlen=4)  # at the last few batches

    def check(self, batch: Batch, present: Present) -> Iterator[Incident]:
        self._kills.append(oom_kills())
        self._resident |= {each.process: each.resident_bytes for each in batch.gc}
        self._operations.update(
            present.process_of[it.thread] for it in batch.operations.values() if it.is_whole
        )
        for key, process in batch.processes.items():
            if process.end_ns is not None:
                yield from self._death(key, process, present)
                for table in (self._folders, self._groups, self._resident, self._operations):
                    table.pop(key, None)
            elif key not in self._folders:
                folders = memory_folders(process.pid)
                self._folders[key] = folders[0] if folders else None
                if group := limiting_group(folders):
                    self._groups[key] = group
        yield from self._near_limits(present)

    def _near_limits(self, present: Present) -> Iterator[Incident]:
        by_size = sorted(self._groups, key=lambda key: self._resident.get(key, 0))
        largest = {self._groups[key].identity: key for key in by_size if key in present.processes}
        self._near &= largest.keys()
        for identity, key in largest.items():
            group = self._groups[key]
            threshold = group.limit * (self._RELIEVED if identity in self._near else NEAR_LIMIT)
            if (used := group.used(at_least=threshold)) < threshold:
                self._near.discard(identity)
            elif identity not in self._near:
                if (current := limiting_group([group.folder])) != group:  # the limit has been changed
                    self._groups |= {key: current} if current else {}
                    continue
                self._near.add(identity)
                facts = (
                    f"Its cgroup uses {size(used)} of {size(group.limit)}, not counting the cache of files. "
                    f"It is the largest Ruby there{self._with_size(key)}."
                )
                yield self._incident(Cause.MEMORY, key, facts, present.under_way(key), present)

    def _death(self, key: int, process: Process, present: Present) -> Iterator[Incident]:
        code, folder = process.exit_code, self._folders.get(key)
        cut_off = {key: each for key, each in present.under_way(key).items() if each.cut_off}
        own_kills = oom_kills_in(folder) if folder else None
        has_killed = self._kills[-1] > self._kills[0] and own_kills != 0
        if has_killed and (code == -SIGKILL or (code is None and (cut_off or own_kills))):
            limit = f" Its cgroup's limit is {size(self._groups[key].limit)}." if key in self._groups else ""
            facts = f"The kernel killed it for want of memory. It was last seen{self._with_size(key)}.{limit}"
            yield self._incident(Cause.OUT_OF_MEMORY, key, facts, cut_off, present)
        elif cut_off and (code is not None or self._may_have_crashed(key, cut_off)):
            yield self._incident(Cause.DIED, key, _ending(code), cut_off, present)

    def _may_have_crashed(self, key: int, cut_off: dict[int, Operation]) -> bool:
        """With no exit status to go by. A server that shuts down ends just after its last brief request, and
        a fork that was made for one job just after that job."""
        return any(
            each.duration_ns > SECOND_NS
            and (each.kind == REQUEST or (each.kind == JOB and self._operations[key]))
            for each in cut_off.values()
        )

    def _with_size(self, key: int) -> str:
        return f" with {size(self._resident[key])} resident" if self._resident.get(key, 0) > 0 else ""

    def _incident(
        self, cause: Cause, key: int, facts: str, operations: dict[int, Operation], present: Present
    ) -> Incident:
        since_ns = present.now_ns - (0 if cause is Cause.DIED else self._LEAD_NS)
        since_ns = min([since_ns, *(each.start_ns for each in operations.values())])
        return Incident(cause, key, present.processes[key], present.now_ns, since_ns, facts, operations)


def _ending(code: int | None) -> str:
    if code is None:
        return "How it ended is not known."
    if code >= 0:
        return f"It exited with status {code}."
    return f"It was killed by {next((each.name for each in Signals if each == -code), f'signal {-code}')}."
