"""Reads the GC statistics of a process, and of those that descend from it, again and again."""

import time
from contextlib import suppress
from typing import NamedTuple

from rbsample.errors import AttachError
from rbsample.profile.gc import GcReading
from rbsample.ruby.attach.discovery import Progress, attach, has_ruby
from rbsample.ruby.heap.objspace import HeapUnreadable, Objspace
from rbsample.ruby.heap.statistics import gc_reading, resident_bytes
from rbsample.sampling.processes.attaching import attach_patiently
from rbsample.target.memory import BadMemory, TargetGone
from rbsample.target.process import LiveProcess

MAX_PROCESSES = 512


class ProcessStat(NamedTuple):
    pid: int
    gc: dict[str, int]  # GC.stat
    reading: GcReading
    heap_bytes: int


def core_stat(
    path: str, executable: str | None, force_version: str | None, progress: Progress
) -> ProcessStat:
    from rbsample.target.coredump.file import CoreFile

    with CoreFile(path, executable) as core:
        return _stat(Objspace(attach(core, force_version, progress)))


class GcMonitor:
    def __init__(self, pid: int, subprocesses: bool, force_version: str | None, warn: Progress) -> None:
        self.pid = pid
        self._subprocesses = subprocesses
        self._force_version = force_version
        self._warn = warn
        self._processes = {pid: LiveProcess(pid)}
        self._objspaces: dict[int, Objspace] = {}
        self._warned: set[int] = set()
        try:
            self._objspaces[pid] = Objspace(attach_patiently(self._processes[pid], force_version, warn))
        except AttachError:
            # With its subprocesses, the process itself may be a shell or a supervisor.
            if not (subprocesses and self.read()):
                self.close()
                raise

    @property
    def is_over(self) -> bool:
        return not self._processes

    def read(self) -> list[ProcessStat]:
        """Of each process that is a Ruby at present."""
        stats = []
        due = list(self._processes.values())
        for process in due:  # which grows
            if stat := self._read(process):
                stats.append(stat)
            if not process.is_alive():
                self._objspaces.pop(process.pid, None)
                self._processes.pop(process.pid).close()
            elif self._subprocesses:
                due += filter(None, map(self._follow, process.children()))
        return stats

    def close(self) -> None:
        for process in self._processes.values():
            process.close()

    def _follow(self, pid: int) -> LiveProcess | None:
        if pid in self._processes:
            return None
        if len(self._processes) >= MAX_PROCESSES:
            self._warn_once(0, f"Only {MAX_PROCESSES} processes are followed at a time; others are left out.")
            return None
        try:
            self._processes[pid] = LiveProcess(pid)
        except AttachError as error:
            if "permission" in error.message:
                self._warn_once(pid, f"A subprocess is left out. {error.message}")
        return self._processes.get(pid)

    def _read(self, process: LiveProcess) -> ProcessStat | None:
        with suppress(BadMemory, TargetGone):
            objspace = self._objspaces.pop(process.pid, None)
            if not (objspace and objspace.is_current()):  # as after an exec
                objspace = self._attach(process)
            if objspace:
                self._objspaces[process.pid] = objspace
                return _stat(objspace)
        return None

    def _attach(self, process: LiveProcess) -> Objspace | None:
        try:
            if has_ruby(process):
                return Objspace(attach(process, self._force_version, self._warn, may_be_booting=True))
        except HeapUnreadable as error:
            self._warn_once(process.pid, error.message)
        except AttachError:
            pass  # it may still be starting, and is tried again at the next reading
        return None

    def _warn_once(self, pid: int, message: str) -> None:
        if pid not in self._warned:
            self._warned.add(pid)
            self._warn(message)


def _stat(objspace: Objspace) -> ProcessStat:
    target, state = objspace.vm.target, objspace.state()
    reading = gc_reading(state, resident_bytes(target), time.monotonic_ns(), target.pid)
    return ProcessStat(
        target.pid, state.stat, reading, state.stat["heap_allocated_pages"] * objspace.page_size
    )
