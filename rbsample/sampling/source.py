"""Where ticks come from: the compiled core, or a loop around the plain reader."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from rbsample._core import choose_core
from rbsample.operations.finder import Recognisers
from rbsample.operations.recogniser import Call
from rbsample.profile.frames import WAITING_FOR_CPU, Frame
from rbsample.profile.model import Labels, Thread
from rbsample.profile.samples import CPU_WAIT, GC_MODE_SHIFT, IN_GC
from rbsample.profile.stacks import Stacks
from rbsample.ruby.gc import GC_LEAVES
from rbsample.ruby.vm import Vm
from rbsample.sampling.lanes import Lanes

if TYPE_CHECKING:
    from rbsample.native.mixed_sample import MixedSample
    from rbsample.native.sampler import NativeSampler

GONE = -1  # in place of a stack

_REFRESHED_THREADS = 32  # at a time


class Settings(NamedTuple):
    period_ns: int
    start_ns: int  # by time.monotonic_ns, as are all times here
    longest_tick_ns: int = 10_000_000_000  # of one process; its threads that are left by then are unreadable
    keeps_off: bool = False  # the target's CPUs
    has_own_thread: bool = False  # whose time slice it may shorten, and on which it takes tick after tick
    tags: Sequence[str] = ()
    recognisers: Recognisers | None = None
    native: "NativeSampler | None" = None


class Sample(NamedTuple):
    """How a thread looks, until a later tick says otherwise. A field that is None is as it was."""

    thread: int  # its key
    process: int
    stack: int  # an id in Source.stacks, or GONE
    flags: int = 0  # its status, with CPU_WAIT and IN_GC
    wait: str = ""
    allocated: int = 0  # objects, by its process since a thread of it was last seen running
    description: Thread | None = None
    tags: Labels | None = None
    calls: Sequence[Call] | None = None  # those on its stack, outermost first, and those that have ended
    mixed: "MixedSample | None" = None  # its stack with native frames, which are yet to be unwound


class Ticked(NamedTuple):
    """A slot counts periods from the start. A tick that takes long ends in a later one."""

    first_slot: int
    slot: int
    samples: Iterable[Sample]  # of the threads that had changed


class KnownThread(NamedTuple):
    address: int  # of its rb_thread_t
    description: Thread


def leaves_of(flags: int) -> tuple[Frame, ...]:
    """The frames that go on top of Ruby's own."""
    in_gc = (GC_LEAVES[flags >> GC_MODE_SHIFT],) if flags & IN_GC else ()
    return (*in_gc, WAITING_FOR_CPU) if flags & CPU_WAIT else in_gc


class Source(ABC):
    """Made, used and closed on one thread, but for `interrupt`."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.stacks = Stacks()  # which may be replaced between two ticks of `take`
        self.threads: dict[int, KnownThread] = {}  # by key
        self.notes: dict[str, None] = {}  # what the user should know, each once
        self.ended: list[int] = []  # processes that have exited, shut their VM down or become another program
        self._refreshed = 0
        self.lanes: defaultdict[int, Lanes] = defaultdict(Lanes)  # by process

    @abstractmethod
    def add_process(self, key: int, vm: Vm, allocation_counters: Sequence[int] = ()) -> None:
        """The words at those addresses add up to how many objects it has allocated."""

    def remove_process(self, key: int) -> list[int]:
        """Gives the keys of its threads."""
        keys = [thread for thread, known in self.threads.items() if known.description.process == key]
        for thread in keys:
            del self.threads[thread]
        self.lanes.pop(key, None)
        if self.settings.native:
            self.settings.native.remove_process(key)
        return keys

    @abstractmethod
    def run(self, until_ns: int, end_slot: int, births_from_ns: int, births_every_ns: int) -> bool:
        """Takes ticks until either limit, until a process has ended, or until much is waiting to be taken.

        If `births_every_ns` is not 0, it also returns, with True, when the system has handed out a new pid.
        """

    @abstractmethod
    def tick(self) -> None:
        """Takes one now."""

    @abstractmethod
    def take(self) -> Iterator[Ticked]:
        """Each tick since the last call."""

    @abstractmethod
    def interrupt(self) -> None:
        """Ends this run, and every later one."""

    @abstractmethod
    def counters(self) -> Counter[str]: ...

    @abstractmethod
    def close(self) -> None: ...

    def pace(self, period_ns: int, start_ns: int) -> None:
        """After `take`: from now on, slots have another length and count from another start."""
        self.settings = self.settings._replace(period_ns=period_ns, start_ns=start_ns)

    def forget(self, process: int, key: int) -> Sample:
        """Of a thread or a fiber that has gone, by the key that the source gave it."""
        lanes = self.lanes[process]
        known = self.threads.pop(thread := lanes.key_of(key), None)
        lanes.leave(key, known.address if known else 0)
        return Sample(thread, process, GONE)

    def wake(self, thread: KnownThread) -> None:  # noqa: B027
        """Has a thread read at the next tick, even if it is idle."""

    def end_period(self) -> None:  # noqa: B027
        """A chance to forget code that has long gone."""

    def refresh(self) -> None:
        """For what changes with no sign in a stack, such as a name that another thread sets."""
        start = self._refreshed = self._refreshed % max(len(self.threads), 1)
        self._refreshed += _REFRESHED_THREADS
        for thread in islice(self.threads.values(), start, start + _REFRESHED_THREADS):
            self.wake(thread)
        self.retry_captures()

    def retry_captures(self) -> bool:
        """Has the next tick read the threads that still lack a C stack. False if there are none."""
        tids = self.settings.native.missed_tids() if self.settings.native else ()
        missed = [each for each in self.threads.values() if each.description.tid in tids] if tids else []
        for thread in missed:
            self.wake(thread)
        return bool(missed)


def open_source(settings: Settings) -> Source:
    if compiled := choose_core().compiled:
        from rbsample.sampling.compiled.source import CompiledSource

        return CompiledSource(settings, compiled)
    from rbsample.sampling.plain import PlainSource

    return PlainSource(settings)
