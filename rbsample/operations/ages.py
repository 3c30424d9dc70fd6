"""For how long an operation has been running, by the start times that frameworks keep for their own logs."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from rbsample.profile.operations import JOB, REQUEST, TEST
from rbsample.ruby.heap.lookups import constants_of
from rbsample.ruby.heap.objspace import HeapUnreadable
from rbsample.ruby.locals import ControlFrame, Locals
from rbsample.ruby.objects.numbers import float_if_any, unix_ns_of
from rbsample.ruby.threads.tags import fiber_locals
from rbsample.ruby.vm import Vm
from rbsample.target.memory import BadMemory
from rbsample.target.proc.clocks import monotonic_seconds
from rbsample.target.process import LiveProcess

# The method that holds a start, and its local variable.
_LOCALS = {
    REQUEST: {
        "Rack::Runtime#call": "start_time",
        "Rack::CommonLogger#call": "began_at",
        "Puma::CommonLogger#call": "began_at",
    },
    JOB: {"Sidekiq::JobLogger#call": "start"},
    TEST: {"Minitest::Runnable#time_it": "t0", "Minitest::Test#time_it": "t0"},
}
_EVENTS = {REQUEST: "process_action.action_controller", JOB: "perform.active_job"}
_INSTRUMENT = "ActiveSupport::Notifications::Instrumenter#instrument"
_MAX_ITEMS = 32
_SLACK_SECONDS = 1  # a process's own age is known no better

_Reader = Callable[[ControlFrame], float | None]


class Ages:
    def __init__(self, vm: Vm, locals_: Locals) -> None:
        self._vm = vm
        self._values = vm.values
        self._locals = locals_

    def seconds(self, kind: str, frames: Sequence[ControlFrame]) -> float | None:
        """`frames` go from the operation's own call inwards. A core does not say what time it was."""
        target = self._vm.target
        if not isinstance(target, LiveProcess):
            return None
        for frame, read in self._readers(kind, frames):
            with suppress(BadMemory, ArithmeticError, HeapUnreadable):
                age = read(frame)
                # Tests and apps may stub the clock.
                if age is not None and -_SLACK_SECONDS < age < target.age_seconds + _SLACK_SECONDS:
                    return round(max(age, 0), 3)
        return None

    def _readers(self, kind: str, frames: Sequence[ControlFrame]) -> Iterator[tuple[ControlFrame, _Reader]]:
        """The most exact come first."""
        locals_ = _LOCALS.get(kind, {})
        for frame in frames:
            if frame.frame.name in locals_:
                yield frame, lambda it: self._since(self._local(it, locals_[it.frame.name]))
        for frame in frames:
            if kind == JOB and frame.frame.name == "Sidekiq::Processor#stats":
                yield frame, self._of_work_state
            elif kind == TEST and frame.frame.name == "RSpec::Core::Example#run":
                yield frame, self._of_example
            elif kind in _EVENTS and frame.frame.name == _INSTRUMENT:
                yield frame, lambda it: self._of_event(it, _EVENTS[kind])

    def _of_work_state(self, frame: ControlFrame) -> float | None:
        values, job = self._values, self._local(frame, "jobstr")
        constants = constants_of(self._vm, values.variables.class_of(frame.receiver))
        shared = values.variables.of(constants.get("WORK_STATE") or constants.get("WORKER_STATE", 0))
        for _, work in values.tables.hash_pairs(shared.get("@work_state") or shared.get("@worker_state", 0)):
            fields = values.fetch(work, ("payload", "run_at"))
            if fields.get("payload") == job:  # the start is rounded down to a second
                return time.time() - values.objects.integer(fields.get("run_at", 0), 8) - 0.5
        return None

    def _of_example(self, frame: ControlFrame) -> float | None:
        values = self._values
        found = values.fetch(values.variable(frame.receiver, "@metadata"), ("execution_result",))
        return self._since(values.variable(found.get("execution_result", 0), "@started_at"))

    def _of_event(self, frame: ControlFrame, name: str) -> float | None:
        """An event has a start only if something subscribes to it, as the log does."""
        values = self._values
        if values.text(self._local(frame, "name")) != name:
            return None
        if handle := self._local(frame, "handle"):  # from Rails 7.1
            for group in map(values.variables.of, self._items(values.variable(handle, "@groups"))):
                if "@start_time" in group:
                    return self._since(group["@start_time"])
                if "@event" in group:
                    return self._since(values.variable(group["@event"], "@time"), unit=1e-3)
            return None
        vm = self._vm
        stores = dict(fiber_locals(vm.objects, vm.ids, vm.word("context.locals", frame.ec)))
        queues = values.variable(stores.get("ActiveSupport::SubscriberQueueRegistry", 0), "@registry")
        for _, events in values.tables.hash_pairs(queues, _MAX_ITEMS):
            for event in map(values.variables.of, self._items(events)):
                if values.text(event.get("@name", 0)) == name:
                    return self._since(event.get("@time", 0))
        return None

    def _since(self, start: int, unit: float = 1) -> float | None:
        """`start` is a Time, or a Float of the monotonic clock."""
        objects = self._values.objects
        if (number := float_if_any(objects, start)) is not None:
            return monotonic_seconds(self._vm.target.pid) - number * unit
        if self._values.class_name(start) == "Time":
            return (time.time_ns() - unix_ns_of(objects, start)) / 1e9
        return None

    def _local(self, frame: ControlFrame, name: str) -> int:
        scope = self._locals.scope(frame.iseq)
        place = scope.place_of(name)
        return 0 if place is None else self._locals.own_values(frame, len(scope.names))[place]

    def _items(self, array: int) -> Sequence[int]:
        return self._values.objects.array_items(array, _MAX_ITEMS)
