"""The agent's raw periods, of which the oldest make way for the newest."""

import os
import stat
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from itertools import count
from pathlib import Path

from rbsample.errors import OutputError
from rbsample.output.files import unlink_if_same
from rbsample.output.locks import locked
from rbsample.output.private import make_private_folder
from rbsample.output.raw import RawFile
from rbsample.profile.io.folders import PERIOD_NAME, PERIODS, STAMP
from rbsample.profile.io.recording import MAGIC

INCIDENTS = "incidents"
LEAST_PERIODS = 4  # or deleting one would empty it

_MAX_UNSAVED_BYTES = 32 << 20
_MAX_UNSAVED_PERIODS = 200  # each takes two descriptors


class Ring:
    """Names periods as a Series does. It deletes only recordings that have its names, in its own folder."""

    def __init__(self, folder: Path, max_bytes: int, max_seconds: float, warn: Callable[[str], None]) -> None:
        self.folder = folder
        self.max_period_bytes = max_bytes // LEAST_PERIODS
        self._max_bytes = max_bytes
        self.size = 0  # of the finished periods
        self.lost = 0  # periods for which there was room neither on the disk nor in memory
        self._max_seconds = max_seconds
        self._warn = warn
        self._periods = folder / PERIODS
        self._changing = threading.RLock()  # periods are begun and finished by different threads
        self._reserved: set[str] = set()
        self._kept: dict[str, os.stat_result] = {}  # the oldest first
        self._unsaved: deque[RawFile] = deque()
        self._is_failing = False
        self.make_folders()
        for path in sorted(self._periods.iterdir()):
            if PERIOD_NAME.fullmatch(path.name):
                self._keep(str(path))

    @property
    def unsaved(self) -> int:
        """How many periods the disk has yet to take in full."""
        return len(self._unsaved) or self._is_failing

    def lock(self) -> AbstractContextManager[None]:
        return locked(str(self.folder), PERIODS, str(self.folder))

    def name(self, unix_seconds: float) -> str:
        stem = self._periods / time.strftime(STAMP, time.gmtime(unix_seconds))
        names = (f"{stem}{f'_{n}' if n > 1 else ''}.raw" for n in count(1))
        return next(name for name in names if name not in self._reserved and not os.path.lexists(name))

    def reserve(self, unix_seconds: float) -> str:
        with self._changing:
            self._reserved.add(name := self.name(unix_seconds))
        return name

    def make_folders(self, _name: str = "") -> None:
        """Someone may have deleted them since."""
        if not self._kept or not self._periods.is_dir():
            make_private_folder(self.folder, (PERIODS, INCIDENTS, "lost+found"))
            make_private_folder(self._periods)

    def release(self, name: str) -> None:
        with self._changing:
            self._reserved.discard(name)
            self._keep(name)

    def hold(self, raw: RawFile) -> None:
        """Keeps a finished period in memory until the disk has room for it."""
        with self._changing:
            self._unsaved.append(raw)

    def tend(self, current: RawFile | None) -> None:
        """Deletes what is beyond the limits, and writes what the disk has refused so far."""
        with self._changing:
            current_size, oldest = current.size if current else 0, time.time() - self._max_seconds
            while self._kept and (
                self.size + current_size > self._max_bytes
                or next(iter(self._kept.values())).st_mtime < oldest
            ):
                self._delete_oldest()
            self._save_held()
            if current and not self._unsaved:
                current.catch_up()
            self._tell(next((raw.error for raw in (*self._unsaved, current) if raw and raw.error), None))

    def _save_held(self) -> None:
        while self._unsaved:
            if not self._unsaved[0].catch_up():
                size = sum(raw.size for raw in self._unsaved)
                if size <= _MAX_UNSAVED_BYTES and len(self._unsaved) <= _MAX_UNSAVED_PERIODS:
                    return
                if self._kept:
                    self._delete_oldest()
                    continue
                self.lost += 1
            raw = self._unsaved.popleft()
            raw.close()
            self.release(raw.path)

    def _tell(self, error: OutputError | None) -> None:
        if error and not self._is_failing:
            self._warn(f"{error.message}. The recording is held in memory until it can be written.")
        elif self._is_failing and not error:
            self._warn(f"{self._periods} can be written again")
        self._is_failing = bool(error)

    def _keep(self, name: str) -> None:
        with suppress(OSError):
            if stat.S_ISREG((status := os.lstat(name)).st_mode):
                with open(name, "rb") as file:
                    if MAGIC.startswith(file.read(len(MAGIC))):
                        self._kept[name] = status
                        self.size += status.st_size

    def _delete_oldest(self) -> None:
        status = self._kept.pop(name := next(iter(self._kept)))
        self.size -= status.st_size
        unlink_if_same(name, status)
