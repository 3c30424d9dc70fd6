"""Attaching to a live process, with patience for one that is not yet a Ruby, or is still booting."""

import time

from rbsample.errors import AttachError
from rbsample.ruby.attach.discovery import (
    LayoutRefused,
    NotRuby,
    Progress,
    attach,
    attach_to_fork,
    is_fork_of,
)
from rbsample.ruby.vm import Vm
from rbsample.target.memory import TargetGone
from rbsample.target.proc import procfs
from rbsample.target.process import LiveProcess

_FIRST_GAP_NS = 1_000_000
_LONGEST_GAP_NS = 2_000_000_000
_BOOTING_NS = 1_000_000_000  # a Ruby that fails its checks for this long is not booting
_NEWBORN_SECONDS = 0.5  # it may be a wrapper that is about to exec Ruby
_LONGEST_WAIT_SECONDS = 0.02


class Attacher:
    """Tries at growing intervals, which start again when the process becomes another program."""

    def __init__(
        self, process: LiveProcess, force_version: str | None, progress: Progress, relative: Vm | None = None
    ) -> None:
        """`relative` is a Ruby of which the process may be a fork."""
        self.due_ns = 0
        self.refusal: AttachError | None = None  # why the last try failed
        self.is_refused = False  # it runs a Ruby that no layout fits
        self.relative = relative
        self._process = process
        self._force_version = force_version
        self._progress = progress
        self._program = b""
        self._gap_ns = _FIRST_GAP_NS
        self._booted_by_ns: int | None = None

    def attempt(self) -> Vm | None:
        """Does nothing, unless a try is due."""
        process, now_ns = self._process, time.monotonic_ns()
        try:
            if self.relative and is_fork_of(process, self.relative):
                self._postpone(now_ns)
                return attach_to_fork(process, self.relative)
            program = procfs.read(f"/proc/{process.pid}/auxv") + procfs.read_link(
                f"/proc/{process.pid}/exe"
            ).encode(errors="surrogateescape")
            if program != self._program:
                self._program, self.due_ns, self._gap_ns, self._booted_by_ns = (
                    program,
                    now_ns,
                    _FIRST_GAP_NS,
                    None,
                )
            if now_ns < self.due_ns:
                return None
            self._postpone(now_ns)
            may_be_booting = self._booted_by_ns is None or now_ns < self._booted_by_ns
            return attach(process, self._force_version, self._progress, may_be_booting)
        except TargetGone:
            return None
        except AttachError as error:
            self.refusal = error
            if isinstance(error, LayoutRefused):
                self._booted_by_ns = self._booted_by_ns or now_ns + _BOOTING_NS
                self.is_refused = now_ns >= self._booted_by_ns
                self.due_ns = self.due_ns if self.is_refused else min(self.due_ns, self._booted_by_ns)
            return None

    def _postpone(self, now_ns: int) -> None:
        self.due_ns, self._gap_ns = now_ns + self._gap_ns, min(self._gap_ns * 3 // 2, _LONGEST_GAP_NS)


def attach_patiently(
    process: LiveProcess, force_version: str | None, progress: Progress, await_ruby: bool = False
) -> Vm:
    """`await_ruby`: it may become a Ruby at any time before it exits."""
    attacher = Attacher(process, force_version, progress)
    while True:
        may_become_ruby = await_ruby or process.age_seconds < _NEWBORN_SECONDS
        if vm := attacher.attempt():
            return vm
        if not process.is_alive():
            raise AttachError(f"Process {process.pid} exited before a Ruby could be read in it.")
        refusal = attacher.refusal
        may_change = may_become_ruby if isinstance(refusal, NotRuby) else isinstance(refusal, LayoutRefused)
        if refusal and (attacher.is_refused or not may_change):
            raise refusal
        time.sleep(
            min(max(attacher.due_ns - time.monotonic_ns(), _FIRST_GAP_NS) / 1e9, _LONGEST_WAIT_SECONDS)
        )
