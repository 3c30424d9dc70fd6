"""Watches the chosen Rubies for a moment, and says how each is doing."""

import time
from collections import Counter, defaultdict
from contextlib import closing, suppress
from itertools import islice

import psutil

from rbsample.errors import AttachError, NoRubySeen
from rbsample.privacy.command_line import shown_command
from rbsample.profile.analysis.servers import combined
from rbsample.profile.frames import Kind
from rbsample.profile.gc import UNKNOWN
from rbsample.profile.model import TICKS, Profile
from rbsample.profile.samples import RUNNING, STATE_MASK, State
from rbsample.profile.servers import Load
from rbsample.profile.snapshot import Snapshot
from rbsample.profile.survey import STUCK_SECONDS, LeftOut, RubyStatus, Survey, is_saturated, waiting_in
from rbsample.ruby.jit import jit_of
from rbsample.ruby.vm import Vm
from rbsample.sampling.host.finder import Finder
from rbsample.sampling.host.identity import identify
from rbsample.sampling.host.selector import Selector
from rbsample.sampling.sampler import Sampler, SamplerOptions
from rbsample.sampling.snapshots.process import snapshot_vm
from rbsample.target.memory import BadMemory, TargetGone
from rbsample.target.proc.limits import NEAR_LIMIT, limiting_group, memory_folders
from rbsample.target.proc.tasks import process_cpu_ns
from rbsample.target.process import LiveProcess

_RATE = 99
_LEAST_TICKS, _MOST_BATCHES = 5, 4  # on a crowded machine, the first half second may pass with none

Servers = defaultdict[tuple[str, int | str], list[tuple[RubyStatus, Load]]]  # by their socket, or service


def survey(selector: Selector) -> Survey:
    with closing(Finder(selector)) as finder:
        finder.open_pids(lambda _: None)
        finder.look_once()
        rubies = []
        servers: Servers = defaultdict(list)
        for process, vm, _ in finder.found:
            with suppress(BadMemory, TargetGone):
                if vm and (status := _status_of(process, vm, servers)).command:  # or else it has ended
                    rubies.append(status)
        if rubies:
            _watch(finder, {each.pid: each for each in rubies})
    for members in servers.values():
        load = combined([each for _, each in members])
        for ruby, own in members:
            ruby.busy_threads, ruby.threads = own.busy, own.capacity
            ruby.queued = None if own.queued == own.backlog == UNKNOWN else waiting_in(own)
            ruby.trouble += ["saturated"] * is_saturated(load)
    parents = {each.parent_pid for each in rubies if each.role == "puma worker"}
    for ruby in rubies:
        ruby.role = "puma master" if ruby.role == "puma" and ruby.pid in parents else ruby.role
    return Survey(
        rubies, [LeftOut(pid, it.message, it.advice) for pid, it in sorted(finder.left_out.items())]
    )


def _status_of(process: LiveProcess, vm: Vm, servers: Servers) -> RubyStatus:
    identity = identify(process)
    status = RubyStatus(
        pid=process.pid,
        parent_pid=process.parent_pid,
        role=identity.role,
        app=identity.app or None,
        service=identity.service,
        command=shown_command(process.command_line()),
        container=identity.container or None,
        pod=identity.pod or None,
        unit=identity.unit or None,
        ruby_version=vm.findings.version,
        jit=jit_of(vm) or None,
    )
    with suppress(psutil.Error, OSError):
        status.private_bytes = psutil.Process(process.pid).memory_full_info().uss
    with suppress(AttachError):
        _add_threads(status, snapshot := snapshot_vm(vm))
        if load := snapshot.load:
            servers[load.server, load.socket or status.service].append((status, load))
    if group := limiting_group(memory_folders(process.pid)):
        status.memory_limit_bytes, status.memory_used_bytes = group.limit, group.used()
        if status.memory_used_bytes >= NEAR_LIMIT * group.limit:
            status.trouble.append("near its memory limit")
    return status


def _add_threads(status: RubyStatus, snapshot: Snapshot) -> None:
    threads = snapshot.threads
    status.threads = len(threads)
    status.busy_threads = sum(bool(it.operation) or it.state is not State.BLOCKED for it in threads)
    operations = [it.operation for it in snapshot.threads_and_fibers if it.operation]
    status.operation = max(operations, key=lambda it: it.seconds or 0, default=None)
    if snapshot.deadlocks():
        status.trouble.append("deadlocked")
    elif any(it.kind in STUCK_SECONDS and (it.seconds or 0) >= STUCK_SECONDS[it.kind] for it in operations):
        status.trouble.append("stuck")
    if snapshot.is_stopped:
        status.trouble.append("stopped")


def _watch(finder: Finder, rubies: dict[int, RubyStatus]) -> None:
    profile = Profile()
    began_ns, cpu_ns = time.monotonic_ns(), {pid: process_cpu_ns(pid) for pid in rubies}
    options = SamplerOptions(rate=_RATE, operations=False)
    with suppress(NoRubySeen), Sampler(finder, options) as sampler:
        for batch in islice(sampler, _MOST_BATCHES):
            profile.add(batch)
            if profile.counters[TICKS] >= _LEAST_TICKS:
                break
    elapsed_ns = time.monotonic_ns() - began_ns
    for pid, ruby in rubies.items():
        if used_ns := process_cpu_ns(pid):
            ruby.cpu = round((used_ns - cpu_ns[pid]) / elapsed_ns, 3)
    held_ns: Counter[int] = Counter()
    in_gc_ns: Counter[int] = Counter()
    for run in profile.runs:
        if run.status & STATE_MASK == RUNNING:
            process = profile.threads[run.thread].process
            held_ns[process] += run.duration_ns
            if any(frame.kind is Kind.GC for frame in profile.stacks.frames_of(run.stack)[-2:]):
                in_gc_ns[process] += run.duration_ns
    for key, each in profile.processes.items():
        if each.pid in rubies and (watched_ns := profile.duration_ns - each.start_ns) > 0:
            rubies[each.pid].gvl_share = round(min(held_ns[key] / watched_ns, 1), 3)
            rubies[each.pid].gc_share = round(min(in_gc_ns[key] / watched_ns, 1), 3)
