"""Takes a snapshot of a process or a core file."""

from collections.abc import Sequence

from rbsample.errors import AttachError
from rbsample.profile.frames import UNREADABLE
from rbsample.profile.samples import ON_CPU, state_of
from rbsample.profile.snapshot import Snapshot, ThreadSnapshot
from rbsample.profile.stacks import EMPTY_STACK
from rbsample.profile.text import escape_control_chars
from rbsample.ruby.attach.discovery import Progress, attach
from rbsample.ruby.fiber_scan import find_fibers
from rbsample.ruby.locks import mutex_owner
from rbsample.ruby.stack_copy import StackCopier
from rbsample.ruby.thread_list import VmGone
from rbsample.ruby.vm import Vm
from rbsample.ruby.walker import Walker
from rbsample.sampling.attaching import attach_patiently
from rbsample.sampling.reader import ProcessReader
from rbsample.sampling.seat import Seat
from rbsample.sampling.sighting import Sighting
from rbsample.target.memory import BadMemory, TargetGone
from rbsample.target.process import LiveProcess
from rbsample.target.tasks import Tasks

_LISTINGS = 20  # the list of threads may be caught in mid-change


def snapshot_process(
    pid: int,
    force_version: str | None = None,
    tags: Sequence[str] = (),
    fibers: bool = False,
    progress: Progress = lambda _: None,
    native: bool = False,
    native_all: bool = False,
) -> Snapshot:
    with LiveProcess(pid) as process:
        vm = attach_patiently(process, force_version, progress)
        tasks, seat = Tasks(pid), Seat()
        try:
            if native:
                from rbsample.sampling.native_snapshot import native_reading

                with native_reading(vm, tasks, seat, tags, native_all, progress) as reader:
                    return take_snapshot(reader, fibers, seat)
            return take_snapshot(ProcessReader(vm, tasks, seat, tags), fibers, seat)
        finally:
            seat.leave()
            tasks.close()


def snapshot_core(
    path: str,
    executable: str | None = None,
    force_version: str | None = None,
    tags: Sequence[str] = (),
    fibers: bool = False,
    progress: Progress = lambda _: None,
) -> Snapshot:
    from rbsample.target.coredump.file import CoreFile

    with CoreFile(path, executable) as core:
        return take_snapshot(ProcessReader(attach(core, force_version, progress), None, None, tags), fibers)


def take_snapshot(reader: ProcessReader, fibers: bool = False, seat: Seat | None = None) -> Snapshot:
    vm, target = reader.vm, reader.vm.target
    try:
        for _ in range(_LISTINGS):
            sightings = reader.look()
            if not reader.threads.is_stale:
                break
        else:
            raise BadMemory("its list of threads is damaged")
        if seat:
            seat.leave()
        main = vm.word("vm.main_thread")
        order = {address: index for index, address in enumerate(reader.sightings)}
        sightings.sort(key=lambda sighting: (sighting.thread.address != main, order[sighting.thread.address]))
        sightings = [sighting for sighting in sightings if reader.interpret(sighting)]
        numbers = {sighting.thread.address: number for number, sighting in enumerate(sightings, 1)}
        threads = [_describe(reader, sighting, numbers) for sighting in sightings]
        if fibers:
            _add_parked_fibers(vm, sightings, dict(zip(numbers, threads, strict=True)))
    except (VmGone, TargetGone):
        raise AttachError(
            f"Process {target.pid} ended, or became another program, while it was read."
        ) from None
    except BadMemory as error:
        raise AttachError(f"Process {target.pid} can't be read: {error}.") from None
    return Snapshot(
        target.pid, escape_control_chars(" ".join(target.command_line())), vm.findings.version, threads
    )


def _describe(reader: ProcessReader, sighting: Sighting, numbers: dict[int, int]) -> ThreadSnapshot:
    mutex = sighting.copy.fields.awaited_mutex if sighting.copy else 0
    owner = mutex_owner(reader.vm, mutex, numbers) if mutex else None
    return ThreadSnapshot(
        number=numbers[sighting.thread.address],
        tid=sighting.tid,
        name=sighting.name,
        ractor=sighting.thread.gvl.ractor,
        state=state_of(sighting.status),
        is_on_cpu=bool(sighting.status & ON_CPU),
        frames=reader.frames_of(sighting),
        labels=sighting.labels,
        waits_for_mutex=bool(mutex),
        mutex_owner=numbers.get(owner or 0),
    )


def _add_parked_fibers(vm: Vm, sightings: list[Sighting], threads: dict[int, ThreadSnapshot]) -> None:
    shown = {stack.base for sighting in sightings if sighting.copy for _, stack in sighting.copy.fibers}
    for thread, context in find_fibers(vm, list(threads)):
        try:
            copy = StackCopier(vm.memory, vm.layout, context).copy()
            if copy.base in shown:
                continue
            vm.levels.note_gc(b"")  # the scan takes long enough for the GC to have run
            frames = vm.levels.stacks.frames_of(
                Walker(vm.memory, vm.layout, vm.levels).walk(copy, EMPTY_STACK)
            )
        except BadMemory:
            frames = [UNREADABLE]
        if frames:  # one that was never resumed has none
            threads[thread].parked_fibers.append(frames)
