"""What a snapshot says of a thread besides its stack: its operation, query, call, wait and variables."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from rbsample.operations.activity import Activity
from rbsample.operations.ages import Ages
from rbsample.operations.clients.connections import connections
from rbsample.operations.finder import Finder, Found, Recognisers
from rbsample.operations.handovers import Handovers
from rbsample.operations.holders import holders
from rbsample.operations.recogniser import Call
from rbsample.operations.waiting import wait_in_ruby
from rbsample.profile.frames import Frame, Kind
from rbsample.profile.operations import AUTOLOAD, CALL_TAG, REQUIRE, UNKNOWN_WAIT, WAITS_ON_TAG
from rbsample.profile.samples import State
from rbsample.profile.snapshot import CurrentOperation, FrameValues, ThreadSnapshot
from rbsample.ruby.gc import may_have_reused
from rbsample.ruby.locals import ControlFrame, FrameGone, Local
from rbsample.ruby.objects.basic import is_pointer
from rbsample.ruby.objects.inspection import UNREADABLE, Inspector
from rbsample.ruby.stack.names import RawFrame, calls_of, shown_frames
from rbsample.ruby.threads.autoloads import autoloader
from rbsample.ruby.vm import Vm
from rbsample.target.memory import BadMemory

_RETURNED = "(the frame has returned)"
_ATTEMPTS = 3  # to read a frame's values between two collections


class Details(NamedTuple):
    operations: bool = True
    locals: bool = False
    show_secrets: bool = False


USUAL_DETAILS = Details()


def add_details(
    vm: Vm, threads: Sequence[ThreadSnapshot], stacks: Sequence[Sequence[RawFrame]], details: Details
) -> None:
    """`stacks` has the control frames of each thread, outermost first."""
    finder = Finder(vm, Recognisers(details.show_secrets))
    pairs: list[tuple[ThreadSnapshot, Sequence[ControlFrame]]] = []
    activities: list[Activity] = []
    # The frames of those that are not blocked will not last.
    for thread, stack in sorted(
        zip(threads, stacks, strict=True), key=lambda it: it[0].state is State.BLOCKED
    ):
        pairs.append((thread, frames := shown_frames(stack)))
        thread.position = [(frame.frame, frame.receiver) for frame in frames]
        if details.operations:
            activities.append(_add_operation(vm, finder, thread, calls_of(stack)))
    if details.locals:
        _add_values(vm, finder, pairs, details.show_secrets)
    if details.operations:
        _add_waits(vm, finder, pairs)
        for (thread, _), activity in zip(pairs, activities, strict=True):
            _add_call(finder, thread, activity)
        _hand_on(Ages(vm, finder.locals), pairs, activities)


def _add_operation(
    vm: Vm, finder: Finder, thread: ThreadSnapshot, frames: Sequence[ControlFrame]
) -> Activity:
    found: list[Found] = []
    with suppress(BadMemory):  # an inner call has returned
        found.extend(finder.calls(frames))
    activity = Activity()
    activity.update([Call(number, it.recogniser, it.copies) for number, it in enumerate(found)])
    thread.query, thread.connections = activity.query, connections(finder, found)
    if (instance := activity.operation) and (description := instance.description):
        call = next(found[number] for number, it in activity.instances.items() if it is instance)
        kind = instance.recogniser.kind
        seconds = Ages(vm, finder.locals).seconds(kind, frames[frames.index(call.frame) :])
        thread.operation = CurrentOperation(kind, description.name, description.detail, seconds)
    thread.position = thread.position, [it.identity[1:] for it in found]
    return activity


def _add_call(finder: Finder, thread: ThreadSnapshot, activity: Activity) -> None:
    """A core does not say what the kernel had a thread wait on."""
    tags = activity.tags(thread.waits_on if finder.waits else UNKNOWN_WAIT, thread.state is State.BLOCKED)
    if CALL_TAG in tags:
        thread.call = tags[CALL_TAG].name
    if WAITS_ON_TAG in tags:
        thread.waits_on = tags[WAITS_ON_TAG].name


def _hand_on(
    ages: Ages, pairs: list[tuple[ThreadSnapshot, Sequence[ControlFrame]]], activities: Sequence[Activity]
) -> None:
    """A thread shows the operation that waits for its work."""
    handovers = Handovers()
    for index, ((thread, _), activity) in enumerate(zip(pairs, activities, strict=True)):
        handovers.see(index, 0, thread.address, activity, is_waiting=True)
    for chain in handovers.chains():
        (owner, _), (_, frames) = pairs[chain[0]], pairs[chain[1]]
        operation = owner.operation
        if operation and operation.seconds is None:  # a stream has left its middleware, but not its action
            operation = operation._replace(seconds=ages.seconds(operation.kind, frames))
        for index in chain:
            pairs[index][0].operation = operation


def _add_waits(vm: Vm, finder: Finder, pairs: list[tuple[ThreadSnapshot, Sequence[ControlFrame]]]) -> None:
    numbers = {thread.address: thread.number for thread, _ in pairs if not thread.fiber_of}
    for thread, frames in pairs:
        if thread.state is not State.BLOCKED or not frames or thread.fiber_of:  # whose wait is known
            continue
        with suppress(BadMemory):
            thread.waits_on = (
                wait_in_ruby([each.frame for each in frames])
                or (_load_at(frames[-1].frame) if thread.waits_for_mutex else "")
                or finder.waiting.outside_ruby(thread.address, thread.tid)
            )
            found = holders(vm, thread.address, thread.waits_on, frames, numbers)
            if not thread.waits_on and (loader := autoloader(vm, thread.address, numbers)):
                thread.waits_on, found = AUTOLOAD, [loader]
            thread.holders = sorted(numbers[address] for address in found)


def _load_at(frame: Frame) -> str:
    """For a thread that waits for a Mutex of the VM's own."""
    if frame.name.endswith(("require", "require_relative")):
        return REQUIRE
    return AUTOLOAD if frame.kind is Kind.RUBY or frame.name.endswith("const_get") else ""


