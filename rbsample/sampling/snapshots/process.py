"""Takes a snapshot of a process or a core file."""

import time
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial

from rbsample.errors import AttachError
from rbsample.operations.details import USUAL_DETAILS, Details, add_details
from rbsample.operations.servers.gauge import Gauge
from rbsample.privacy.command_line import shown_command
from rbsample.profile.frames import NO_FRAMES, UNREADABLE, Frame
from rbsample.profile.samples import ON_CPU, State, state_of
from rbsample.profile.servers import Load
from rbsample.profile.snapshot import Snapshot, ThreadSnapshot
from rbsample.ruby.attach.discovery import Progress, attach
from rbsample.ruby.stack.names import shown_frames
from rbsample.ruby.threads.locks import mutex_owner
from rbsample.ruby.threads.reader import Reading, ThreadReader
from rbsample.ruby.vm import Vm
from rbsample.sampling.processes.attaching import attach_patiently
from rbsample.sampling.snapshots.fibers import Found, add_holders, add_parked_fibers, scheduled_fibers
from rbsample.sampling.source import leaves_of
from rbsample.target.memory import WORD, BadMemory, TargetGone
from rbsample.target.proc.tasks import Tasks
from rbsample.target.process import LiveProcess

_LISTINGS = 20  # the list of threads may be caught in mid-change
_ATTEMPTS = 60  # at a copy of a running thread that is not torn
_LONGEST_SECONDS = 30  # the threads that are left by then are unreadable


def snapshot_process(
    pid: int,
    force_version: str | None = None,
    tags: Sequence[str] = (),
    fibers: bool = False,
    progress: Progress = lambda _: None,
    native: bool = False,
    native_all: bool = False,
    details: Details = USUAL_DETAILS,
) -> Snapshot:
    with LiveProcess(pid) as process:
        vm = attach_patiently(process, force_version, progress)
        return snapshot_vm(vm, tags, fibers, progress, native, native_all, details)


def snapshot_vm(
    vm: Vm,
    tags: Sequence[str] = (),
    fibers: bool = False,
    progress: Progress = lambda _: None,
    native: bool = False,
    native_all: bool = False,
    details: Details = USUAL_DETAILS,
) -> Snapshot:
    target = vm.target
    try:
        with closing(Tasks()) as tasks:
            reader = ThreadReader(vm, tasks)
            found = _read_threads(vm, reader, tags)
        threads = [thread for thread, _ in found]
        parked, notes = scheduled_fibers(vm, reader, found, partial(_describe, vm, reader, tags), details)
        if native or native_all:
            from rbsample.sampling.snapshots.native import add_native_frames

            add_native_frames(vm, threads, native_all, progress)
        stacks = [reading.frames or [] for _, reading in (*found, *parked)]
        add_details(vm, [each for each, _ in (*found, *parked)], stacks, details)
        add_holders(vm, threads, parked)
        is_exiting = vm.is_exiting()
        if fibers:
            add_parked_fibers(
                vm, reader.stacks, stacks[: len(threads)], {thread.address: thread for thread in threads}
            )
    except TargetGone:
        raise AttachError(
            f"Process {target.pid} ended, or became another program, while it was read."
        ) from None
    except BadMemory as error:
        raise AttachError(f"Process {target.pid} can't be read: {error}.") from None
    is_stopped = target.is_stopped
    for thread in threads:
        thread.is_stopped = is_stopped and thread.state in (State.RUNNING, State.NATIVE)
    command = shown_command(target.command_line(), details.show_secrets)
    load = _load_of(vm, threads, command) if details.operations else None
    snapshot = Snapshot(target.pid, command, vm.findings.version, threads, is_stopped, is_exiting, load=load)
    snapshot.fibers, snapshot.notes = [fiber for fiber, _ in parked], notes
    return snapshot


def snapshot_core(
    path: str,
    executable: str | None = None,
    force_version: str | None = None,
    tags: Sequence[str] = (),
    fibers: bool = False,
    progress: Progress = lambda _: None,
    details: Details = USUAL_DETAILS,
) -> Snapshot:
    from rbsample.target.coredump.file import CoreFile

    with CoreFile(path, executable) as core:
        return snapshot_vm(attach(core, force_version, progress), tags, fibers, details=details)


def _load_of(vm: Vm, threads: Sequence[ThreadSnapshot], command: str) -> Load | None:
    operations = (thread.operation for thread in threads if thread.operation)
    starts = {
        it.detail: time.time_ns() - round(it.seconds * 1e9) for it in operations if it.seconds is not None
    }
    with suppress(TargetGone):
        return Gauge(vm).read(((it.address, it.name) for it in threads), command, starts.get, {})
    return None


def _read_threads(vm: Vm, reader: ThreadReader, tags: Sequence[str]) -> list[Found]:
    """The main thread comes first. The running ones are read first, since only they can't wait."""
    for _ in range(_LISTINGS):
        if not vm.is_current():
            raise TargetGone
        try:
            listing = reader.list_threads()
        except BadMemory:
            continue
        main, give_up = vm.word("vm.main_thread"), time.monotonic() + _LONGEST_SECONDS
        found = {}
        for listed in sorted(listing, key=lambda it: not it.is_owner):
            if reading := reader.read(listed, _ATTEMPTS if time.monotonic() < give_up else 0):
                name, ractor = "", 1
                with suppress(BadMemory):
                    name, ractor = vm.thread_name(listed.address), reader.ractor_of(listed)
                found[listed.address] = _describe(vm, reader, tags, name, ractor, reading), reading
                found[listed.address][0].address = listed.address
        if found or vm.is_exiting():
            addresses = [it.address for it in listing if it.address in found]
            numbers = {
                it: number for number, it in enumerate(sorted(addresses, key=lambda it: it != main), 1)
            }
            for address, number in numbers.items():
                thread, mutex = found[address][0], _awaited_mutex(vm, address)
                thread.number, thread.waits_for_mutex = number, bool(mutex)
                thread.mutex_owner = numbers.get((mutex and mutex_owner(vm, mutex, numbers)) or 0)
            return [found[address] for address in numbers]
    raise BadMemory("its list of threads is damaged")


def _describe(
    vm: Vm, reader: ThreadReader, tags: Sequence[str], name: str, ractor: int, reading: Reading
) -> ThreadSnapshot:
    frames: list[Frame] = (
        [UNREADABLE] if reading.frames is None else [it.frame for it in shown_frames(reading.frames)]
    )
    return ThreadSnapshot(
        number=0,
        tid=reading.tid,
        name=name,
        ractor=ractor,
        state=state_of(reading.flags),
        is_on_cpu=bool(reading.flags & ON_CPU),
        frames=[*(frames or [NO_FRAMES]), *leaves_of(reading.flags)],
        labels=vm.read_tags(tags, reader.stores_of(reading), reading.gc_state)[0] if tags else (),
    )


def _awaited_mutex(vm: Vm, thread: int) -> int:
    if not vm.layout.has("thread.awaited_mutex"):
        return 0
    return int.from_bytes(
        vm.memory.try_read(thread + vm.layout.offset("thread.awaited_mutex"), WORD) or b"", "little"
    )
