"""Giving the terminal back before a signal stops or ends the process."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_STOPPING_OR_FATAL = (
    signal.SIGTSTP,
    signal.SIGHUP,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGALRM,
    signal.SIGXCPU,
)

_restorers: list[Callable[[], None]] = []


@contextmanager
def restoring_terminal(restore: Callable[[], None]) -> Iterator[None]:
    """Call `restore` when the block ends, and before each signal that nobody handles takes its course."""
    may_handle = threading.current_thread() is threading.main_thread()
    numbers = [n for n in _STOPPING_OR_FATAL if may_handle and signal.getsignal(n) == signal.SIG_DFL]
    _restorers.append(restore)
    for number in numbers:
        signal.signal(number, take_default_action)
    try:
        yield
    finally:
        restore()
        _restorers.remove(restore)
        for number in numbers:
            if signal.getsignal(number) is take_default_action:
                signal.signal(number, signal.SIG_DFL)


def take_default_action(number: int, _frame: object = None) -> None:
    """Give the terminal back, and let the signal end us, or stop us until we are continued."""
    for restore in _restorers:
        restore()
    handler = signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    signal.signal(number, handler)
