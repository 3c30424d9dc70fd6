"""The interface of the tick, which the compiled core and its Python twin both have.

The core copies and unwinds stacks, and knows nothing but offsets. It gives code an id, and a stack a node.
It reports only what has changed, and returns to Python only when something must be read before it goes away.
"""

import struct
from typing import NamedTuple, Protocol

from rbsample._core import choose_core
from rbsample.ruby.stack.code_cache import NewCode, NewOwner
from rbsample.ruby.stack.offsets import Offsets
from rbsample.target.fingerprint import Fingerprint

# Each row is a kind and three numbers. What the rows before a TICK say holds from that tick on.
ROW = struct.Struct("<qqqq")
TICK = 0  # its slot: the number of periods since the start
SAMPLE = 1  # a thread's key, its node and its status
NOTICE = 2  # a thread's key, and an index into the notices
THREAD_GONE = 3  # its key
PROCESS_GONE = 4  # its key: it has exited, shut its VM down or become another program

UNSAMPLED, UNREADABLE_NODE, EMPTY_NODE = -2, -1, 0

# A status is that of rbsample.profile.samples, with these above it.
CPU_WAIT = 16  # it could run, but has no CPU
IN_GC = 32
GC_MODE_SHIFT = 6

# Why there is a notice.
DESCRIBE = 1  # the thread is new, or has another name or id
READ_TAGS = 2
WATCHED = 4  # its watched frames have changed, it has newly blocked, or `wake` asked for it
ALL_FRAMES = 8

RECORD_BYTES = 256  # of a perf ring's newest records

COUNTERS = (
    "cache_misses",
    "cache_rechecks",
    "retries",
    "cpu_moves",
    "running_reads",
    "remote_reads",  # of running threads, from another CPU
    "over_budget",  # ticks left out, so as not to take too much of a CPU
    "held_ns",
    "longest_hold_ns",
    "unlisted",  # ticks at which a list of threads could not be read
    "unfilled_frames",  # left off a stack, since Ruby 2 was in the middle of pushing them
)


class Settings(NamedTuple):
    period_ns: int
    start_ns: int  # by time.monotonic_ns, as are all times here
    keeps_off: bool = False  # the target's CPUs
    has_own_thread: bool = False  # whose time slice it may shorten, and on which it takes tick after tick
    reads_tags: bool = False
    watches: bool = False
    wants_frames: bool = False  # a notice with all the frames of each thread that it reads
    captures: bool = False  # calls Delegate.capture
    longest_tick_ns: int = 10_000_000_000  # of one process; its threads that are left by then are unreadable


class Notice(NamedTuple):
    thread: int
    process: int
    address: int  # of the rb_thread_t
    home: int
    tid: int
    status: int
    reasons: int
    capture: int  # what Delegate.capture gave
    stores: bytes  # for each fiber, the two words that lead to its tags
    tags: bytes | None  # the spans of `set_tags`, as they were at the tick
    frames: bytes  # packed RawFrames: all, or those that are watched or not yet named
    gc: bytes
    displaced: bytes = b""  # what `displace` would have given, if the core repeated it in place of the hook


class Output(NamedTuple):
    """The compiled core gives plain tuples, of this and of all in it."""

    rows: bytes
    nodes: bytes  # three words each: the parent, the code and the pc. Their ids count on from 1.
    owners: list[NewOwner]
    codes: list[NewCode]
    notices: list[tuple[object, ...]]
    failures: dict[str, int]  # why reads were retried


class Delegate(Protocol):
    """What the core asks Python about a process, always at normal priority."""

    def read(self, spans: bytes) -> bytes | None:
        """The packed spans, up to the first that can't be read. None if the process has gone."""

    def host_tid(self, tid: int) -> int:
        """Our number for a thread, or 0."""

    def fiber_offsets(self, fiber: int, context: int) -> int:
        """That of a fiber's context, shifted by 32 bits, and that of its resumer. 0 if they are not known."""

    def call_kind(self, identifier: int) -> int: ...

    def is_alive(self) -> bool:
        """Asked only when there has been time for another process to get its pid."""

    def capture(self, vm_stack: int, tid: int, cpu: int) -> int:
        """The capture hook, for a thread that has just been copied. `cpu` is -1 unless it runs.

        `vm_stack` is the base of its Ruby stack, at which a copy of its C stack can stop.
        It may call the core's last three methods. It returns a number for the notice, or 0 if it got nothing.
        """


class Core(Protocol):
    """Made, used and closed on one thread, but for `interrupt`."""

    def add_process(
        self,
        key: int,
        pid: int,
        family: int,
        offsets: Offsets,
        delegate: Delegate,
        reads_by_callback: bool,
        /,
    ) -> None:
        """`pid` is 0 for a core file. Processes of one family are forks of each other."""

    def remove_process(self, key: int, /) -> None: ...

    def defer_naming(self, key: int, microseconds: int, /) -> None:
        """Lets the process's new code wait this long for its names, unless its owner is new and young."""

    def run(self, until_ns: int, end_slot: int, births_from_ns: int, births_every_ns: int, /) -> bool:
        """Takes ticks until either limit, or until Python is needed.

        If `births_every_ns` is not 0, it also returns, with True, when the system has handed out a new pid.
        """

    def tick(self) -> None:
        """Takes one now."""

    def interrupt(self) -> None:
        """Ends this run, and every later one."""

    def take(self) -> Output:
        """All since the last."""

    def name_owner(self, owner: int, name: Fingerprint = ..., is_permanent: bool = ..., /) -> bool:
        """Gives a new owner the fingerprint of its name, if that was read. False if it can't be trusted.

        An anonymous class may yet get a name. Any other name is permanent.
        """

    def watch(self, code: int, first_local: int, /) -> None:
        """Asks for notices of this code's frames. `first_local` is that variable's distance below ep."""

    def discard(self, code: int, /) -> None:
        """For code that could not be named. If it is met again, it gets another id."""

    def set_tags(self, process: int, address: int, spans: bytes, data: bytes | None, /) -> None:
        """Gives a thread's tags their fingerprint, or None if they must be read again."""

    def wake(self, process: int, address: int, wants_notice: bool, /) -> None:
        """Has a thread read at the next tick, even if it is idle."""

    def forget(self) -> None:
        """Empties the caches. Ids of code and nodes start again, and the next tick reports every thread."""

    def counters(self) -> dict[str, int]: ...

    def close(self) -> None: ...

    def move_to_thread(self) -> bool:
        """Moves us to the CPU of the thread that is being captured, at normal priority."""

    def recopy(self) -> bool:
        """Copies that thread again. False if it could not, or the thread has taken or left the GVL."""

    def displace(self, ring: int, page_size: int, sp_at: int, stack_size: int, limit: int, /) -> bytes | None:
        """Copies that thread again from its CPU. Gives a perf ring's newest RECORD_BYTES, then its C stack.

        The ring is one page, written backward, at an address of ours. The stack pointer is at `sp_at` in it.
        A core that stays on the CPU between ticks may repeat this in place of calling the hook, while fewer
        than `limit` bytes have been written. Unless that is 0, the ring must last until the hook is next
        called or the run ends.
        """


def open_core(settings: Settings) -> Core:
    if compiled := choose_core().compiled:
        core: Core = compiled.Core(settings)
        return core
    from rbsample.sampling.twin.core import PythonCore

    return PythonCore(settings)
