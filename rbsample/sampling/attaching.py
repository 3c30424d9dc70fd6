"""Attaching to a live process, with patience for one that is still starting."""

import math
import time

import construct  # noqa: F401  # else the first attach imports it, while a command is already running

from rbsample.errors import AttachError
from rbsample.ruby.attach.discovery import LayoutRefused, NotRuby, Progress, attach
from rbsample.ruby.vm import Vm
from rbsample.target import procfs
from rbsample.target.memory import TargetGone
from rbsample.target.process import LiveProcess

_NEWBORN_SECONDS = 0.5  # it may be a wrapper that is about to exec Ruby
_BOOTING_SECONDS = 1.0
_RETRY_SECONDS = 0.02


def attach_patiently(
    process: LiveProcess, force_version: str | None, progress: Progress, await_ruby: bool = False
) -> Vm:
    """`await_ruby`: it may become a Ruby at any time before it exits."""
    booted_by = math.inf
    while True:
        may_become_ruby = await_ruby or _is_newborn(process.pid)
        may_be_booting = time.monotonic() < booted_by
        try:
            return attach(process, force_version, progress, may_be_booting)
        except TargetGone:
            break
        except NotRuby:
            if not may_become_ruby and process.is_alive():
                raise
        except LayoutRefused:
            if not may_be_booting and process.is_alive():
                raise
            booted_by = min(booted_by, time.monotonic() + _BOOTING_SECONDS)
        if not process.is_alive():
            break
        time.sleep(_RETRY_SECONDS)
    raise AttachError(f"Process {process.pid} exited before a Ruby could be read in it.")


def _is_newborn(pid: int) -> bool:
    stat = procfs.stat(pid)
    return stat is not None and stat.age_seconds < _NEWBORN_SECONDS
