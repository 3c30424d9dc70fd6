"""The latest that is known of a thread."""

from dataclasses import dataclass, field
from itertools import count

from rbsample.profile.model import Labels
from rbsample.profile.samples import BLOCKED
from rbsample.ruby.thread import RubyThread, ThreadCopy
from rbsample.target.evidence import Evidence
from rbsample.target.tasks import NOT_RUNNING

# A thread gains a point at each tick that finds it in the same method, and loses some at any other.
_CALM, _CALMEST, _UNREST_PENALTY = 12, 32, 5

next_key = count(1).__next__


@dataclass(eq=False, slots=True)
class Sighting:
    thread: RubyThread
    key: int = field(default_factory=next_key)  # never shared with another thread, even at the same address
    copy: ThreadCopy | None = None
    is_exact: bool = False  # it could not move while it was copied
    tid: int = 0
    name: str = ""
    cpu: int = NOT_RUNNING
    status: int = BLOCKED
    stack: int = 0
    resting: Evidence | None = None  # of `stack`, if that was read while the thread waited
    labels: Labels = ()
    is_described: bool = False  # cleared when the tid or the name changes
    calm: int = 0
    name_due: int = 0

    @property
    def is_calm(self) -> bool:
        """It moves so seldom that a read from another CPU will hardly ever be torn."""
        return self.calm >= _CALM

    def note_stays(self, ticks: int) -> None:
        self.calm = min(self.calm + ticks, _CALMEST)

    def note_move(self) -> None:
        self.calm = max(self.calm - _UNREST_PENALTY, 0)
