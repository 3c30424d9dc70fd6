"""Turns the watched calls of each thread into instances of operations, with their times."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rbsample.operations.activity import Activity, Instance
from rbsample.operations.handovers import WAITS_FOR_THREADS, Handovers
from rbsample.operations.recogniser import Call, Description
from rbsample.profile.operations import OWN_FIBERS, TASK, WAITS_ON_TAG, OperationLog, is_cut_off
from rbsample.profile.samples import BLOCKED, GVL_WAIT, NATIVE

OTHER_PATHS = "(other paths)"

_MAX_PROVISIONAL_NAMES = 2000
_MAX_CHOSEN_TAGS = 100  # that have one fallback


class Moment(NamedTuple):
    """The times of a tick. Samples also stand for ticks that were missed, but no instance lasts that long."""

    sampled_until_ns: int  # by the last tick
    sampled_from_ns: int  # by this one
    last_seen_ns: int  # the end of the period in which the last tick began
    seen_ns: int  # the start of the period in which this one ended


class Tracker:
    def __init__(self, period_ns: int) -> None:
        self._period_ns = period_ns
        self.log = OperationLog()
        self.paths_left_out = 0
        self._activities: defaultdict[int, Activity] = defaultdict(Activity)  # by thread
        self._handovers = Handovers()
        self._places: dict[int, tuple[int, int, bool]] = {}  # by thread: as `add_thread` has it
        self._in_turn: set[int] = set()  # the fibers that are on threads, and those threads
        self._handed_on: dict[int, tuple[int, int]] = {}  # by the thread that works: the owner, and the key
        self._is_settled = True
        self._provisional_names: set[str] = set()
        self._chosen_names: defaultdict[str, set[str]] = defaultdict(set)  # by their fallback

    def begin_period(self, period_ns: int) -> None:
        self._period_ns = period_ns
        self._provisional_names.clear()
        self._chosen_names.clear()

    def update(self, thread: int, calls: Sequence[Call], moment: Moment, is_first_tick: bool) -> None:
        activity, log = self._activities[thread], self.log
        before, ended = activity.operation, activity.update(calls)
        current = activity.operation
        if current is not before:
            log.switch(thread, None, moment.sampled_until_ns)
        for instance in ended:
            self._end(instance, moment.last_seen_ns)
        if current is None or current.description is None:
            return
        if not current.key:
            name, kind = self._bounded(current.description), current.recogniser.kind
            current.key = log.begin(
                thread, moment.seen_ns, name, kind, current.description.detail, is_first_tick
            )
            current.start_ns, current.is_improved = moment.seen_ns, False
        if current is not before:
            log.switch(thread, current.key, moment.sampled_from_ns)
        self._rename(current)

    def add_thread(self, thread: int, process: int, address: int, is_fiber: bool = False) -> None:
        """A fiber has the address of its thread."""
        self._places[thread] = process, address, is_fiber
        self._see_links(thread, is_waiting=self._handovers.is_waiting(thread))

    def see_state(self, thread: int, state: int, wait: str, has_new_calls: bool) -> None:
        """A thread that has been woken, but has no GVL yet, is still behind the one that it waited for."""
        activity = self._activities.get(thread)
        is_fiber = thread in self._places and self._places[thread][2]
        has_turn = state <= NATIVE if is_fiber else wait == OWN_FIBERS
        if is_turn_new := has_turn != (thread in self._in_turn):
            self._in_turn ^= {thread}
        is_linked = has_new_calls and activity and (activity.serves or thread in self._handovers.linked)
        if is_turn_new or (activity and activity.awaits) or is_linked:
            self._see_links(thread, state == GVL_WAIT or (state == BLOCKED and wait in WAITS_FOR_THREADS))

    def settle(self, at_ns: int) -> None:
        """After each tick. While an operation waits for another thread, that one's samples are its own."""
        if self._is_settled:
            return
        self._is_settled, before, self._handed_on = True, self._handed_on, {}
        for owner, *_, worker in self._handovers.chains():
            if operation := self._activities[owner].operation:
                self._handed_on[worker] = owner, operation.key
        for worker, (owner, _) in before.items() - self._handed_on.items():
            for thread in (owner, worker):
                own = (activity := self._activities.get(thread)) and activity.operation
                self.log.switch(thread, own.key if own else None, at_ns)
        for worker, (owner, key) in self._handed_on.items():
            self.log.switch(owner, None, at_ns)  # also if it has just gone on with another call
            if before.get(worker) != (owner, key):
                self.log.switch(worker, key, at_ns)

    def _see_links(self, thread: int, is_waiting: bool) -> None:
        if place := self._places.get(thread):
            process, address, is_fiber = place
            self._handovers.see(
                thread, process, 0 if is_fiber else address, self._activities[thread], is_waiting
            )
            if thread in self._in_turn:
                self._handovers.see_turn(thread, *place)
            self._is_settled = False

    def tags_of(self, thread: int, wait: str, is_blocked: bool) -> dict[str, str]:
        activity = self._activities.get(thread)
        found = activity.tags(wait, is_blocked) if activity else {}
        tags = {tag: self._among_few(description, _MAX_CHOSEN_TAGS) for tag, description in found.items()}
        if wait:
            tags.setdefault(WAITS_ON_TAG, wait)
        return tags

    def add_allocations(self, thread: int, objects: int) -> None:
        if (activity := self._activities.get(thread)) and activity.operation:
            self.log.add_allocations(activity.operation.key, objects)
        elif thread in self._handed_on:
            self.log.add_allocations(self._handed_on[thread][1], objects)

    def end_thread(self, thread: int, at_ns: int) -> None:
        for instance in self._take_instances([thread]):
            self._end(instance, at_ns)

    def end_process(self, threads: Iterable[int], at_ns: int, exit_code: int | None) -> None:
        for instance in self._take_instances(threads):
            kind = TASK if instance.recogniser.ends_its_process else instance.recogniser.kind
            self._end(instance, at_ns, is_cut_off(kind, exit_code))
        self.settle(at_ns)

    def _take_instances(self, threads: Iterable[int]) -> list[Instance]:
        activities = []
        for thread in threads:
            activities.append(self._activities.pop(thread, None))
            self._places.pop(thread, None)
            self._in_turn.discard(thread)
            self._handovers.forget(thread)
        self._is_settled = False
        return [instance for each in activities if each for instance in each.instances.values()]

    def _end(self, instance: Instance, at_ns: int, cut_off: bool = False) -> None:
        if instance.key:
            self._rename(instance)
            self.log.end(instance.key, max(at_ns, instance.start_ns + self._period_ns), cut_off)

    def _rename(self, instance: Instance) -> None:
        if instance.is_improved and instance.description:
            instance.is_improved = False
            self.log.rename(instance.key, self._bounded(instance.description), instance.description.detail)

    def _among_few(self, description: Description, limit: int) -> str:
        name, fallback = description.name, description.fallback
        if fallback and name not in (chosen := self._chosen_names[fallback]):
            if len(chosen) >= limit:
                return fallback
            chosen.add(name)
        return name

    def _bounded(self, description: Description) -> str:
        """Anyone can request any path, and each name is a series on a server that takes uploads."""
        name = self._among_few(description, _MAX_PROVISIONAL_NAMES)
        if not description.is_final and name not in self._provisional_names:
            if len(self._provisional_names) >= _MAX_PROVISIONAL_NAMES:
                self.paths_left_out += 1
                return OTHER_PATHS
            self._provisional_names.add(name)
        return name
