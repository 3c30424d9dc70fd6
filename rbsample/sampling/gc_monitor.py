"""Reads the GC statistics of a process, and of those that descend from it, again and again."""

import time
from contextlib import closing, suppress
from typing import NamedTuple

import psutil

from rbsample.errors import AttachError
from rbsample.profile.gc import GcReading
from rbsample.profile.heap import Footprint, MallocUse
from rbsample.ruby.attach.discovery import Progress, attach, has_ruby
from rbsample.ruby.heap.division import AddressSpace
from rbsample.ruby.heap.objspace import HeapUnreadable, Objspace
from rbsample.ruby.heap.statistics import gc_reading, resident_bytes
from rbsample.sampling.processes.attaching import attach_patiently
from rbsample.target.malloc.detection import Malloc, find_malloc
from rbsample.target.memory import BadMemory, TargetGone
from rbsample.target.proc.limits import memory_limit
from rbsample.target.proc_mem import ProcMem
from rbsample.target.process import LiveProcess

MAX_PROCESSES = 512


class ProcessStat(NamedTuple):
    pid: int
    gc: dict[str, int]  # GC.stat
    reading: GcReading
    heap_bytes: int
    malloc: MallocUse | None
    footprint: Footprint | None


def core_stat(
    path: str, executable: str | None, force_version: str | None, progress: Progress
) -> ProcessStat:
    from rbsample.target.coredump.file import CoreFile

    with CoreFile(path, executable) as core:
        objspace = Objspace(attach(core, force_version, progress))
        return _stat(objspace, AddressSpace(objspace).malloc_use(None), None)


class GcMonitor:
    """For `with_footprints`, the kernel walks all of a process's page tables at each reading."""

    def __init__(
        self, pid: int, subprocesses: bool, with_footprints: bool, force_version: str | None, warn: Progress
    ) -> None:
        self.pid = pid
        self._with_footprints = with_footprints
        self._mallocs: dict[int, Malloc] = {}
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
                self._mallocs.pop(process.pid, None)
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
                self._mallocs.pop(process.pid, None)
            if objspace:
                self._objspaces[process.pid] = objspace
                footprint = _footprint(process.pid) if self._with_footprints else None
                return _stat(objspace, self._malloc_use(objspace), footprint)
        return None

    def _malloc_use(self, objspace: Objspace) -> MallocUse | None:
        """Its free chunks are all over the heap, so they are read in the way that leaves pages shared."""
        target = objspace.vm.target
        if target.pid not in self._mallocs:
            self._mallocs[target.pid] = find_malloc(target)
        try:
            with closing(ProcMem(target.pid)) as memory:
                space = AddressSpace(objspace, self._mallocs[target.pid], memory)
                return space.malloc_use(None if space.usage else space.divide())
        except AttachError as error:
            if "permission" in error.message:
                self._warn_once(target.pid, f"malloc's figures are left out. {error.message}")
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


def _footprint(pid: int) -> Footprint | None:
    with suppress(psutil.Error, OSError):
        info = psutil.Process(pid).memory_full_info()
        return Footprint(info.pss, info.uss, info.swap, memory_limit(pid))
    return None


def _stat(objspace: Objspace, malloc: MallocUse | None, footprint: Footprint | None) -> ProcessStat:
    target, state = objspace.vm.target, objspace.state()
    reading = gc_reading(state, resident_bytes(target), time.monotonic_ns(), target.pid)
    heap_bytes = state.stat["heap_allocated_pages"] * objspace.page_size
    return ProcessStat(target.pid, state.stat, reading, heap_bytes, malloc, footprint)
