"""Output files: checked early, replaced only by complete ones, and owned by the user who asked for them.

A path may also be "-" for standard output, a descriptor such as /dev/stdout, a device or a FIFO.
Those are written in place.
"""

import errno
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from rbsample.errors import OutputError
from rbsample.sudo import calling_user

STANDARD_OUTPUT = "-"

PathName = str | os.PathLike[str]

_MAX_LINKS = 40
_DESCRIPTOR = re.compile(r"/(?:dev|proc/self)/fd/(\d{1,9})")
_FULL_DISK = "Free some space, or write to another disk."
_ADVICE = {
    errno.ENOSPC: _FULL_DISK,
    errno.EDQUOT: _FULL_DISK,
    errno.ENOENT: "Create its folder first.",
    errno.EISDIR: "Name a file in it.",
    errno.EACCES: "Choose a file in a folder that you may write to.",
    errno.EROFS: "Choose a file on a disk that can be written to.",
}


def check_writable(path: PathName) -> None:
    """Raise the OutputError that writing to `path` would, without changing anything there."""
    if not os.fspath(path):
        raise OutputError("the name of an output file is empty")
    with _explaining(path):
        place = _follow_links(path)
        if isinstance(place, int):
            os.fstat(place)
            return
        replaceable = _is_replaceable(place)
        if os.path.exists(place) and not os.access(place, os.W_OK):
            raise _os_error(errno.EACCES)
        if replaceable:
            with _draft(place):
                pass


@contextmanager
def replacing(path: PathName) -> Iterator[BinaryIO]:
    """A file that takes the name `path` once the block has ended without an error."""
    with _explaining(path):
        place = _follow_links(path)
        if isinstance(place, str) and _is_replaceable(place):
            with _draft(place) as (file, draft):
                yield file
                file.flush()
                os.fsync(file.fileno())
                os.replace(draft, place)
        else:
            with _open_in_place(place) as file:
                yield file


@contextmanager
def growing(path: PathName) -> Iterator[BinaryIO]:
    """A new file that has the name `path` from the start, for a format that can be read while it grows."""
    with _explaining(path):
        place = _follow_links(path)
        if isinstance(place, str) and _is_replaceable(place):
            with _draft(place) as (file, draft):
                os.replace(draft, place)
                yield file
        else:
            with _open_in_place(place) as file:
                yield file


def is_stream(path: PathName) -> bool:
    """Whether `path` is written in place, so that it can't be read back or written twice."""
    with _explaining(path):
        place = _follow_links(path)
        return isinstance(place, int) or not _is_replaceable(place)


def same_place(first: PathName, second: PathName) -> bool:
    """Whether writing to one would spoil what is written to the other."""
    places = {_follow_links(path) for path in (first, second)}
    resolved = {place if isinstance(place, int) else os.path.realpath(place) for place in places}
    return len(resolved) == 1 and resolved != {os.devnull}


def make_folder(folder: Path) -> None:
    with _explaining(folder):
        for missing in reversed([each for each in (folder, *folder.parents) if not each.exists()]):
            missing.mkdir(exist_ok=True)
            _hand_over(missing)


def display_name(path: PathName) -> str:
    return "standard output" if path == STANDARD_OUTPUT else os.fspath(path)


def write_error(path: PathName, error: OSError) -> OutputError:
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
    place = os.fspath(path)
    user = calling_user()
    trusted = {0, os.geteuid(), user.uid if user else 0}
    for _ in range(_MAX_LINKS):
        if descriptor := _DESCRIPTOR.fullmatch(place):
            return int(descriptor[1])
        if not os.path.islink(place):
            return place
        if os.lstat(place).st_uid not in trusted:  # one planted in /tmp could aim root at any file
            raise OutputError(f"can't write {display_name(path)}: it is another user's symbolic link")
        place = os.path.join(os.path.dirname(place), os.readlink(place))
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


def _open_in_place(place: str | int) -> BinaryIO:
    return open(
        os.dup(place) if isinstance(place, int) else os.open(place, os.O_WRONLY | os.O_NOFOLLOW), "wb"
    )


@contextmanager
def _draft(place: str) -> Iterator[tuple[BinaryIO, str]]:
    """A new hidden file beside `place`, and its name. It is removed unless it has been renamed."""
    draft = os.path.join(os.path.dirname(place), f".rbsample-{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "x+b") as file:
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
