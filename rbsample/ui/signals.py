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


@contextmanager
def restoring_terminal(restore: Callable[[], None]) -> Iterator[None]:
    """Call `restore` when the block ends, and before each signal that nobody handles takes its course."""

    def on_signal(number: int, _frame: object) -> None:
        restore()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        signal.signal(number, on_signal)  # it was Ctrl-Z, and we have been continued

    may_handle = threading.current_thread() is threading.main_thread()
    numbers = [n for n in _STOPPING_OR_FATAL if may_handle and signal.getsignal(n) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, on_signal)
    try:
        yield
    finally:
        restore()
        for number in numbers:
            if signal.getsignal(number) is on_signal:
                signal.signal(number, signal.SIG_DFL)
