"""What a recogniser asks to have copied from a call, and what it makes of the copies."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

from rbsample.operations.requests import Request
from rbsample.profile.frames import Frame
from rbsample.ruby.locals import Scope
from rbsample.ruby.paths import SELF, Path

Paths = Mapping[str, Path]
Copies = Mapping[str, Any]  # what each of those paths led to


class Description(NamedTuple):
    name: str  # shared by all instances of the same work; empty where it is not known
    detail: str = ""  # tells this instance from others. It is recorded, so it must hold no secret
    is_final: bool = True  # False if `improve` may yet give it a better name
    request: Request | None = None  # what it was made from
    fallback: str = ""  # for a name that the app's users may choose: what it is called once there are many


class Recogniser(ABC):
    """It reads no process. A path that meets a shape it does not know leads to None, and that is no name."""

    kind = ""  # of its operations, or the tag that it sets. Empty if it only improves another's
    clues: tuple[str, ...]  # how the label or the path ends of all code that it may watch
    family = ""  # of nested calls of one family, only the outermost counts
    improves = ""  # the family of a call around this one, whose description it can improve
    overrules = False  # it does so even if that is final
    resumes = False  # it goes on with the request of a call that has just ended, if that was seen
    yields_to_inner = False  # an operation that runs inside this one takes its place for that time
    ends_its_process = False  # which may then exit with any code
    yields_to_outer = False  # it sets its tag only if no call around it has

    # Read at every tick: while these stay the same, so does the instance. The first must lead somewhere.
    identity: ClassVar[Paths] = {"subject": SELF.address()}
    details: ClassVar[Paths] = {}  # read once, at the first tick that sees the instance
    # Read with all of those once it has ended, unless it has been improved. They start where the first does.
    afterwards: ClassVar[Paths] = {}

    @abstractmethod
    def watches(self, frame: Frame, scope: Callable[[], Scope]) -> bool:
        """Whether an instance lasts as long as a call of this method. Asked once for each piece of code."""

    def describe(self, copies: Copies) -> Description | None:
        """None if the call is no operation after all."""
        return None

    def improve(self, copies: Copies, earlier: Description) -> Description:
        """That of the call around it, or its own once it has ended."""
        return earlier


class ByName(Recogniser):
    """It watches the methods that it lists, as frames are named."""

    methods: tuple[str, ...]

    def __init__(self) -> None:
        self.clues = tuple(name.replace(".", "#").partition("#")[2] for name in self.methods)

    def watches(self, frame: Frame, scope: Callable[[], Scope]) -> bool:
        return frame.name in self.methods


class Call(NamedTuple):
    """Of a watched method."""

    number: int  # the same at each tick that sees it
    recogniser: Recogniser
    copies: Copies | None = None  # when it is first seen, and perhaps when it has ended
    has_ended: bool = False
