"""Follows the operations of one process from tick to tick, and gives each thread's tags."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from rbsample.operations.finder import Candidate, Finder
from rbsample.operations.recogniser import Call, Description, Recogniser
from rbsample.operations.vocabulary import Vocabulary
from rbsample.operations.waiting import Waiting
from rbsample.profile.frames import Frame
from rbsample.profile.model import Labels
from rbsample.profile.operations import QUERY_TAG, WAITS_ON_TAG, OperationLog, is_cut_off
from rbsample.ruby.locals import ControlFrame
from rbsample.ruby.vm import Vm
from rbsample.target.memory import BadMemory
from rbsample.target.proc.waits import Waits

UNREADABLE_QUERY = "(unreadable)"
OTHER_PATHS = "(other paths)"

_CHECKS_PER_TICK = 4  # of the instances that a thread has set aside
_MAX_SET_ASIDE = 4096
_MAX_PROVISIONAL_NAMES = 2000


class WatchedThread(NamedTuple):
    key: int  # of Profile.threads
    address: int  # of its rb_thread_t
    tid: int
    is_blocked: bool
    innermost: Frame | None


@dataclass(eq=False, slots=True)
class _Instance:
    key: int
    recogniser: Recogniser
    call: Call
    subject: int
    description: Description
    namer: int  # the receiver of the naming call at which it was last described
    alive_ns: int = 0  # while it is set aside: when it was last known to be under way


@dataclass(slots=True)
class _Work:
    """The instances that one thread has under way."""

    current: _Instance | None = None
    # By subject: those of parked fibers, and tasks that have given way to an inner operation.
    set_aside: dict[int, _Instance] = field(default_factory=dict)


class Tracker:
    def __init__(self, vm: Vm, log: OperationLog, vocabulary: Vocabulary, show_secrets: bool) -> None:
        self._log = log
        self._finder = Finder(vm, vocabulary, show_secrets)
        self._waits = Waits(
            vm.target.pid, vm.memory, None if show_secrets else vocabulary.knows, is_sampling=True
        )
        self._waiting = Waiting(vm, self._waits)
        self._work: dict[int, _Work] = {}
        self._provisional_names: set[str] = set()
        self.watches, self.is_middleware = self._finder.watches, self._finder.is_middleware

    def update(
        self, thread: WatchedThread, frames: Sequence[ControlFrame], at_ns: int, is_first_tick: bool = False
    ) -> tuple[Labels, bool]:
        """The thread's tags, and whether to call again at the next tick even if nothing has changed."""
        labels: Labels = ()
        waits_on, again = "", False
        if thread.is_blocked:  # first, since it may wake at any moment
            self._waits.was_vague = False
            with suppress(BadMemory):
                waits_on = self._waiting.describe(thread.address, thread.tid, thread.innermost, frames)
            again = self._waits.was_vague
        try:
            if frames and (query := self._finder.query(frames)):
                labels = ((QUERY_TAG, query),)
        except BadMemory:
            labels, again = ((QUERY_TAG, UNREADABLE_QUERY),), True
        if waits_on:
            labels += ((WAITS_ON_TAG, waits_on),)
        work = self._work.get(thread.key)
        if frames and not work:
            work = self._work[thread.key] = _Work()
        if work:
            try:
                self._follow(thread.key, work, frames, at_ns, is_first_tick)
            except BadMemory:
                again = True
            if work.set_aside:
                again |= self._check_set_aside(work, at_ns)
        return labels, again

    def forget(self, thread: int, at_ns: int) -> None:
        """The thread has ended, and with it whatever it worked on."""
        if work := self._work.pop(thread, None):
            for instance in filter(None, (work.current, *work.set_aside.values())):
                self._log.end(instance.key, at_ns)

    def end_process(self, at_ns: int, exit_code: int | None) -> None:
        while self._work:
            _, work = self._work.popitem()
            for instance in filter(None, (work.current, *work.set_aside.values())):
                self._log.end(instance.key, at_ns, is_cut_off(instance.recogniser.kind, exit_code))

    def _follow(
        self, thread: int, work: _Work, frames: Sequence[ControlFrame], at_ns: int, is_first_tick: bool
    ) -> None:
        """Makes the instance that the frames are in, if any, the current one."""
        previous, found = work.current, None
        for candidate in self._finder.candidates(frames) if frames else ():
            if found := self._instance(thread, work, candidate, at_ns, is_first_tick):
                break
        if found is previous:
            return
        if previous:
            is_replaced = found is not None and (
                found.subject == previous.subject or found.call.frame.cfp == previous.call.frame.cfp
            )
            if not is_replaced and len(work.set_aside) < _MAX_SET_ASIDE and self._is_under_way(previous):
                previous.alive_ns = at_ns
                work.set_aside[previous.subject] = previous
                if found is None:
                    self._log.switch(thread, None, at_ns)
            else:
                self._end(previous, at_ns)
        work.current = found

    def _instance(
        self, thread: int, work: _Work, candidate: Candidate, at_ns: int, is_first_tick: bool
    ) -> _Instance | None:
        recogniser, call, naming = candidate
        subject = recogniser.subject(call)
        is_current = work.current is not None and work.current.subject == subject
        known = work.current if is_current else work.set_aside.get(subject)
        namer = naming.frame.receiver if naming else 0
        if known is None or namer not in (0, known.namer):
            description = recogniser.describe(self._finder.values, subject, naming)
            if description is None:
                return None
            if known is None or known.description.stamp != description.stamp:
                if stale := work.set_aside.pop(subject, None):
                    self._end(stale, stale.alive_ns)
                name = self._bounded(description)
                key = self._log.begin(thread, at_ns, name, recogniser.kind, description.detail, is_first_tick)
                return _Instance(key, recogniser, call, subject, description, namer)
            known.namer = namer
            if not known.description.is_final:
                known.description = description
                self._log.rename(known.key, self._bounded(description), description.detail)
        if not is_current:
            del work.set_aside[subject]
            self._log.switch(thread, known.key, at_ns)
        known.call = call
        return known

    def _bounded(self, description: Description) -> str:
        """Anyone can request any path, and each name is a series on a server that takes uploads."""
        name = description.name
        if not description.is_final and name not in self._provisional_names:
            if len(self._provisional_names) >= _MAX_PROVISIONAL_NAMES:
                return OTHER_PATHS
            self._provisional_names.add(name)
        return name

    def _check_set_aside(self, work: _Work, at_ns: int) -> bool:
        """A fiber can be resumed and finish between two ticks. False if none is left to check."""
        for subject in list(islice(work.set_aside, _CHECKS_PER_TICK)):
            instance = work.set_aside.pop(subject)
            if instance.alive_ns == at_ns or self._is_under_way(instance):
                instance.alive_ns = at_ns
                work.set_aside[subject] = instance
            else:
                self._end(instance, at_ns if len(work.set_aside) < _CHECKS_PER_TICK else instance.alive_ns)
        return bool(work.set_aside)

    def _is_under_way(self, instance: _Instance) -> bool:
        call = instance.call
        try:
            return (
                call.locals.is_on_stack(call.frame)
                and instance.recogniser.subject(call.as_it_is_now()) == instance.subject
            )
        except BadMemory:
            return False

    def _end(self, instance: _Instance, at_ns: int) -> None:
        description = instance.description
        if not description.is_final:
            with suppress(BadMemory):
                ended = instance.recogniser.describe_ended(self._finder.values, instance.subject, description)
                self._log.rename(instance.key, self._bounded(ended), ended.detail)
        self._log.end(instance.key, at_ns)
