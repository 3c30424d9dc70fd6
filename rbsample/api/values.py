"""The values that the API gives. Later versions may add fields."""

from collections.abc import Mapping
from dataclasses import dataclass

from rbsample.profile import frames


@dataclass(frozen=True, slots=True, kw_only=True)
class Frame:
    """One level of a stack."""

    name: str  # as Ruby 3.4 prints it: "block in Foo#each"
    path: str  # "" where there is none, as in a C method
    line: int  # 0 where unknown
    kind: str  # "ruby", "c", "native", "gc", or "marker" where frames could not be read


@dataclass(frozen=True, slots=True, kw_only=True)
class Thread:
    """What a thread was doing at one moment."""

    pid: int
    tid: int  # of its OS thread, 0 where unknown
    name: str  # "" if it has none
    state: str  # "running", "native", "gvl-wait" or "blocked"; in a snapshot also "stopped"
    frames: tuple[Frame, ...]  # innermost first, as in a Ruby backtrace
    operation: str = ""  # the name of its request, job or test
    query: str = ""  # the SQL in flight, without its literals
    waits_on: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Sample:
    """One or more ticks in a row at which a thread looked the same."""

    thread: Thread
    start: float  # seconds since sampling began
    duration: float  # the seconds that it stands for; use this for shares
    count: int  # of ticks
    tags: Mapping[str, str]


def public_frame(frame: frames.Frame) -> Frame:
    return Frame(name=frame.name, path=frame.path, line=frame.line, kind=frame.kind.value)
