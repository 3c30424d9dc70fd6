"""Which code the recognisers watch, and the calls of it on one stack, read in plain Python."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from rbsample.operations.clients import clients
from rbsample.operations.frameworks import recognisers
from rbsample.operations.links import links
from rbsample.operations.recogniser import Copies, Paths, Recogniser
from rbsample.operations.requests import names_of
from rbsample.operations.vocabulary import Vocabulary
from rbsample.operations.waiting import Waiting
from rbsample.profile.frames import Frame
from rbsample.profile.operations import REQUEST
from rbsample.ruby.locals import ControlFrame, Locals, Scope
from rbsample.ruby.paths import Kind, Step, follow
from rbsample.ruby.vm import Vm
from rbsample.target.elf.binary import Binary
from rbsample.target.memory import BadMemory
from rbsample.target.proc.waits import Waits
from rbsample.target.process import LiveProcess

_MAX_CANDIDATES = 32  # watched frames of one stack that are looked at
_NO_SCOPE = Scope((), 0, False, 0)  # a C method's


class Recognisers:
    """One serves a process and its relatives."""

    def __init__(self, show_secrets: bool = False) -> None:
        self.vocabulary = vocabulary = Vocabulary()
        self.knows = None if show_secrets else vocabulary.knows
        namer = partial(names_of, knows=vocabulary.knows, show_secrets=show_secrets)
        self.all = *recognisers(namer), *clients(vocabulary.knows), *links()
        self.clues = tuple({clue for each in self.all for clue in each.clues})
        self._families: WeakKeyDictionary[Binary, Recognisers] = WeakKeyDictionary()
        self._is_taken = False

    @cached_property
    def by_type(self) -> dict[type[Recogniser], Recogniser]:
        return {type(each): each for each in self.all}

    def of_family(self, vm: Vm) -> "Recognisers":
        """Each program has its own words, which its forks share."""
        binary = vm.findings.binary
        if binary is not None and binary not in self._families:
            self._families[binary] = Recognisers(show_secrets=self.knows is None) if self._is_taken else self
            self._is_taken = True
        return self if binary is None else self._families[binary]


class Watched(NamedTuple):
    recogniser: Recogniser
    scope: Scope


class Found(NamedTuple):
    """A call that is under way."""

    identity: tuple[Any, ...]
    recogniser: Recogniser
    frame: ControlFrame
    copies: Copies


class Finder:
    def __init__(self, vm: Vm, recognisers: Recognisers, is_sampling: bool = False) -> None:
        self._target = target = vm.target
        self.recognisers = recognisers = recognisers.of_family(vm)
        self.values = vm.values
        self.locals = Locals(vm.objects, vm.ids)
        is_live = isinstance(target, LiveProcess)
        self.waits = Waits(target.pid, vm.memory, recognisers.knows, is_sampling) if is_live else None
        self.waiting = Waiting(vm, self.waits)

    def learn_file(self, path: str) -> None:
        """Code of this file was on a stack, so its words are the program's own."""
        self.recognisers.vocabulary.add_code(self._target, path, handles_requests=False)

    def watched(self, frame: Frame, iseq: int) -> Watched | None:
        clues = self.recognisers.clues
        if not (frame.name.endswith(clues) or frame.path.endswith(clues)):
            return None
        scope: Callable[[], Scope] = cache(partial(self.locals.scope, iseq)) if iseq else lambda: _NO_SCOPE
        with suppress(BadMemory):
            for recogniser in self.recognisers.all:
                if recogniser.watches(frame, scope):
                    self.recognisers.vocabulary.add_code(self._target, frame.path, recogniser.kind == REQUEST)
                    return Watched(recogniser, scope())
        return None

    def calls(self, frames: Sequence[ControlFrame]) -> Iterator[Found]:
        """Outermost first. Raises BadMemory."""
        families, candidates = set(), 0
        for frame in frames:
            watched = self.watched(frame.frame, frame.iseq)
            self.learn_file(frame.frame.path)
            if not watched or watched.recogniser.family in families or candidates == _MAX_CANDIDATES:
                continue
            candidates += 1
            recogniser = watched.recogniser
            read_local = cache(partial(self._local, frame, watched.scope))
            identity = self._follow(recogniser.identity, frame, read_local)
            if next(iter(identity.values())):
                families.add(recogniser.family or None)
                copies = identity | self._follow(recogniser.details, frame, read_local)
                yield Found((recogniser, frame.cfp, *identity.values()), recogniser, frame, copies)

    def last_look(self, found: Found) -> Copies | None:
        """At a call that has ended."""
        recogniser = found.recogniser
        with suppress(BadMemory):
            if recogniser.afterwards:
                paths = {**recogniser.identity, **recogniser.details, **recogniser.afterwards}
                return self._follow(paths, found.frame, lambda _: found.copies["subject"])
        return None

    def _follow(self, paths: Paths, frame: ControlFrame, read_local: Any) -> dict[str, Any]:
        return {name: follow(self.values, path, frame.receiver, read_local) for name, path in paths.items()}

    def _local(self, frame: ControlFrame, scope: Scope, step: Step) -> int:
        if step.kind is Kind.ARGUMENT:
            return self.locals.argument(frame, step.position, step.callers)
        place = scope.place_of(step.name)
        return 0 if place is None else self.locals.own_values(frame, len(scope.names))[place]
