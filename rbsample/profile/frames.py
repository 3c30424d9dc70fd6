"""One frame of a stack."""

from enum import Enum
from typing import NamedTuple


class Kind(Enum):
    """What a frame stands for. The values appear in recordings and in JSON output."""

    RUBY = "ruby"
    C_METHOD = "c"  # a Ruby method that is written in C
    NATIVE = "native"
    GC = "gc"
    MARKER = "marker"  # is no code: it says that frames are missing, or why the thread stood still
    GROUP = "group"  # added by a report: a thread, a process, a tag or a folded gem

    __hash__ = object.__hash__  # Enum's own is written in Python, and frames are hashed all the time


class NativeCode(NamedTuple):
    """Where a native frame's instruction lies."""

    binary: str
    build_id: str
    offset: int  # the address as the file itself counts, which is what addr2line takes
    inlined: bool = False  # compiled into the frame that calls it, whose offset it shares


class Frame(NamedTuple):
    """A method and the line it is running. All of its text has been through `escape_control_chars`."""

    name: str
    path: str = ""
    line: int = 0  # 0 where unknown
    kind: Kind = Kind.RUBY
    first_line: int = 0
    code: NativeCode | None = None


UNREADABLE = Frame("(unreadable)", kind=Kind.MARKER)
FRAMES_CUT = Frame("(frames cut)", kind=Kind.MARKER)
NO_FRAMES = Frame("(no Ruby frames)", kind=Kind.MARKER)
WAITING_FOR_CPU = Frame("(waiting for a CPU)", kind=Kind.MARKER)  # tops the stack of a runnable thread
