"""What a framework's recogniser is given, and what it answers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from rbsample.operations.requests import Request
from rbsample.profile.frames import Frame
from rbsample.ruby.locals import ControlFrame, Locals, Scope
from rbsample.ruby.objects.values import Values


class Call(NamedTuple):
    """A call of a watched method that is on a thread's stack."""

    frame: ControlFrame
    scope: Scope
    locals: Locals

    def local(self, name: str) -> int:
        """0 if the method has no such variable. Raises FrameGone if it has returned meanwhile."""
        names = self.scope.names
        if name not in names:
            return 0
        if name == names[0] and self.frame.first_local:
            return self.frame.first_local
        return self.locals.own_values(self.frame, len(names))[names.index(name)]

    def first_argument(self) -> int:
        return self.local(self.scope.names[0]) if self.scope.names else 0

    def as_it_is_now(self) -> "Call":
        """The same call, none of whose variables comes from the copy of the stack."""
        return self._replace(frame=self.frame._replace(first_local=None))


class Description(NamedTuple):
    name: str  # shared by all instances of the same work; empty where it is not known
    detail: str = ""  # tells this instance from others. It is recorded, so it must hold no secret
    stamp: int = 0  # differs between instances whose subjects have the same address
    is_final: bool = True  # False if the name may be improved by `describe_ended`
    request: Request | None = None  # what it was made from, while it is not final


class Recogniser(ABC):
    """Any method may raise BadMemory. One that meets a shape it does not know must not guess."""

    kind: str
    yields_to_inner = False  # an operation that runs inside this one takes its place for that time
    is_middleware = False  # its calls nest, and hand the subject on as their first argument
    naming_methods: frozenset[str] = frozenset()  # inner frames at which `describe` is asked again

    @abstractmethod
    def watches(self, frame: Frame, scope: Callable[[], Scope]) -> bool:
        """Whether an instance lasts as long as a call of this method. Asked once for each piece of code."""

    def subject(self, call: Call) -> int:
        """The object that stands for the instance. This is asked often, so it reads little."""
        return call.frame.receiver

    @abstractmethod
    def describe(self, values: Values, subject: int, naming: Call | None) -> Description | None:
        """None if the call is no operation after all. `naming` is a call of one of `naming_methods`."""

    def describe_ended(self, values: Values, subject: int, earlier: Description) -> Description:
        """Asked once the instance has ended, when its subject may have been collected."""
        return earlier
