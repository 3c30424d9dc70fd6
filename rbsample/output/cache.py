"""The folder for recordings that the user did not name, and the bound on their size."""

import fcntl
import os
import pwd
import re
import signal
import stat
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from rbsample.errors import OutputError
from rbsample.output.files import check_writable, make_folder, unlink_if_same
from rbsample.sudo import calling_user

MAX_BYTES = 1 << 30
# Only files of this kind are ever pruned, so a recording that the user named is safe.
RAW_EXTENSION = ".auto.raw"

_PRIVATE_FOLDER = 0o700
_SHARED_MEMORY = Path("/dev/shm")
_AUTOMATIC_NAME = re.compile(
    rf"rbsample-\d{{8}}-\d{{6}}-[0-9a-f]+(_\d+)?{re.escape(RAW_EXTENSION)}", re.ASCII
)


def writable_folder(preferred: Iterable[Path] = ()) -> Path:
    """The first of `preferred`, the user's cache and the temporary folders that can be written to."""
    own = _cache_folder()
    for folder in (*preferred, *own):
        with suppress(OutputError):
            (_make_private_folder if folder in own else make_folder)(folder)
            check_writable(folder / "rbsample.tmp")
            return folder
    try:
        return Path(tempfile.gettempdir())
    except FileNotFoundError:
        if os.access(_SHARED_MEMORY, os.W_OK):  # all that a container with a read-only root may have
            return _SHARED_MEMORY
        advice = "Name the files with --file and --raw-file, or set TMPDIR."
        raise OutputError("found no folder that can be written to", advice) from None


def is_automatic(path: str) -> bool:
    """Whether a file of this name may be pruned."""
    return bool(_AUTOMATIC_NAME.fullmatch(os.path.basename(path)))


def prune(folder: Path) -> int:
    """Delete the oldest automatic recordings until the rest fit in MAX_BYTES. Gives how many went."""
    recordings = sorted(_automatic_recordings(folder), key=lambda found: found[1].st_mtime)
    excess = sum(status.st_size for _, status in recordings) - MAX_BYTES
    deleted = 0
    for path, status in recordings:
        if excess <= 0:
            break
        if _delete_unless_in_use(path, status):
            excess -= status.st_size
            deleted += 1
    return deleted


def _make_private_folder(folder: Path) -> None:
    """It may exist already, and hold files that all can read. A link is not followed, as we may be root."""
    make_folder(folder, _PRIVATE_FOLDER)
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            os.fchmod(descriptor, os.fstat(descriptor).st_mode & _PRIVATE_FOLDER)
        finally:
            os.close(descriptor)


def _automatic_recordings(folder: Path) -> list[tuple[str, os.stat_result]]:
    user = calling_user()
    owners = {os.geteuid(), user.uid} if user else {os.geteuid()}  # the temporary folder is shared
    found = []
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                if is_automatic(entry.name):
                    found.append((entry.path, entry.stat(follow_symlinks=False)))
    return [
        (path, status) for path, status in found if stat.S_ISREG(status.st_mode) and status.st_uid in owners
    ]


def _delete_unless_in_use(path: str, status: os.stat_result) -> bool:
    try:
        with open(os.open(path, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # its recorder, on any host, holds this
            return not _is_open_elsewhere(file.fileno()) and unlink_if_same(path, status)
    except OSError:
        return False


def _is_open_elsewhere(descriptor: int) -> bool:
    """The kernel grants a write lease only on a file that no one else has open."""
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # breaking the lease sends SIGIO, which kills
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_WRLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _cache_folder() -> list[Path]:
    home = os.path.expanduser("~")
    if user := calling_user():
        with suppress(KeyError):
            home = pwd.getpwuid(user.uid).pw_dir
    if os.path.isabs(cache := os.environ.get("XDG_CACHE_HOME", "")):
        return [Path(cache, "rbsample")]
    return [Path(home, ".cache", "rbsample")] if os.path.isdir(home) else []
