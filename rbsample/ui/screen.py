"""The whole terminal: its alternate screen and its keys, both given back however we end."""

import errno
import os
import select
import signal
import sys
import termios
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from rbsample.errors import UsageError
from rbsample.ui.keys import KeyDecoder
from rbsample.ui.paint import Line, Painter
from rbsample.ui.signals import restoring_terminal

_TAKE = "\x1b[?1049h\x1b[?25l\x1b[?7l"  # the alternate screen, no cursor, no wrapping
_GIVE_BACK = "\x1b[m\x1b[?7h\x1b[?25h\x1b[?1049l"
_LOCAL_MODES, _CONTROL_CHARACTERS = 3, 6  # indexes into what tcgetattr gives
_ESCAPE_SECONDS = 0.03
_USUAL_SIZE = os.terminal_size((80, 24))


class Hangup(Exception):
    """The terminal has gone."""


def require_terminal() -> None:
    if not Painter(sys.stdout).is_terminal:
        raise UsageError(
            "top needs a terminal that can move its cursor",
            "For plain text, use `rbsample record` or `rbsample report -f summary`.",
        )


@contextmanager
def full_screen() -> Iterator["Screen"]:
    """Keys come from the terminal that we draw on, so standard input stays free for a recording."""
    with _open_terminal() as terminal:
        screen = Screen(terminal.fileno())
        previous = signal.signal(signal.SIGCONT, lambda *_: screen.lose())
        try:
            with restoring_terminal(screen.give_back):
                yield screen
        finally:
            signal.signal(signal.SIGCONT, previous)


def _open_terminal() -> Any:
    try:
        return open("/dev/tty", "r+b", buffering=0)
    except OSError:  # no controlling terminal, as under `su -c`
        return open(os.dup(sys.stdout.fileno()), "r+b", buffering=0)


class Screen:
    def __init__(self, terminal: int) -> None:
        self._terminal = terminal
        self._painter = Painter(sys.stdout)
        self._decoder = KeyDecoder()
        self._modes: list[Any] | None = None  # as they were, while they are changed
        self._drawn_size: os.terminal_size | None = None

    @property
    def size(self) -> os.terminal_size:
        with suppress(OSError):
            if all(size := os.get_terminal_size(self._terminal)):
                return size
        return _USUAL_SIZE

    @property
    def needs_drawing(self) -> bool:
        """True after a resize, and after we have been stopped and continued."""
        return self.size != self._drawn_size

    def draw(self, lines: list[Line], size: os.terminal_size) -> None:
        if self._drawn_size is None:
            self._take()
        self._drawn_size = size
        rows = [*lines, *[[]] * size.lines][: size.lines]
        paint = self._painter.paint
        self._write("".join(f"\x1b[{n}H\x1b[2K{paint(row, size.columns)}" for n, row in enumerate(rows, 1)))

    def keys(self, timeout: float) -> list[str]:
        """The keys that have been pressed, waiting up to `timeout` seconds for the first."""
        wait = _ESCAPE_SECONDS if self._decoder.is_waiting else timeout
        if not select.select([self._terminal], [], [], wait)[0] or self._drawn_size is None:
            return self._decoder.feed(b"")
        with suppress(OSError):
            if data := os.read(self._terminal, 1024):
                return self._decoder.feed(data)
        raise Hangup

    def lose(self) -> None:
        """Someone else may have used the terminal, so the next drawing takes it afresh."""
        self._drawn_size = None

    def give_back(self) -> None:
        self.lose()
        modes, self._modes = self._modes, None
        if modes is not None:
            self._write(_GIVE_BACK)
            with suppress(termios.error):
                termios.tcsetattr(self._terminal, termios.TCSADRAIN, modes)

    def _take(self) -> None:
        try:
            _retrying(termios.tcdrain, self._terminal)  # in a background job, this stops us until `fg`
            modes = termios.tcgetattr(self._terminal)
            self._modes = self._modes or termios.tcgetattr(self._terminal)
            modes[_LOCAL_MODES] &= ~(termios.ICANON | termios.ECHO)
            modes[_CONTROL_CHARACTERS][termios.VMIN], modes[_CONTROL_CHARACTERS][termios.VTIME] = 1, 0
            _retrying(termios.tcsetattr, self._terminal, termios.TCSANOW, modes)
        except termios.error:
            raise Hangup from None
        self._write(_TAKE)

    def _write(self, text: str) -> None:
        data = text.encode(sys.stdout.encoding, "replace")
        with suppress(OSError):  # reading the next key will tell that the terminal has gone
            while data:
                data = data[os.write(self._terminal, data) :]


def _retrying(call: Any, *arguments: object) -> None:
    """Unlike the rest of Python, termios fails when a signal's handler interrupts it."""
    while True:
        try:
            call(*arguments)
        except termios.error as error:
            if error.args[0] != errno.EINTR:
                raise
        else:
            return
