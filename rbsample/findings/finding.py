"""One thing that is wrong, in words and figures."""

import re
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from rbsample.profile.figures import shortened
from rbsample.profile.text import escape_control_chars

# Text from a target has no control characters, so these two can mark it.
_QUOTED = re.compile("\x02([^\x03]*)\x03")
_LONGEST_QUOTE = 160


def quoted(text: str) -> str:
    """Marks the target's own text within a sentence, so that a format can keep it from being markup."""
    return f"\x02{shortened(escape_control_chars(text), _LONGEST_QUOTE)}\x03"


def pieces(sentence: str) -> list[str]:
    """Our words and the target's by turns, beginning with ours."""
    return _QUOTED.split(sentence)


def plain(sentence: str) -> str:
    return "".join(pieces(sentence))


class View(Enum):
    OPERATIONS = "operations"
    WAITS = "waits"  # the ranking of queries, calls and holders of the GVL
    LINES = "lines"
    ALLOCATIONS = "allocations"
    MEMORY = "memory"
    THREADS = "threads"


class Proof(NamedTuple):
    """Which samples bear a finding out, and how to look at them."""

    view: View
    operation: str = ""
    instance: int = 0  # key of Profile.operations
    state: str = ""  # of SAMPLE_STATES
    pid: int = 0
    wait: str = ""  # a query, a call, or a holder of the GVL


@dataclass
class Finding:
    """Its sentences may hold `quoted` text."""

    kind: str
    summary: str
    evidence: list[str]
    advice: str
    proof: Proof
    operation: str = ""
    line: str = ""  # the app's own, as `path:line`
    cost_ns: int = 0  # of threads' time, with the waits that it causes
    cost_bytes: int = 0
    is_outage: bool = False  # its cost has no end, so it goes before the others
    details: dict[str, str | int] = field(default_factory=dict)  # what programs may want of this kind
