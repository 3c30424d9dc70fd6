"""A panel on the terminal's last rows. Whatever else is printed scrolls above it, undisturbed."""

import os
import termios
from collections.abc import Callable
from contextlib import suppress
from typing import IO

from rbsample.ui.paint import Line, Painter

_SAVE_CURSOR, _RESTORE_CURSOR = "\x1b7", "\x1b8"
_DOWN_OR_SCROLL = "\x1bD"  # unlike a newline, it keeps the column
_SCROLL_EVERYWHERE = f"{_SAVE_CURSOR}\x1b[r{_RESTORE_CURSOR}"
_ERASE_BELOW = "\x1b[J"
_LEAST_HEIGHT = 3


class Panel:
    def __init__(self, stream: IO[str], painter: Painter, most_rows: int) -> None:
        self._stream = stream
        self._painter = painter
        self._most_rows = most_rows
        self._size: os.terminal_size | None = None  # of the terminal, while the panel is on it

    def draw(self, make_lines: Callable[[int, int], list[Line]]) -> None:
        """Show `make_lines(width, height)`, unless the terminal is not ours to draw on."""
        size = self._free_size()
        if size != self._size:
            self.remove()
        if size is None or (height := min(self._most_rows, size.lines // 2)) < _LEAST_HEIGHT:
            return
        lines = make_lines(size.columns, height)
        lines += [[]] * (height - len(lines))
        above = size.lines - height
        text = "" if self._size else f"{_DOWN_OR_SCROLL * height}\x1b[{height}A"
        text += f"{_SAVE_CURSOR}\x1b[1;{above}r\x1b[m"
        for row, line in enumerate(lines, above + 1):
            text += f"\x1b[{row}H\x1b[2K{self._painter.paint(line, size.columns)}"
        self._size = size
        self._write(text + _RESTORE_CURSOR)

    def remove(self) -> None:
        if self._size:
            self._size = None
            self._write(_SCROLL_EVERYWHERE + _ERASE_BELOW)

    def _free_size(self) -> os.terminal_size | None:
        """None in a background job, and while a program such as irb or less has taken the terminal over."""
        terminal = self._stream.fileno()
        with suppress(OSError, termios.error):
            if os.tcgetpgrp(terminal) == os.getpgrp() and termios.tcgetattr(terminal)[3] & termios.ICANON:
                return os.get_terminal_size(terminal)
        return None

    def _write(self, text: str) -> None:
        # One write, which the kernel does not mix with another program's.
        with suppress(OSError):
            os.write(
                self._stream.fileno(), text.encode(getattr(self._stream, "encoding", "utf-8"), "replace")
            )
