"""Attaches to the Rubies that a selector chooses, as they come and go."""

import signal
import threading
import time
from collections import deque
from itertools import filterfalse
from typing import NamedTuple

from rbsample.errors import AttachError
from rbsample.ruby.attach.discovery import NotRuby, Progress, RubyExiting
from rbsample.ruby.vm import Vm
from rbsample.sampling.host.scanner import Scanner
from rbsample.sampling.host.selector import Selector
from rbsample.sampling.processes.attaching import Attacher, attach_patiently
from rbsample.target.proc import procfs
from rbsample.target.proc.shunned import is_shunned
from rbsample.target.process import LiveProcess

LOOK_SECONDS = 0.5
MAX_PROCESSES = 512

_BOOTING_SECONDS = 10
_SETTLING_SECONDS = 0.3
_RETRY_SECONDS = 300  # one that was left out may have become another Ruby
_YOUNG_SECONDS = 120  # for so long, a server may be booting under its first title
_OLD_TITLES_EVERY = 10  # looks


class Found(NamedTuple):
    process: LiveProcess
    vm: Vm | None  # None for a pid that is no Ruby, but whose subprocesses are wanted
    is_match: bool  # it was searched for, and not given by its pid


class Finder:
    """Searches on a thread of its own, so that a slow attach holds up no tick.

    Whoever takes a process from `found` closes it, and calls `release` once it is no longer that Ruby.
    """

    def __init__(self, selector: Selector, force_version: str | None = None) -> None:
        self.selector = selector
        self.found: deque[Found] = deque()
        self.notes: deque[str] = deque(maxlen=100)
        self.left_out: dict[int, AttachError] = {}  # Rubies that can't be read
        self._force_version = force_version
        self._scanner = Scanner()
        self._followed: dict[int, Vm | None] = {}
        self._booting: dict[int, tuple[LiveProcess, Attacher]] = {}
        self._seen_at: dict[int, float] = {}  # when each Ruby was first seen, or last left out
        self._resting: set[int] = set()  # which are not tried for now
        self._released: deque[tuple[int, AttachError | None]] = deque()
        self._looks = 0
        self._stopping = threading.Event()

    def open_pids(self, progress: Progress, with_subprocesses: bool = False) -> None:
        """Raises for any that can't be read."""
        for pid in filterfalse(is_shunned, self.selector.pids):
            process, vm = LiveProcess(pid), None
            try:
                vm = attach_patiently(process, self._force_version, progress)
            except AttachError as error:
                if not (with_subprocesses and isinstance(error, NotRuby)):
                    process.close()
                    raise
            self._followed[pid] = vm
            self.found.append(Found(process, vm, is_match=False))

    def look(self) -> None:
        if not self.selector.searches:
            return
        while self._released:
            pid, refusal = self._released.popleft()
            if refusal:
                self._leave_out(pid, refusal)
            else:
                self._forget(pid)
                self._scanner.doubt(pid)
        rubies, now = self._scanner.scan(), time.monotonic()
        for pid in self._seen_at.keys() - rubies:
            self._forget(pid)
        self._looks += 1
        for pid in sorted(rubies - self._followed.keys()):  # mostly, parents before their forks
            age = now - self._seen_at.setdefault(pid, now)
            if pid in self._resting:
                if age > _RETRY_SECONDS:
                    self.release(pid)
            elif age < _YOUNG_SECONDS or self._looks % _OLD_TITLES_EVERY == 0:
                self._consider(pid)

    def look_once(self) -> None:
        """Gives those that are booting a moment, and finds no more after that."""
        self.look()
        self._stopping.set()
        deadline = time.monotonic() + _SETTLING_SECONDS
        while self._booting and time.monotonic() < deadline:
            time.sleep(_SETTLING_SECONDS / 10)
            for pid in list(self._booting):
                self._consider(pid)
        for pid, (_, attacher) in list(self._booting.items()):
            self._leave_out(pid, attacher.refusal or AttachError(f"Process {pid} is still starting."))

    def release(self, pid: int, refusal: AttachError | None = None) -> None:
        """With a `refusal`, it is left out for a while. Safe on any thread."""
        self._released.append((pid, refusal))

    def start(self) -> None:
        if self.selector.searches and not self._stopping.is_set():
            threading.Thread(target=self._search, name="finder", daemon=True).start()

    def close(self) -> None:
        self._stopping.set()
        while self.found:
            self.found.pop().process.close()

    def _search(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        while not self._stopping.wait(LOOK_SECONDS):
            try:
                self.look()
            except OSError as error:  # such as too many open files, which may pass
                self.notes.append(f"New processes could not be looked for: {error.strerror}.")

    def _consider(self, pid: int) -> None:
        try:
            if pid in self._booting or self.selector.admits(pid):
                self._attach(pid)
        except AttachError as error:
            self._leave_out(pid, error)
        except Exception as error:  # whatever one process holds, the others are still followed
            self._leave_out(pid, AttachError(f"Process {pid} can't be read: {error!r}."))

    def _attach(self, pid: int) -> None:
        if pid not in self._booting:
            if len(self._followed) >= MAX_PROCESSES:
                raise AttachError(f"Only {MAX_PROCESSES} processes are followed at a time.")
            process = LiveProcess(pid)
            relative = self._followed.get(process.parent_pid)
            self._booting[pid] = process, Attacher(process, self._force_version, self.notes.append, relative)
            self._seen_at[pid] = time.monotonic()
        process, attacher = self._booting[pid]
        if vm := attacher.attempt():
            del self._booting[pid]
            self._followed[pid] = vm
            self.found.append(Found(process, vm, is_match=True))
        elif not process.is_alive():
            self._resting.add(pid)
            self._booting.pop(pid)[0].close()
        elif attacher.refusal and (
            attacher.is_refused or time.monotonic() - self._seen_at[pid] > _BOOTING_SECONDS
        ):
            raise attacher.refusal

    def _leave_out(self, pid: int, error: AttachError) -> None:
        self._forget(pid)
        self._seen_at[pid] = time.monotonic()
        if isinstance(error, RubyExiting):  # as before the exec of a hot restart
            return
        self._resting.add(pid)
        if _is_running(pid) and not isinstance(error, NotRuby):
            self.left_out[pid] = error
            self.notes.append(f"A Ruby is left out. {error.message}")

    def _forget(self, pid: int) -> None:
        for table in (self._followed, self._seen_at, self.left_out):
            table.pop(pid, None)
        self._resting.discard(pid)
        if booting := self._booting.pop(pid, None):
            booting[0].close()


def _is_running(pid: int) -> bool:
    """A zombie has no command line."""
    return bool(procfs.read(f"/proc/{pid}/cmdline"))
