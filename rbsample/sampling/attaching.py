"""Attaching to a live process, with patience for one that is still starting."""

import os
import time

import construct  # noqa: F401  # else the first attach imports it, while a command is already running

from rbsample.errors import AttachError
from rbsample.ruby.attach import LayoutRefused, NotRuby, Progress, attach
from rbsample.ruby.vm import Vm
from rbsample.target import procfs
from rbsample.target.memory import TargetGone
from rbsample.target.process import LiveProcess

_NEWBORN_SECONDS = 0.5  # it may be a wrapper that is about to exec Ruby
_BOOTING_SECONDS = 1.0
_RETRY_SECONDS = 0.02


def attach_patiently(process: LiveProcess, force_version: str | None, progress: Progress) -> Vm:
    started = time.monotonic()
    while True:
        may_be_booting = time.monotonic() - started < _BOOTING_SECONDS
        is_newborn = _age(process.pid) < _NEWBORN_SECONDS
        try:
            return attach(process, force_version, progress, may_be_booting)
        except TargetGone:
            raise AttachError(f"Process {process.pid} has just exited.") from None
        except (NotRuby, LayoutRefused) as error:
            if not process.is_alive():
                raise AttachError(f"Process {process.pid} has just exited.") from None
            is_worth_waiting = is_newborn if isinstance(error, NotRuby) else may_be_booting
            if not is_worth_waiting:
                raise
        time.sleep(_RETRY_SECONDS)


def _age(pid: int) -> float:
    stat = procfs.stat(pid)
    now = time.clock_gettime(time.CLOCK_BOOTTIME)
    return now - stat.start_time / os.sysconf("SC_CLK_TCK") if stat else now
