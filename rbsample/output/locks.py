"""Keeps two recorders from writing to the same names.

The lock is on a hidden file, since an output may not exist yet, and since that also works over NFS.
"""

import fcntl
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rbsample.errors import OutputError
from rbsample.output.files import unlink_if_same

_FLAGS = os.O_NOFOLLOW | os.O_NONBLOCK  # the folder may be shared with other users


@contextmanager
def locked(folder: str, name: str, shown_as: str) -> Iterator[None]:
    """Hold `name`, a file's name or a pattern, within `folder`. Raises if another recorder holds it."""
    path = os.path.join(folder, f".rbsample-{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}.lock")
    try:
        descriptor = _acquire(path)
    except BlockingIOError:
        raise OutputError(
            f"another rbsample is writing {shown_as}", "Give each recorder its own names, or stop that one."
        ) from None
    except OSError:  # a full disk, or one without locks, is no reason not to try recording
        descriptor = None
    try:
        yield
    finally:
        if descriptor is not None:
            unlink_if_same(path, os.fstat(descriptor))
            os.close(descriptor)


def _acquire(path: str) -> int:
    while True:
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | _FLAGS, 0o666)
        except PermissionError:  # it is another user's
            descriptor = os.open(path, os.O_RDONLY | _FLAGS)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            with suppress(FileNotFoundError):  # its last holder may just have removed it
                if os.path.samestat(os.fstat(descriptor), os.lstat(path)):
                    return descriptor
        except OSError:
            os.close(descriptor)
            raise
        os.close(descriptor)
