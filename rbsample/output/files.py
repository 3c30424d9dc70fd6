"""Output files: checked early, replaced only by complete ones, and owned by the user who asked for them.

A path may also be "-" for standard output, a descriptor such as /dev/stdout, a device or a FIFO.
Those are written in place.
"""

import errno
import fcntl
import io
import os
import re
import select
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from rbsample.errors import OutputError
from rbsample.sudo import calling_user

STANDARD_OUTPUT = "-"

PathName = str | os.PathLike[str]
# Called again and again while nothing reads a stream, with its name and the seconds so far. It may raise.
OnStall = Callable[[str, float], None]

_PRIVATE = 0o600
_MAX_LINKS = 40
_STALL_POLL_SECONDS = 0.05
_DESCRIPTOR = re.compile("[0-9]{1,9}")
_FULL_DISK = "Free some space, or write to another disk."
_ADVICE = {
    errno.ENOSPC: _FULL_DISK,
    errno.EDQUOT: _FULL_DISK,
    errno.ENOENT: "Create its folder first.",
    errno.EISDIR: "Name a file in it.",
    errno.EACCES: "Choose a file in a folder that you may write to.",
    errno.EROFS: "Choose a file on a disk that can be written to.",
}


class StandardOutputClosed(OutputError):
    """Its reader has stopped reading, as `head` does. That is no failure worth a message."""


def check_writable(path: PathName) -> None:
    """Raise the OutputError that writing to `path` would, without changing anything there."""
    with _explaining(path):
        place = _follow_links(path)
        if isinstance(place, int):
            os.fstat(place)
            return
        replaceable = _is_replaceable(place)
        if os.path.exists(place) and not os.access(place, os.W_OK):
            is_read_only = replaceable and os.statvfs(place).f_flag & os.ST_RDONLY
            raise _os_error(errno.EROFS if is_read_only else errno.EACCES)
        if replaceable:
            with _draft(place):
                pass


@contextmanager
def replacing(path: PathName, on_stall: OnStall | None = None, private: bool = False) -> Iterator[BinaryIO]:
    """A file that takes the name `path` once the block has ended without an error.

    `private`: only its owner may read it, even if it replaces a file or is where a descriptor leads.
    """
    with _explaining(path):
        place = _follow_links(path)
        if isinstance(place, str) and _is_replaceable(place):
            with _draft(place, private) as (file, draft):
                yield file
                file.flush()
                os.fsync(file.fileno())
                os.replace(draft, place)
        else:
            with _Stream(place, display_name(path), on_stall, private) as stream:
                buffered = io.BufferedWriter(stream)  # not closed by itself: after an error, that would flush
                yield buffered
                buffered.flush()


@contextmanager
def growing(path: PathName, on_stall: OnStall | None = None, private: bool = False) -> Iterator[io.RawIOBase]:
    """A new, unbuffered file that has the name `path` from the start, so that it can be read as it grows."""
    with _explaining(path):
        place = _follow_links(path)
        if isinstance(place, str) and _is_replaceable(place):
            with _draft(place, private) as (file, draft):
                with suppress(OSError):  # tells whoever prunes the cache that it is in use
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                os.replace(draft, place)
                yield file.raw
        else:
            with _Stream(place, display_name(path), on_stall, private) as stream:
                yield stream


def is_stream(path: PathName) -> bool:
    """Whether `path` is written in place, so that it can't be read back or written twice."""
    with _explaining(path):
        place = _follow_links(path)
        return isinstance(place, int) or not _is_replaceable(place)


def real_path(path: PathName) -> str:
    """The one spelling of where `path` leads."""
    with _explaining(path):
        place = _follow_links(path)
        return os.path.realpath(f"/proc/self/fd/{place}" if isinstance(place, int) else place)


def is_null(path: PathName) -> bool:
    return isinstance(_follow_links(path), str) and real_path(path) == os.devnull


def same_place(first: PathName, second: PathName) -> bool:
    """Whether writing to one would spoil what is written to the other."""
    return real_path(first) == real_path(second) != os.devnull


def unlink_if_same(path: PathName, expected: os.stat_result) -> bool:
    """Delete a file of ours, but not one that has since taken its name."""
    with suppress(OSError):
        if os.path.samestat(os.lstat(path), expected):
            os.unlink(path)
            return True
    return False


def make_folder(folder: Path, mode: int = 0o777) -> None:
    with _explaining(folder):
        for missing in reversed([each for each in (folder, *folder.parents) if not os.path.lexists(each)]):
            missing.mkdir(mode, exist_ok=True)
            _hand_over(missing)


