"""Attaching to a live process, with patience for one that is still starting."""

import os
import time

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
    told: set[str] = set()

    def tell_once(text: str) -> None:
        if text not in told:
            told.add(text)
            progress(text)

    while True:
        try:
            return attach(process, force_version, tell_once)
        except TargetGone:
            raise AttachError(f"Process {process.pid} has just exited.") from None
        except (NotRuby, LayoutRefused) as error:
            if not process.is_alive():
                raise AttachError(f"Process {process.pid} has just exited.") from None
            if isinstance(error, NotRuby):
                is_worth_waiting = _age(process.pid) < _NEWBORN_SECONDS
            else:
                is_worth_waiting = time.monotonic() - started < _BOOTING_SECONDS
            if not is_worth_waiting:
                raise
        time.sleep(_RETRY_SECONDS)


def _age(pid: int) -> float:
    stat = procfs.stat(pid)
    now = time.clock_gettime(time.CLOCK_BOOTTIME)
    return now - stat.start_time / os.sysconf("SC_CLK_TCK") if stat else now
