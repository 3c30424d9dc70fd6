"""Takes a snapshot of a process or a core file."""

from collections.abc import Sequence

from rbsample.errors import AttachError
from rbsample.operations.details import USUAL_DETAILS, Details, add_details
from rbsample.profile.frames import UNREADABLE
from rbsample.profile.samples import ON_CPU, State, state_of
from rbsample.profile.snapshot import Snapshot, ThreadSnapshot
from rbsample.profile.stacks import EMPTY_STACK
from rbsample.profile.text import escape_control_chars
from rbsample.ruby.attach.discovery import Progress, attach
from rbsample.ruby.fiber_scan import find_fibers
from rbsample.ruby.locals import ControlFrame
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
    """Of a live process."""
    tasks, seat = Tasks(vm.target.pid), Seat()
    try:
        if native or native_all:
            from rbsample.sampling.native_snapshot import native_reading

            with native_reading(vm, tasks, seat, tags, native_all, progress) as reader:
                return take_snapshot(reader, fibers, seat, details)
        return take_snapshot(ProcessReader(vm, tasks, seat, tags), fibers, seat, details)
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
    details: Details = USUAL_DETAILS,
) -> Snapshot:
    from rbsample.target.coredump.file import CoreFile

    with CoreFile(path, executable) as core:
        return take_snapshot(
            ProcessReader(attach(core, force_version, progress), None, None, tags), fibers, None, details
        )


def take_snapshot(
    reader: ProcessReader, fibers: bool = False, seat: Seat | None = None, details: Details = USUAL_DETAILS
) -> Snapshot:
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
        add_details(vm, threads, [_control_frames(vm, sighting) for sighting in sightings], details)
        is_exiting = vm.is_exiting()
        if fibers:
            _add_parked_fibers(vm, sightings, dict(zip(numbers, threads, strict=True)))
    except (VmGone, TargetGone):
        raise AttachError(
            f"Process {target.pid} ended, or became another program, while it was read."
        ) from None
    except BadMemory as error:
        raise AttachError(f"Process {target.pid} can't be read: {error}.") from None
    is_stopped = target.is_stopped
    for thread in threads:
        thread.is_stopped = is_stopped and thread.state in (State.RUNNING, State.NATIVE)
    return Snapshot(
        target.pid,
        escape_control_chars(" ".join(target.command_line())),
        vm.findings.version,
        threads,
        is_stopped,
        is_exiting,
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
        address=sighting.thread.address,
    )


def _control_frames(vm: Vm, sighting: Sighting) -> list[ControlFrame]:
    """Those that a backtrace shows, outermost first."""
    found, stacks = [], vm.levels.stacks
    fields, size = vm.layout.unpacker("frame", "iseq self ep"), vm.layout.sizes["frame"]
    before = EMPTY_STACK
    for fiber, copy in reversed(sighting.copy.fibers if sighting.copy else ()):
        places = range(len(copy.frames) - size, -1, -size)
        if len(places) != len(fiber.walker.steps):
            return []
        for at, (_, _, stack, _) in zip(places, fiber.walker.steps, strict=True):
            if stack != before:
                iseq, receiver, ep = fields.unpack(copy.frames[at + fields.start :])
                frame = stacks.frames[stacks.leaves[stack]]
                found.append(ControlFrame(frame, iseq, ep, receiver, copy.top + at, fiber.copier.context))
            before = stack
    return found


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