def _add_values(
    vm: Vm, finder: Finder, pairs: list[tuple[ThreadSnapshot, Sequence[ControlFrame]]], show_secrets: bool
) -> None:
    inspector = Inspector(finder.values, show_secrets)
    for _ in range(2):  # a secret may have been passed on under another name, and shown before it was met
        for thread, frames in pairs:
            for index, frame in _indexed(thread, frames):
                thread.values[index] = _frame_values(vm, finder, inspector, frame)
        if not inspector.secrets:
            break


def _frame_values(vm: Vm, finder: Finder, inspector: Inspector, frame: ControlFrame) -> FrameValues:
    """An object may be collected once its frame has returned, or its variable has another value."""
    for _ in range(_ATTEMPTS):
        gc_before = _gc_state(vm)
        if isinstance(variables := _variables(finder, frame), str):
            return FrameValues(variables, {}, {})
        values = FrameValues(inspector.inspect(frame.receiver), {}, {})
        for name, value, is_argument in variables:
            (values.arguments if is_argument else values.locals)[name] = inspector.inspect(value, name)
        if isinstance(afterwards := _variables(finder, frame), str):
            return FrameValues(afterwards, {}, {})
        dropped = set(variables).difference(afterwards)
        if not gc_before:
            break
        if not may_have_reused(gc_before, _gc_state(vm), vm.gc_bits):
            return values
    for name, value, is_argument in dropped:
        if is_pointer(value):
            (values.arguments if is_argument else values.locals)[name] = UNREADABLE
    return values


def _gc_state(vm: Vm) -> bytes:
    with suppress(BadMemory):
        return vm.gc_state()
    return b""


def _variables(finder: Finder, frame: ControlFrame) -> list[Local] | str:
    """Or why there are none."""
    try:
        return finder.locals.visible(frame) if frame.iseq else []
    except FrameGone:
        return _RETURNED
    except BadMemory:
        return UNREADABLE


def _indexed(thread: ThreadSnapshot, frames: Sequence[ControlFrame]) -> Iterator[tuple[int, ControlFrame]]:
    """Each control frame that the thread shows, with its place among frames that may include native ones."""
    start = 0
    for frame in frames:
        with suppress(ValueError):
            start = thread.frames.index(frame.frame, start) + 1
            yield start - 1, frame
