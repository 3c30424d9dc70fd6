"""Snapshots of processes and the Rubies that descend from them, at once or after watching for a while."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress

from rbsample.errors import AttachError
from rbsample.profile.snapshot import Snapshot
from rbsample.ruby.attach.discovery import NotRuby, Progress, attach, attach_to_fork, has_ruby
from rbsample.ruby.vm import Vm
from rbsample.sampling.processes.attaching import attach_patiently
from rbsample.sampling.snapshots.process import snapshot_vm
from rbsample.target.memory import TargetGone
from rbsample.target.proc import procfs
from rbsample.target.process import LiveProcess

_MAX_PROCESSES = 512
_MAX_HINT_CHILDREN = 8
_LOOK_SECONDS = 0.05
_REST_FACTOR = 4  # so that watching many threads takes a fifth of a core at most


def snapshot_tree(
    pids: Sequence[int],
    take: Callable[[Vm], Snapshot],
    tell: Progress,
    force_version: str | None = None,
    subprocesses: bool = False,
    seconds: float = 0,
) -> list[Snapshot]:
    """What `take` gives for each process, parents first."""
    with ExitStack() as stack:
        vms: dict[int, Vm] = {}
        for pid in pids:
            try:
                if pid not in vms:
                    root = stack.enter_context(LiveProcess(pid))
                    if subprocesses:
                        vms |= {vm.target.pid: vm for vm in _attach_to_tree(root, force_version, tell, stack)}
                    else:
                        vms[pid] = _attach_alone(root, force_version, tell, pids)
            except AttachError as error:
                if pid == pids[-1] and not vms:
                    raise
                tell(f"A process is left out. {error.message}")
        watches = [_Watch(vm) for vm in vms.values()]
        watched = _watch(watches, seconds) if seconds else 0
        snapshots = []
        for watch in watches:
            try:
                snapshots.append(take(watch.vm))
            except AttachError as error:
                if watch is watches[-1] and not snapshots:
                    raise
                tell(f"A process is left out. {error.message}")
                continue
            if watched:
                watch.mark(snapshots[-1], watched)
        return snapshots


class _Watch:
    def __init__(self, vm: Vm) -> None:
        self.vm = vm
        self._still: dict[int, object] | None = None  # the positions of the threads that have not moved
        self._runs: dict[int, int | None] = {}

    def look(self) -> None:
        with suppress(AttachError):
            threads = snapshot_vm(self.vm).threads_and_fibers
            if self._still is None:
                self._still = {thread.address: thread.position for thread in threads}
                self._runs = {thread.tid: self._times_run(thread.tid) for thread in threads}
            self._still = {
                it.address: it.position for it in threads if self._still.get(it.address) == it.position
            }

    def mark(self, snapshot: Snapshot, seconds: float) -> None:
        if self._still is None:
            return
        snapshot.watched_seconds = seconds
        for thread in snapshot.threads_and_fibers:
            thread.has_moved = thread.address not in self._still
        for thread in snapshot.threads:
            before, now = self._runs.get(thread.tid), self._times_run(thread.tid)
            thread.wakeups = None if before is None or now is None else now - before

    def _times_run(self, tid: int) -> int | None:
        fields = procfs.read(f"/proc/{self.vm.target.pid}/task/{tid}/schedstat").split()
        return int(fields[2]) if fields else None


def _watch(watches: list[_Watch], seconds: float) -> float:
    """For how long they were watched, which Ctrl-C cuts short."""
    start = time.monotonic()
    try:
        while True:
            began = time.monotonic()
            for watch in watches:
                watch.look()
            now = time.monotonic()
            if began - start >= seconds:
                return seconds
            time.sleep(max(0, min(max(_LOOK_SECONDS, _REST_FACTOR * (now - began)), start + seconds - now)))
    except KeyboardInterrupt:
        return round(time.monotonic() - start, 1)


def _attach_to_tree(
    root: LiveProcess, force_version: str | None, tell: Progress, stack: ExitStack
) -> list[Vm]:
    """The root need not be a Ruby itself."""
    vms: dict[int, Vm] = {}
    refusal = None
    try:
        vms[root.pid] = attach_patiently(root, force_version, tell)
    except AttachError as error:
        refusal = error
    for process in _descendants(root, tell, stack):
        parent = vms.get(process.parent_pid)
        try:
            vms[process.pid] = (parent and attach_to_fork(process, parent)) or attach(
                process, force_version, tell
            )
        except (NotRuby, TargetGone):
            continue
        except AttachError as error:
            tell(f"A subprocess is left out. {error.message}")
    if refusal and not vms:
        raise refusal
    if refusal and not isinstance(refusal, NotRuby):
        tell(refusal.message)
    return list(vms.values())


def _descendants(root: LiveProcess, tell: Progress, stack: ExitStack) -> Iterator[LiveProcess]:
    family = [root]
    for parent in family:  # which grows
        for pid in parent.children():
            if len(family) >= _MAX_PROCESSES:
                tell(f"Only {_MAX_PROCESSES} processes are read; others are left out.")
                return
            try:
                family.append(stack.enter_context(LiveProcess(pid)))
            except AttachError as error:
                if "permission" in error.message:
                    tell(f"A subprocess is left out. {error.message}")
            else:
                yield family[-1]


def _attach_alone(root: LiveProcess, force_version: str | None, tell: Progress, chosen: Sequence[int]) -> Vm:
    try:
        return attach_patiently(root, force_version, tell)
    finally:
        _hint_at_children(root, tell, chosen)


def _hint_at_children(root: LiveProcess, tell: Progress, chosen: Sequence[int]) -> None:
    for pid in [each for each in root.children() if each not in chosen][:_MAX_HINT_CHILDREN]:
        with suppress(AttachError, TargetGone), LiveProcess(pid) as child:
            if has_ruby(child):
                tell(f"Process {root.pid} has Ruby children, such as {pid}. Add -s to see them too.")
                return
