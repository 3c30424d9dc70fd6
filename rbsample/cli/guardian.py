"""Keeps a COMMAND alive if we crash or are killed, where our end would otherwise be its end too.

The kernel kills a container when its first process ends, and systemd a unit when its main one does. There we
fork. The child records, and starts the command, so that Yama lets it read that. The parent only waits.
"""

import os
import signal
from collections.abc import Callable, Iterable
from contextlib import suppress

from rbsample.cli.messages import warn
from rbsample.cli.relay import CLEAN_ENDINGS
from rbsample.sampling.processes.command import SIGNAL_STATUS, adopt_orphans


def fork_if_needed(numbers: Iterable[int]) -> Callable[[int], object] | None:
    """Returns in the process that is to record. Give the result the command's pid once it runs."""
    if str(os.getpid()) not in ("1", os.environ.get("SYSTEMD_EXEC_PID")):
        return None
    awaited = {*numbers, signal.SIGUSR1, signal.SIGCHLD}
    reader, writer = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
    adopt_orphans()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    if recorder := os.fork():
        status = _guard(recorder, reader, awaited)
        if -status in CLEAN_ENDINGS and os.getpid() != 1:  # which can't
            _die_of(-status)
        os._exit(status if status >= 0 else SIGNAL_STATUS - status)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return lambda pid: os.write(writer, b"%d" % pid)


def _guard(recorder: int, command_pid_pipe: int, awaited: set[int]) -> int:
    status = _wait_for(recorder, awaited)
    with suppress(BlockingIOError, ChildProcessError):  # the command never started, or has been waited for
        command = int(os.read(command_pid_pipe, 16))
        os.waitid(os.P_PID, command, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        cause = signal.strsignal(-status) if status < 0 else f"status {status}"
        warn(f"the recorder has died ({cause}). The command runs on, and is no longer recorded.")
        status = _wait_for(command, awaited - {signal.SIGUSR1}) or 1
    return status


def _die_of(number: int) -> None:
    signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.raise_signal(number)


def _wait_for(child: int, awaited: set[int]) -> int:
    """Passes signals on to it and reaps orphans, until it has ended. The status is negative for a signal."""
    while True:
        # It goes first. If it has died, one of the others may be the command, whose status we need.
        pid, status = os.waitpid(child, os.WNOHANG)
        if pid:
            return os.waitstatus_to_exitcode(status)
        if ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if ended.si_pid != child:
                os.waitpid(ended.si_pid, 0)
        elif (number := signal.sigwait(awaited)) != signal.SIGCHLD:
            with suppress(PermissionError):
                os.kill(child, number)
