"""Passes the signals that we get on to a COMMAND, so that it gets each of them once."""

import os
import signal
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from rbsample.sampling.processes.command import Command
from rbsample.sampling.processes.witness import Witness
from rbsample.ui.signals import take_default_action

# SIGUSR1 and SIGALRM are ours. Puma reforks on SIGURG, and prints backtraces on SIGPWR.
ORDERS = (
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR2, signal.SIGABRT),
    *(signal.SIGURG, signal.SIGPWR, *range(signal.SIGRTMIN, signal.SIGRTMAX + 1)),
)
_STOPS = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
# Servers give these meanings of their own: Sidekiq goes quiet on SIGTSTP, and Puma adds a worker on SIGTTIN.
JOB_CONTROL = (*_STOPS, signal.SIGCONT, signal.SIGWINCH)
# To die of one of these is no failure to systemd, and a shell's loop ends only if we die of Ctrl-C too.
CLEAN_ENDINGS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
_FROM_KEYBOARD_OR_WINDOW = (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP, signal.SIGWINCH)

ECHO_SECONDS = 0.25  # sudo and timeout can deliver one signal twice
_SPREAD_SECONDS = 0.05  # systemd and timeout signal us first, and the others a moment later


class Relay:
    """`on_signal` is told of each signal as it arrives, whether or not it is passed on."""

    def __init__(self, numbers: tuple[int, ...], on_signal: Callable[[int], None]) -> None:
        self._numbers = numbers
        self._on_signal = on_signal
        self._command: Command | None = None
        self._witness: Witness | None = None
        self._arrivals: deque[tuple[int, float]] = deque()
        self._is_busy = False

    @contextmanager
    def around(self, start: Callable[[], Command]) -> Iterator[Command]:
        """Starts the command. No signal is lost meanwhile, and it inherits those that we were to ignore."""
        previous = {number: signal.signal(number, self._handle) for number in self._numbers}
        ignored = [number for number, handler in previous.items() if handler == signal.SIG_IGN]
        try:
            with suppress(OSError):
                self._witness = Witness(self._numbers)
            for number in ignored:
                signal.signal(number, signal.SIG_IGN)
            self._command = start()
            for number in ignored:
                signal.signal(number, self._handle)
            self._work_off()
            yield self._command
        finally:
            if self._witness:
                self._witness.close()
            for number, handler in previous.items():
                signal.signal(number, handler)

    def _handle(self, number: int, _frame: object) -> None:
        if not self._has_come(number):  # as the kernel merges them
            self._arrivals.append((number, time.monotonic()))
            self._work_off()

    def _has_come(self, number: int) -> bool:
        return any(number == waiting for waiting, _ in tuple(self._arrivals))

    def _work_off(self) -> None:
        """One handler can interrupt another, which then does the work of both, in order."""
        while self._command and self._arrivals and not self._is_busy:
            self._is_busy = True
            number, arrived_at = self._arrivals[0]
            try:
                self._on_signal(number)
                is_shared = self._is_shared(self._command, number, arrived_at)
            finally:
                self._arrivals.popleft()
                self._is_busy = False
            if not is_shared:
                self._command.send(number)
            elif number in _STOPS and _foreground_group() is not None and not self._has_come(signal.SIGCONT):
                take_default_action(number)  # the shell waits for us to stop

    def _is_shared(self, command: Command, number: int, arrived_at: float) -> bool:
        """Whether the command has had the signal too."""
        time.sleep(max(arrived_at + _SPREAD_SECONDS - time.monotonic(), 0))
        if arrived_at < command.started_at or command.has_left_our_group():
            return False
        seen = self._witness.has_seen(number, arrived_at - ECHO_SECONDS) if self._witness else None
        if seen is None:
            return number in _FROM_KEYBOARD_OR_WINDOW and _foreground_group() == os.getpgrp()
        return seen


def _foreground_group() -> int | None:
    """Of our terminal, if we have one."""
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno())
    return None
