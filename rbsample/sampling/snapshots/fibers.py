"""The parked fibers of a snapshot: those of schedulers, and on request all others that the heap holds."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress

from rbsample.operations.details import Details
from rbsample.operations.finder import Finder, Recognisers
from rbsample.operations.holders import holders
from rbsample.profile.frames import UNREADABLE
from rbsample.profile.operations import ASYNC_TASK, MUTEX
from rbsample.profile.snapshot import ThreadSnapshot
from rbsample.ruby.locals import ControlFrame
from rbsample.ruby.stack.names import RawFrame, shown_frames
from rbsample.ruby.stack.offsets import word_at
from rbsample.ruby.stack.reader import StackReader
from rbsample.ruby.threads.fiber_scan import find_fibers
from rbsample.ruby.threads.locks import mutex_owner, thread_of
from rbsample.ruby.threads.reader import Reading, ThreadReader
from rbsample.ruby.vm import Vm
from rbsample.sampling.fiber_reader import FiberReader
from rbsample.target.memory import WORD, BadMemory

Found = tuple[ThreadSnapshot, Reading]

_LONGEST_SECONDS = 30


def scheduled_fibers(
    vm: Vm,
    reader: ThreadReader,
    threads: Sequence[Found],
    describe: Callable[[str, int, Reading], ThreadSnapshot],
    details: Details,
) -> tuple[list[Found], list[str]]:
    """They are numbered on from the threads. Also gives what the user should know."""
    # As a sampler names them, clients have no ports, and so their fibers are folded together.
    waits = (
        Finder(vm, Recognisers(details.show_secrets), is_sampling=True).waits if details.operations else None
    )
    fibers, by_address = FiberReader(vm, reader, waits), {it.address: it for it, _ in threads}
    found: list[Found] = []
    give_up = time.monotonic() + _LONGEST_SECONDS
    for thread, _, reading, waits_on in fibers.tracks((it.address, reading) for it, reading in threads):
        if time.monotonic() > give_up:
            return found, [f"Only {len(found):,} fibers could be read in {_LONGEST_SECONDS} seconds."]
        if reading and waits_on is not None:
            fiber = describe(by_address[thread].name, by_address[thread].ractor, reading)
            fiber.number, fiber.fiber_of = len(threads) + len(found) + 1, by_address[thread].number
            fiber.waits_on = waits_on if details.operations else ""
            if reading.fibers:
                fiber.address = word_at(reading.fibers[-1].context, reader.stacks.at.context_fiber)
            found.append((fiber, reading))
    return found, list(dict.fromkeys(fibers.caveats.values()))


def add_holders(vm: Vm, threads: Sequence[ThreadSnapshot], fibers: Sequence[Found]) -> None:
    """Who is in the way of each fiber: another parked one, or else a thread."""
    numbers = {it.address: it.number for it in (*threads, *(fiber for fiber, _ in fibers))}
    for fiber, reading in fibers:
        frames = shown_frames(reading.frames or []) if fiber.waits_on else []
        with suppress(BadMemory):
            if fiber.waits_on == MUTEX:
                fiber.waits_for_mutex = True
                fiber.mutex_owner = numbers.get(mutex_owner(vm, _awaited_mutex(vm, frames), numbers) or 0)
            elif fiber.waits_on == ASYNC_TASK:
                task = next(it.receiver for it in reversed(frames) if it.frame.name == "Async::Task#wait")
                awaited = thread_of(vm, vm.values.variable(task, "@fiber"), numbers)
                fiber.holders = [numbers[awaited]] if awaited else []
            else:
                found = holders(vm, fiber.address, fiber.waits_on, frames, numbers)
                fiber.holders = sorted(numbers[address] for address in found)


def _awaited_mutex(vm: Vm, frames: Sequence[ControlFrame]) -> int:
    """It is the receiver of a frame, or the third word of a Monitor that is."""
    for frame in reversed(frames):
        if vm.objects.is_a(frame.receiver, "RUBY_T_DATA"):
            kind, address = vm.objects.typed_data(frame.receiver)
            if kind in ("mutex", "monitor"):
                return frame.receiver if kind == "mutex" else vm.memory.word(address + 2 * WORD)
    raise BadMemory("a wait for a Mutex without one")


def add_parked_fibers(
    vm: Vm, reader: StackReader, stacks: Collection[list[RawFrame]], threads: Mapping[int, ThreadSnapshot]
) -> None:
    """All that are on none of `stacks`, be they a scheduler's or not."""
    shown = set()
    for context in {frame.ec for stack in stacks for frame in stack}:
        with suppress(BadMemory):  # before 2.5 a running fiber has two contexts, so its stack tells it
            shown.add(reader.copy(context).base)
    for thread, context in find_fibers(vm, list(threads)):
        try:
            is_shown = reader.copy(context).base in shown
            frames = [] if is_shown else [it.frame for it in shown_frames(reader.read(context))]
        except BadMemory:
            frames = [UNREADABLE]
        if frames:  # one that was never resumed has none
            threads[thread].parked_fibers.append(frames)
