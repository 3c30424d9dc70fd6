"""Finds the server of a process, and reads its load again and again."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property

from rbsample.operations.servers.puma import Puma
from rbsample.operations.servers.server import Server, StartOf
from rbsample.operations.servers.sidekiq import Sidekiq
from rbsample.operations.servers.unicorn import Unicorn
from rbsample.profile.servers import Load
from rbsample.ruby.heap.objspace import HeapUnreadable
from rbsample.ruby.locals import ControlFrame, Locals
from rbsample.ruby.stack.names import calls_of
from rbsample.ruby.stack.reader import StackReader
from rbsample.ruby.vm import Vm
from rbsample.target.memory import BadMemory
from rbsample.target.proc.listeners import Listener, backlog_of, listeners_of
from rbsample.target.process import LiveProcess

Backlogs = dict[tuple[Listener, ...], int]  # that were read at this moment, for workers that share them

_SERVERS = (Puma, Unicorn, Sidekiq)
_MAX_THREADS = 1000
_FIGURES = range(-1, 1 << 62)


class Gauge:
    def __init__(self, vm: Vm) -> None:
        self._vm = vm
        self._server: Server | None = None
        self._frames: dict[int, ControlFrame] = {}  # by thread: its call of the server's method
        self._misses: dict[int, int] = {}  # by thread: how many readings in a row have had no such call

    def read(
        self, threads: Iterable[tuple[int, str]], command: str, start_of: StartOf, backlogs: Backlogs
    ) -> Load | None:
        """`threads` are addresses and names. None if the process runs no server, or it can't be read now."""
        threads = list(threads)
        if not (server := self._server or self._recognise(threads, command)):
            return None
        addresses = [address for address, name in threads if server.may_run_on(name, command)][:_MAX_THREADS]
        self._frames = {it: frame for it in addresses if (frame := self._frame_of(server, it))}
        self._misses = {it: self._misses.get(it, 0) + 1 for it in addresses if it not in self._frames}
        with suppress(BadMemory, HeapUnreadable):
            if self._frames:
                load = server.load(list(self._frames.values()), start_of)
                if load.busy >= 0 and all(figure in _FIGURES for figure in load[1:]):
                    return self._with_backlog(load, backlogs) if server.listens else load
        return None

    def _recognise(self, threads: list[tuple[int, str]], command: str) -> Server | None:
        found = (each for _, name in threads for each in _SERVERS if each.may_run_on(name, command))
        self._server = kind(self._vm) if (kind := next(found, None)) else None
        return self._server

    def _frame_of(self, server: Server, thread: int) -> ControlFrame | None:
        """Found anew if the GC has moved its receiver. One that is not there is sought ever less often."""
        if (known := self._frames.get(thread)) and self._locals.is_on_stack(known):
            return known
        vm, misses = self._vm, self._misses.get(thread, 0)
        with suppress(BadMemory):
            if not misses & (misses - 1):
                context = vm.word("thread.context", thread) if vm.layout.has("thread.context") else thread
                frames = calls_of(self._stacks.read_outermost(context, server.depth))
                return next((each for each in frames if each.frame.name == server.method), None)
        return None

    def _with_backlog(self, load: Load, backlogs: Backlogs) -> Load:
        if not (listeners := self._listeners):
            return load
        if listeners not in backlogs:
            backlogs[listeners] = backlog_of(self._vm.target.pid, listeners)
        return load._replace(backlog=backlogs[listeners], socket=listeners[0].inode)

    @cached_property
    def _listeners(self) -> tuple[Listener, ...]:
        """A server has bound its sockets before it enters its loop."""
        target = self._vm.target
        return tuple(listeners_of(target.pid)) if isinstance(target, LiveProcess) else ()

    @cached_property
    def _stacks(self) -> StackReader:
        return StackReader(self._vm)

    @cached_property
    def _locals(self) -> Locals:
        return Locals(self._vm.objects, self._vm.ids)
