"""Finds the operation and the query on one stack."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from rbsample.operations.frameworks import recognisers
from rbsample.operations.queries import QUERY_METHODS, query_of
from rbsample.operations.recogniser import Call, Description, Recogniser
from rbsample.operations.vocabulary import Vocabulary
from rbsample.operations.waiting import POOL_METHODS
from rbsample.profile.frames import Frame
from rbsample.profile.operations import REQUEST
from rbsample.ruby.locals import ControlFrame, Locals, Scope
from rbsample.ruby.objects.values import Values
from rbsample.ruby.vm import Vm
from rbsample.target.memory import BadMemory

_MAX_WATCHED = 4096
_MAX_CANDIDATES = 8  # of one stack, that turn out to be no operation


class Candidate(NamedTuple):
    """A call that may be an operation."""

    recogniser: Recogniser
    call: Call
    naming: Call | None


class _Code(NamedTuple):
    recogniser: Recogniser | None
    scope: Scope


class Finder:
    def __init__(self, vm: Vm, vocabulary: Vocabulary, show_secrets: bool = False) -> None:
        self._target = vm.target
        self._vocabulary = vocabulary
        self._recognisers = recognisers(vocabulary.knows, show_secrets)
        naming_methods = (each.naming_methods for each in self._recognisers)
        self._named_methods = QUERY_METHODS.union(POOL_METHODS, *naming_methods)
        self.values = Values(vm)
        self.locals = Locals(vm.objects, vm.ids)
        self._watched: dict[tuple[int, str], _Code] = {}

    def watches(self, frame: Frame, iseq: int) -> bool:
        """Whether any answer depends on calls of this code. The other methods need only such frames."""
        self._watched.pop((iseq, frame.name), None)  # the address may have held other code
        code = self._code(frame, iseq)
        handles_requests = bool(code and code.recogniser and code.recogniser.kind == REQUEST)
        self._vocabulary.add_code(self._target, frame.path, handles_requests)
        return code is not None

    def is_middleware(self, frame: Frame, iseq: int) -> bool:
        """Then a call tells nothing new if its first argument is that of the middleware around it."""
        code = self._code(frame, iseq)
        is_middleware = bool(code and code.recogniser and code.recogniser.is_middleware)
        return is_middleware and frame.name not in self._named_methods

    def candidates(self, frames: Sequence[ControlFrame]) -> Iterator[Candidate]:
        """Best first: the outermost, so that a request made by a test is part of that test."""
        deferred: list[Candidate] = []
        count = 0
        for at, frame in enumerate(frames):
            code = self._code(frame.frame, frame.iseq)
            if not (code and code.recogniser):
                continue
            naming = self._first_call(frames[at:], code.recogniser.naming_methods)
            candidate = Candidate(code.recogniser, Call(frame, code.scope, self.locals), naming)
            if code.recogniser.yields_to_inner:
                deferred.append(candidate)
                continue
            yield candidate
            if (count := count + 1) == _MAX_CANDIDATES:
                break
        yield from reversed(deferred)

    def operation(self, frames: Sequence[ControlFrame]) -> tuple[str, Description] | None:
        """Its kind and description."""
        for recogniser, call, naming in self.candidates(frames):
            subject = recogniser.subject(call)
            if description := recogniser.describe(self.values, subject, naming):
                return recogniser.kind, description
        return None

    def query(self, frames: Sequence[ControlFrame]) -> str:
        call = self._first_call(reversed(frames), QUERY_METHODS)
        return query_of(self.values, call) if call else ""

    def _first_call(self, frames: Iterable[ControlFrame], names: frozenset[str]) -> Call | None:
        for frame in frames:
            if frame.frame.name in names:
                code = self._code(frame.frame, frame.iseq)
                return code and Call(frame, code.scope, self.locals)
        return None

    def _code(self, frame: Frame, iseq: int) -> _Code | None:
        code = self._watched.get((iseq, frame.name))
        if code or not iseq:
            return code
        scope = partial(self.locals.scope, iseq)
        try:
            recogniser = next((each for each in self._recognisers if each.watches(frame, scope)), None)
            if recogniser is None and frame.name not in self._named_methods:
                return None
            code = _Code(recogniser, scope())
        except BadMemory:
            return None
        if len(self._watched) >= _MAX_WATCHED:
            self._watched.clear()
        self._watched[iseq, frame.name] = code
        return code
