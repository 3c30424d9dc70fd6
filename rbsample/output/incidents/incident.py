"""Something that went wrong in one process."""

from dataclasses import dataclass, field
from enum import Enum

from rbsample.profile.model import Process
from rbsample.profile.operations import Operation
from rbsample.profile.snapshot import Snapshot


class Cause(Enum):
    """Where a process shows several at once, an earlier one explains the later."""

    OUT_OF_MEMORY = "out-of-memory"
    DIED = "died"
    DEADLOCK = "deadlock"
    MEMORY = "memory"
    SLOW = "slow"
    SATURATED = "saturated"

    @property
    def rank(self) -> int:
        return list(Cause).index(self)


@dataclass
class Incident:
    """Times count from 1970."""

    cause: Cause
    key: int  # of its process in the recording
    process: Process
    at_ns: int  # when it was noticed
    since_ns: int  # when it began
    facts: str = ""  # a sentence, which holds none of the target's text
    operations: dict[int, Operation] = field(default_factory=dict)  # by key
    snapshot: Snapshot | None = None
    no_snapshot: str = ""  # why there is none
    also: list[str] = field(default_factory=list)  # the facts of what else the process showed

    def absorb(self, other: "Incident") -> None:
        if other.cause.rank < self.cause.rank:
            self.also.append(self.facts)
            self.cause, self.facts, self.process = other.cause, other.facts, other.process
            self.operations = other.operations or self.operations
        elif other.cause is self.cause:
            self.operations |= other.operations
        else:
            self.also.append(other.facts)
        self.since_ns = min(self.since_ns, other.since_ns)
