"""/tmp/perf-PID.map, in which a JIT names the code that it writes."""

import os
import re
import time
from bisect import bisect_right
from collections.abc import Callable
from typing import BinaryIO

from rbsample.profile.text import escape_control_chars
from rbsample.target.proc import procfs
from rbsample.target.process import LiveProcess

MAX_PERF_MAP_SIZE = 64 << 20
_MAX_ENTRIES = 500_000
_CLOCK_TOLERANCE = 1.0  # seconds
_LINE = re.compile(rb"^(?:0x)?([0-9a-fA-F]{1,16}) (?:0x)?([0-9a-fA-F]{1,8}) ([^\n]+)\n", re.MULTILINE)


def open_perf_map(process: LiveProcess) -> BinaryIO | None:
    """Not one that another user planted, nor one that an earlier process with this pid left behind."""
    own_pid = procfs.status(f"/proc/{process.pid}").get("NSpid", [str(process.pid)])[-1]
    file = process.files.open(f"/tmp/perf-{own_pid}.map", MAX_PERF_MAP_SIZE) if process.is_alive() else None
    if file is None:
        return None
    status = os.fstat(file.fileno())
    is_recent = time.time() - status.st_mtime < process.age_seconds + _CLOCK_TOLERANCE
    if status.st_uid in (0, process.uid) and is_recent:
        return file
    file.close()
    return None


class PerfMap:
    def __init__(self, open_file: Callable[[], BinaryIO | None]) -> None:
        self._open_file = open_file
        self._read_to = 0
        self._starts: list[int] = []
        self._entries: dict[int, tuple[int, bytes]] = {}

    def name(self, address: int) -> str | None:
        """The file grows with the code, so a miss reads what has been added."""
        found = self._find(address)
        if found is None:
            self._read_on()
            found = self._find(address)
        return escape_control_chars(found.decode(errors="surrogateescape")) if found else None

    def _find(self, address: int) -> bytes | None:
        number = bisect_right(self._starts, address)
        if not number:
            return None
        end, name = self._entries[self._starts[number - 1]]
        return name if address < end else None

    def _read_on(self) -> None:
        file = self._open_file()
        if file is None:
            return
        with file:
            unread = min(os.fstat(file.fileno()).st_size, MAX_PERF_MAP_SIZE) - self._read_to
            text = os.pread(file.fileno(), max(unread, 0), self._read_to)
        text = text[: text.rfind(b"\n") + 1]  # the JIT may be in the middle of a line
        self._read_to += len(text)
        for line in _LINE.finditer(text):
            start = int(line[1], 16)
            if len(self._entries) < _MAX_ENTRIES:
                self._entries[start] = start + int(line[2], 16), line[3]  # a later line wins
        if text:
            self._starts = sorted(self._entries)
