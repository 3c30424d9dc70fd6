"""What a COMMAND prints while `top` has the screen: held back, shown on request, and passed on afterwards."""

import os
import re
import select
import sys
import termios
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from rbsample.profile.text import escape_control_chars
from rbsample.ui.paint import Line
from rbsample.ui.top.view import Context, View

KEPT_BYTES = 1 << 20
_SHOWN_LINES = 1000
_POLL_SECONDS = 0.1
_OUTPUT_MODES = 1  # index into what tcgetattr gives
_COLOUR_OR_MOVE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


class CommandOutput:
    """`file` is a pseudo-terminal, so that the command flushes each line as it would on the real one."""

    def __init__(self) -> None:
        self._reader, writer = os.openpty()
        modes = termios.tcgetattr(writer)
        modes[_OUTPUT_MODES] &= ~termios.OPOST  # the real terminal will do that
        termios.tcsetattr(writer, termios.TCSANOW, modes)
        self.file = open(writer, "wb", buffering=0)  # noqa: SIM115
        self._held = bytearray()
        self._dropped = 0
        self._is_released = False
        self._is_closing = False
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._drain, name="command output", daemon=True)

    def __enter__(self) -> "CommandOutput":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.release()
        self._is_closing = True
        self.file.close()
        self._thread.join(1)  # a command that outlives us may never fall silent

    def lines(self) -> list[str]:
        with self._lock:
            lines = self._held.rstrip(b"\n").rsplit(b"\n", _SHOWN_LINES)[-_SHOWN_LINES:] if self._held else []
        texts = (_COLOUR_OR_MOVE.sub("", line.decode("utf-8", "surrogateescape")) for line in lines)
        return [escape_control_chars(text.rstrip("\r").rpartition("\r")[2].expandtabs()) for text in texts]

    def release(self) -> None:
        """Print what was held back, and from now on all that comes."""
        with self._lock:
            if not self._is_released:
                self._is_released = True
                if self._dropped:
                    _print(f"rbsample: left out the command's first {self._dropped:,} bytes\n".encode())
                _print(self._held)

    def _drain(self) -> None:
        with suppress(OSError):  # EIO: nobody has the other end open any more
            while (
                is_ready := select.select([self._reader], [], [], _POLL_SECONDS)[0]
            ) or not self._is_closing:
                if is_ready:
                    self._take(os.read(self._reader, 1 << 16))
        os.close(self._reader)

    def _take(self, data: bytes) -> None:
        with self._lock:
            if self._is_released:
                _print(data)
                return
            self._held += data
            if (excess := len(self._held) - KEPT_BYTES) > 0:
                self._dropped += excess
                del self._held[:excess]


def _print(data: bytes | bytearray) -> None:
    with suppress(OSError):
        while data:
            data = data[os.write(sys.stdout.fileno(), data) :]


class _Printed(NamedTuple):
    key: str


class OutputView(View[_Printed]):
    """The last lines. They follow the output only while the cursor is at their end."""

    empty_text = "The command has printed nothing."

    def __init__(self, output: CommandOutput) -> None:
        super().__init__()
        self._output = output
        self._applied_filter = ""

    def refresh(self, context: Context) -> None:
        if self.cursor >= len(self.items) - 1 or context.filter != self._applied_filter:
            self.items, self._applied_filter = self.find_items(context), context.filter
            self.cursor = max(0, len(self.items) - 1)

    def find_items(self, context: Context) -> Sequence[_Printed]:
        return [_Printed(line) for line in self._output.lines() if context.admits(line)]

    def heading(self, context: Context, width: int) -> Line:
        return [(" output of the command", "")]

    def lines(self, items: Sequence[_Printed], context: Context, width: int) -> list[Line]:
        return [[(item.key, "")] for item in items]
