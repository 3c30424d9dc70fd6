"""What frames, threads and processes are called, and which frames count as the same."""

import re
from collections import Counter
from collections.abc import Collection
from posixpath import basename

from rbsample.profile.analysis.origins import short_path
from rbsample.profile.frames import Frame, Kind
from rbsample.profile.model import Process, Profile, Thread

C_SUFFIX = " [c function]"
NATIVE_SUFFIX = " [native]"
UNKNOWN_PATH = "(unknown)"

# Each process compiles a Rails template under a name of its own, which ends in a hash and an object id.
_TEMPLATE_ID = re.compile(r"(?<=[a-z])___?\d{6,20}_\d{1,20}$")
_SUFFIXES = {Kind.C_METHOD: C_SUFFIX, Kind.NATIVE: NATIVE_SUFFIX}


def display_name(frame: Frame) -> str:
    return frame.name + _SUFFIXES.get(frame.kind, "")


def file_of(frame: Frame) -> str:
    """The source file; for native code without one, the binary's name; or nothing."""
    if not frame.path and frame.code:
        return basename(frame.code.binary)
    return "" if frame.path == UNKNOWN_PATH else frame.path


def place(frame: Frame, short: bool = True) -> str:
    """`path:line`, or as much of it as is known."""
    path = file_of(frame)
    if short:
        path = basename(path) if frame.kind is Kind.NATIVE else short_path(path)
    return f"{path}:{frame.line}" if path and frame.path and frame.line else path


def names_its_place(frame: Frame) -> bool:
    """True of the frames that --blame adds, such as `app/models/issue.rb:41, in ActiveRecord`."""
    return bool(frame.path) and frame.name.partition(", in ")[0] == place(frame)


def name_and_place(frame: Frame) -> str:
    if names_its_place(frame):
        return frame.name
    return " - ".join(filter(None, (display_name(frame), place(frame))))


def line_of(frame: Frame) -> Frame:
    """One frame for all that run the same line: native frames lose their address."""
    return frame._replace(code=frame.code._replace(offset=0, inlined=False)) if frame.code else frame


def method_of(frame: Frame) -> Frame:
    """One frame for all that run the same method. Its line is the method's first."""
    return line_of(frame)._replace(name=_TEMPLATE_ID.sub("", frame.name), line=frame.first_line)


def order_of(frame: Frame) -> tuple[object, ...]:
    """A key that sorts frames, and is equal only for equal ones."""
    return *frame[:3], frame.kind.value, frame.first_line, frame.code or ()


def process_name(process: Process) -> str:
    if not process.pid:
        return "process"
    return f"process {process.pid} ({process.command})" if process.command else f"process {process.pid}"


def fiber_suffix(thread: Thread) -> str:
    return f" fiber {thread.fiber}" if thread.fiber else ""


def thread_name(thread: Thread) -> str:
    """For a fiber, that of its thread."""
    return f"thread {thread.name}".rstrip() + (f" (tid {thread.tid})" if thread.tid else "")


def threads_and_fibers(profile: Profile, keys: Collection[int]) -> tuple[int, int]:
    """How many of those keys stand for each."""
    fibers = sum(bool(profile.threads[key].fiber) for key in keys)
    return len(keys) - fibers, fibers


def thread_names(profile: Profile) -> dict[int, str]:
    """A name for each thread and each scheduler's fiber, by key, that no other has."""
    names = {}
    uses: Counter[str] = Counter()
    for key, thread in profile.threads.items():
        name = thread_name(thread) + fiber_suffix(thread)
        uses[name] += 1  # Ruby threads share OS threads under M:N, and take over those of dead ones
        names[key] = name if uses[name] == 1 else f"{name} #{uses[name]}"
    return names
