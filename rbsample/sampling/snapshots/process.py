"""Takes a snapshot of a process or a core file."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress

from rbsample.errors import AttachError
from rbsample.operations.details import USUAL_DETAILS, Details, add_details
from rbsample.privacy.command_line import shown_command
from rbsample.profile.frames import UNREADABLE, Frame
from rbsample.profile.samples import ON_CPU, State, state_of
from rbsample.profile.snapshot import Snapshot, ThreadSnapshot
from rbsample.ruby.attach.discovery import Progress, attach
from rbsample.ruby.locals import ControlFrame
from rbsample.ruby.stack.names import RAW_FRAME, FiberReader, shown_frames
from rbsample.ruby.stack.offsets import offsets_of
from rbsample.ruby.threads.fiber_scan import find_fibers
from rbsample.ruby.threads.locks import mutex_owner
from rbsample.ruby.vm import Vm
from rbsample.sampling.interface import Settings
from rbsample.sampling.processes.attaching import attach_patiently
from rbsample.sampling.reader import Reader
from rbsample.target.memory import WORD, BadMemory, TargetGone
from rbsample.target.process import LiveProcess

_LISTINGS = 20  # the list of threads may be caught in mid-change
_SETTINGS = Settings(period_ns=1, start_ns=0, wants_frames=True)
_PROCESS = 1
_CAPTURE_ROUNDS = 50
_RETRY_NS = 5_000_000  # between tries at the C stack of a thread, which may be queued for a CPU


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
    with ExitStack() as resources:
        sampler, expand = None, None
        if native or native_all:
            from rbsample.native.sampler import NativeSampler
            from rbsample.native.symbolize.symbolizer import Symbolizer

            sampler = resources.enter_context(closing(NativeSampler(native_all, _RETRY_NS, progress)))
            expand = resources.enter_context(closing(Symbolizer(sampler.catalog, progress))).expand
        reader = resources.enter_context(closing(Reader(_SETTINGS, tags, native=sampler)))
        return _take(vm, reader, expand, fibers, details)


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


def _take(
    vm: Vm, reader: Reader, expand: Callable[[Frame], list[Frame]] | None, fibers: bool, details: Details
) -> Snapshot:
    target = vm.target
    try:
        keys = _read_threads(vm, reader)
        numbers = {reader.threads[key].address: number for number, key in enumerate(keys, 1)}
        threads = [_describe(vm, reader, key, numbers, expand) for key in keys]
        codes = reader.backtraces.codes
        stacks = [shown_frames(codes, RAW_FRAME.iter_unpack(reader.samples[key].frames)) for key in keys]
        add_details(vm, threads, stacks, details)
        is_exiting = vm.is_exiting()
        if fibers:
            _add_parked_fibers(vm, stacks, dict(zip(numbers, threads, strict=True)))
    except TargetGone:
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
        shown_command(target.command_line(), details.show_secrets),
        vm.findings.version,
        threads,
        is_stopped,
        is_exiting,
    )


def _read_threads(vm: Vm, reader: Reader) -> list[int]:
    """Their keys, the main thread's first."""
    reader.add_process(_PROCESS, vm)
    for _ in range(_LISTINGS):
        reader.core.tick()
        list(reader.take())
        _complete_captures(reader)
        if reader.ended:
            raise TargetGone
        if reader.threads or vm.is_exiting():
            main = vm.word("vm.main_thread")
            return sorted(reader.threads, key=lambda key: (reader.threads[key].address != main, key))
    raise BadMemory("its list of threads is damaged")


def _complete_captures(reader: Reader) -> None:
    """Under --native, reads again the threads whose C stacks were missed, or had no room."""
    for _ in range(_CAPTURE_ROUNDS):
        if not reader.native or reader.ended:
            return
        for sample in reader.samples.values():
            if sample.mixed:
                sample.mixed.frames()
        reader.native.release_captures()
        if not reader.retry_captures():
            return
        time.sleep(_RETRY_NS / 1e9)
        reader.core.tick()
        list(reader.take())


def _describe(
    vm: Vm, reader: Reader, key: int, numbers: dict[int, int], expand: Callable[[Frame], list[Frame]] | None
) -> ThreadSnapshot:
    thread, sample = reader.threads[key], reader.samples[key]
    if sample.mixed and expand:
        frames = [each for frame in sample.mixed.frames() for each in expand(frame)]
    else:
        frames = reader.backtraces.stacks.frames_of(reader.stack_of(sample))
    has_mutex = vm.layout.has("thread.awaited_mutex")
    field = has_mutex and vm.memory.try_read(thread.address + vm.layout.offset("thread.awaited_mutex"), WORD)
    mutex = int.from_bytes(field or b"", "little")
    return ThreadSnapshot(
        number=numbers[thread.address],
        tid=thread.description.tid,
        name=thread.description.name,
        ractor=thread.description.ractor,
        state=state_of(sample.status),
        is_on_cpu=bool(sample.status & ON_CPU),
        frames=frames,
        labels=sample.labels,
        waits_for_mutex=bool(mutex),
        mutex_owner=numbers.get((mutex and mutex_owner(vm, mutex, numbers)) or 0),
        address=thread.address,
    )


def _add_parked_fibers(vm: Vm, stacks: list[list[ControlFrame]], threads: dict[int, ThreadSnapshot]) -> None:
    reader, shown = FiberReader(vm, offsets_of(vm)), set()
    for context in {frame.ec for stack in stacks for frame in stack}:
        with suppress(BadMemory):  # before 2.5 a running fiber has two contexts, so its stack tells it
            shown.add(reader.copier.fiber(context).base)
    for thread, context in find_fibers(vm, list(threads)):
        try:
            frames = (
                []
                if reader.copier.fiber(context).base in shown
                else [it.frame for it in reader.frames(context)]
            )
        except BadMemory:
            frames = [UNREADABLE]
        if frames:  # one that was never resumed has none
            threads[thread].parked_fibers.append(frames)