def display_name(path: PathName) -> str:
    return "standard output" if path == STANDARD_OUTPUT else os.fspath(path)


def write_error(path: PathName, error: OSError) -> OutputError:
    if error.errno == errno.EPIPE and _follow_links(path) == 1:
        return StandardOutputClosed("standard output has been closed")
    reason = "the program that was reading it has closed it" if error.errno == errno.EPIPE else error.strerror
    return OutputError(f"can't write {display_name(path)}: {reason}", _ADVICE.get(error.errno or 0, ""))


@contextmanager
def _explaining(path: PathName) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise write_error(path, error) from None


def _follow_links(path: PathName) -> str | int:
    """The name that `path` leads to, or the descriptor of ours that it stands for."""
    if path == STANDARD_OUTPUT:
        return 1
    if not (place := os.fspath(path)):
        raise OutputError("the name of an output file is empty")
    user = calling_user()
    trusted = {0, os.geteuid(), user.uid if user else 0}
    for _ in range(_MAX_LINKS):
        folder, name = os.path.split(place)
        if _DESCRIPTOR.fullmatch(name) and os.path.realpath(folder) == os.path.realpath("/proc/self/fd"):
            return int(name)
        if not os.path.islink(place):
            return place
        if os.lstat(place).st_uid not in trusted:  # one planted in /tmp could aim root at any file
            raise OutputError(f"can't write {display_name(path)}: it is another user's symbolic link")
        place = os.path.join(folder, os.readlink(place))
    raise _os_error(errno.ELOOP)


def _is_replaceable(place: str) -> bool:
    try:
        mode = os.stat(place).st_mode
    except FileNotFoundError:
        if not os.path.basename(place):
            raise
        return True
    if stat.S_ISDIR(mode):
        raise _os_error(errno.EISDIR)
    return stat.S_ISREG(mode)


class _Stream(io.RawIOBase):
    """A descriptor, device or FIFO. It never blocks in the kernel, so that `on_stall` can give it up."""

    def __init__(self, place: str | int, name: str, on_stall: OnStall | None, private: bool) -> None:
        self._name, self._on_stall = name, on_stall
        self._progress_at = time.monotonic()
        self._descriptor = -1
        self._descriptor = os.dup(place) if isinstance(place, int) else self._open(place)
        if private and stat.S_ISREG(os.fstat(self._descriptor).st_mode):  # as after `> file`
            with suppress(PermissionError):  # its owner opened it for us, and has chosen its mode
                os.fchmod(self._descriptor, _PRIVATE)
        self._poll = select.poll()
        self._poll.register(self._descriptor, select.POLLOUT)
        self._is_full = False

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        while True:
            if not self._is_full:
                self._progress_at = time.monotonic()
            self._is_full = not self._poll.poll(_STALL_POLL_SECONDS * 1000)
            if self._is_full:
                self._stalled()
            else:
                with suppress(BlockingIOError):  # a pipe that is ready takes PIPE_BUF bytes without waiting
                    return os.write(self._descriptor, data[: select.PIPE_BUF])

    def close(self) -> None:
        if not self.closed and self._descriptor >= 0:
            os.close(self._descriptor)
        super().close()

    def _open(self, place: str) -> int:
        while True:
            try:
                return os.open(place, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            except OSError as error:
                if error.errno != errno.ENXIO or not Path(place).is_fifo():
                    raise
            time.sleep(_STALL_POLL_SECONDS)  # it has no reader yet
            self._stalled()

    def _stalled(self) -> None:
        if self._on_stall:
            self._on_stall(self._name, time.monotonic() - self._progress_at)


@contextmanager
def _draft(place: str, private: bool = False) -> Iterator[tuple[io.BufferedRandom, str]]:
    """A new hidden file beside `place`, and its name. It is removed unless it has been renamed."""
    draft = os.path.join(os.path.dirname(place), f".rbsample-{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "x+b", opener=partial(os.open, mode=_PRIVATE if private else 0o666)) as file:
            if not private:
                with suppress(FileNotFoundError):
                    os.fchmod(file.fileno(), os.stat(place).st_mode & 0o777)
            _hand_over(file.fileno())
            yield file, draft
    finally:
        with suppress(OSError):
            os.unlink(draft)


def _hand_over(file: Path | int) -> None:
    if user := calling_user():
        with suppress(OSError):  # some file systems have no owners
            os.chown(file, *user, follow_symlinks=isinstance(file, int))


def _os_error(code: int) -> OSError:
    return OSError(code, os.strerror(code))
