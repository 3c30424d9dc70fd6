"""A profile, summed in the ways that several rules need."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from rbsample.findings.stacks import Boots
from rbsample.findings.stalls import Stall, stalls_of
from rbsample.profile.analysis.operations.activity import Activities, Activity
from rbsample.profile.analysis.operations.dependencies import waited_for
from rbsample.profile.analysis.operations.gvl import GvlHolders, Holder
from rbsample.profile.analysis.operations.tagging import SpanIndex
from rbsample.profile.analysis.rewriting.blame import Charge, Charges
from rbsample.profile.frames import UNREADABLE
from rbsample.profile.model import Profile
from rbsample.profile.operations import CALL_TAG, MUTEX, POOL, QUERY_TAG
from rbsample.profile.samples import BLOCKED, STATE_MASK
from rbsample.profile.snapshot import Snapshot

_WAITS_FOR_WORK = re.compile(r"redis (?:B[LRZ]\w*(?:POP|MOVE)|[PS]?SUBSCRIBE|XREAD)")
_HELD_UP = (Activity.GVL, Activity.CPU_WAIT, Activity.GC)


@dataclass(slots=True)
class Cell:
    """The samples of one instance that look alike. Outside operations, a thread counts as an instance."""

    operation: str  # empty outside any
    instance: int  # key of Profile.operations; for a thread, the complement of its key
    process: int
    stack: int
    charge: Charge
    activity: Activity
    tag: str  # with `text`, what it waited for
    text: str
    labels: int
    ns: int = 0
    samples: int = 0
    stretches: int = 0  # how often the instance came to `text` from something else


class Look:
    """Of a profile loaded with its times, in wall mode, and of snapshots taken at its end."""

    def __init__(self, profile: Profile, snapshots: Sequence[Snapshot] = ()) -> None:
        self.profile = profile
        self.snapshots = {snapshot.pid: snapshot for snapshot in snapshots}
        self.charges = Charges(profile.stacks)
        self.gvl = GvlHolders(profile)
        self._instances = [
            key if key in profile.operations else 0
            for key in SpanIndex(profile.spans).instances(profile.runs)
        ]
        self._servers = {profile.threads[each.thread].process for each in profile.operations.values()}
        self._servers.update(reading.process for reading in profile.servers)
        self._gvl_runs: defaultdict[str, list[int]] = defaultdict(list)
        self.stalls: list[Stall] = [
            each
            for each in stalls_of(profile, self._instances)
            if each.instance or self._is_work(each.process, each.stack, each.tag, each.text)
        ]
        self.work: list[Cell] = []  # all but idle threads
        self.cells: list[Cell] = []  # the work that is neither booting nor stalled
        self.boot: list[Cell] = []
        self.boot_end_ns: dict[int, int] = {}  # by process
        self._sum_runs()
        self.busy_ns = sum(cell.ns for cell in self.work)
        self.operation_ns: Counter[str] = Counter()  # by name, without the waits for a CPU
        self.starved_ns: Counter[int] = Counter()  # those waits, by instance
        # By instance: the time that it lost to other threads and the collector, and the rest.
        self.held_up_ns: Counter[int] = Counter()
        self.own_ns: Counter[int] = Counter()
        for cell in self.work:
            if cell.activity is Activity.CPU_WAIT:
                self.starved_ns[cell.instance] += cell.ns
            else:
                self.operation_ns[cell.operation] += cell.ns
            (self.held_up_ns if cell.activity in _HELD_UP else self.own_ns)[cell.instance] += cell.ns

    @cached_property
    def gvl_waits(self) -> dict[str, Counter[Holder]]:
        """By the operation that waited."""
        return {name: self.gvl.of(indexes) for name, indexes in self._gvl_runs.items()}

    def pid_of(self, process: int) -> int:
        return self.profile.processes[process].pid

    def lifetime_ns(self, process: int) -> int:
        """Within the profile."""
        it = self.profile.processes[process]
        return max(1, (self.profile.duration_ns if it.end_ns is None else it.end_ns) - it.start_ns)

    def _is_work(self, process: int, stack: int, tag: str, text: str) -> bool:
        """Of a wait outside any operation. Most are idle threads, but a script has no operations."""
        if process in self._servers or not self.charges.of(stack).line:
            return False
        return text in (MUTEX, POOL) or (tag in (QUERY_TAG, CALL_TAG) and not _WAITS_FOR_WORK.match(text))

    def _sum_runs(self) -> None:
        profile, stacks = self.profile, self.profile.stacks
        boots, cells = Boots(profile), dict[tuple[object, ...], Cell]()
        stalled_from = {each.thread: each.start_ns for each in self.stalls if not each.is_on_lock}
        latest: dict[int, str] = {}  # by instance: what it waited for
        wait_of = cache(lambda labels, activity: waited_for(profile.labels[labels], activity))
        activities = Activities(profile).of(profile.runs)
        for index, (run, key, activity) in enumerate(
            zip(profile.runs, self._instances, activities, strict=True)
        ):
            if not run.stack or stacks.frames[stacks.leaves[run.stack]] == UNREADABLE:
                continue
            process, (tag, text) = profile.threads[run.thread].process, wait_of(run.labels, activity)
            is_boot, instance = not key and boots.has(run.stack), key or ~run.thread
            is_new, latest[instance] = latest.get(instance) != text, text
            is_blocked = run.status & STATE_MASK == BLOCKED
            if is_blocked and not (key or is_boot or self._is_work(process, run.stack, tag, text)):
                continue
            is_stalled = run.start_ns >= stalled_from.get(run.thread, run.start_ns + 1)
            if (
                cell := cells.get(identity := (instance, run.stack, activity, run.labels, is_stalled))
            ) is None:
                name = profile.operations[key].label if key else ""
                what = Activity.IO if activity is Activity.IDLE else activity
                charge = self.charges.of(run.stack)
                cell = Cell(name, instance, process, run.stack, charge, what, tag, text, run.labels)
                self.work.append(cells.setdefault(identity, cell))
                if not is_stalled:
                    (self.boot if is_boot else self.cells).append(cell)
            cell.ns += run.duration_ns
            cell.samples += run.samples
            cell.stretches += is_new
            if is_boot:
                self.boot_end_ns[process] = run.start_ns + run.duration_ns
            elif activity is Activity.GVL:
                self._gvl_runs[cell.operation].append(index)
