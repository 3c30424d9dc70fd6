"""Opening paths that a target controls, while we may be root and it may be hostile."""

import ctypes
import os
import stat
import weakref
from collections.abc import Iterable
from contextlib import suppress
from typing import BinaryIO, NamedTuple

from rbsample.profile.text import escape_control_chars

MAX_SOURCE_SIZE = 2 << 20
MAX_SOURCES_SIZE = 32 << 20
MAX_SOURCE_LINES = 100_000

_MAX_LINKS = 40
_MAX_PATH = 4096
_MAX_DEPTH = 256
_READ, _SEARCH = 4, 1
_ACL_USER, _ACL_OWNING_GROUP, _ACL_GROUP, _ACL_MASK, _ACL_OTHER = 0x02, 0x04, 0x08, 0x10, 0x20
# The files of proc, sysfs, debugfs, tracefs and securityfs look regular, but what they hold depends on
# who reads them, and a read may block or consume it.
_KERNEL_FILE_SYSTEMS = {0x9FA0, 0x62656572, 0x64626720, 0x74726163, 0x73636673}

_libc = ctypes.CDLL(None)


class FoundFile(NamedTuple):
    file: BinaryIO
    origin: str


class TargetFiles:
    """The files under `root` as a user would see them from inside it. Outlives any process."""

    def __init__(
        self,
        root: str,
        uid: int,
        gid: int,
        groups: Iterable[int] = (),
        *,
        reads_all: bool | None = None,
        working_directory: str | None = None,
        mount_namespace: str | None = None,
    ) -> None:
        """`reads_all`: whether the user overrides permissions, as root does unless it gave that up."""
        self._uid = uid
        self._groups = {gid, *groups}
        self._reads_all = uid == 0 if reads_all is None else reads_all
        self._working_directory = working_directory
        self._held: list[int] = []  # the root first
        self.close = weakref.finalize(self, _close_all, self._held)
        with suppress(OSError):
            self._held.append(os.open(root, os.O_PATH | os.O_DIRECTORY))
            if mount_namespace:  # or its mounts would go with its last process
                self._held.append(os.open(mount_namespace, os.O_RDONLY))

    def open(self, path: str, max_size: int) -> BinaryIO | None:
        """A regular file of at most `max_size` bytes that the user may read, or None."""
        if not path.startswith("/"):
            if self._working_directory is None:
                return None
            path = f"{self._working_directory}/{path}"
        if not self._held or len(path) > _MAX_PATH:
            return None
        trail: list[int] = []
        try:
            trail.append(os.dup(self._held[0]))
            if self._walk(path, trail) and self._permits(trail[-1], _READ):
                return _reopen_regular(trail[-1], max_size)
        except (OSError, ValueError):  # ValueError: a NUL or a stray surrogate in the path
            pass
        finally:
            _close_all(trail)
        return None

    def _walk(self, path: str, trail: list[int]) -> bool:
        """Extends `trail` to the file. The kernel resolves no link and no "..", so none leaves the root."""
        pending = path.split("/")[::-1]
        links = 0
        while pending:
            name = pending.pop()
            if name in ("", "."):
                continue
            if len(trail) > _MAX_DEPTH or not self._permits(trail[-1], _SEARCH):
                return False
            if name == "..":
                if len(trail) > 1:
                    os.close(trail.pop())
                continue
            trail.append(os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=trail[-1]))
            if stat.S_ISLNK(os.fstat(trail[-1]).st_mode):
                links += 1
                if links > _MAX_LINKS or _is_kernel_file(trail[-1]):
                    return False
                destination = os.readlink("", dir_fd=trail[-1])
                os.close(trail.pop())
                while destination.startswith("/") and len(trail) > 1:
                    os.close(trail.pop())
                pending.extend(destination.split("/")[::-1])
        return True

    def _permits(self, descriptor: int, access: int) -> bool:
        if self._reads_all:
            return True
        status = os.fstat(descriptor)
        if status.st_uid == self._uid:
            return bool(status.st_mode >> 6 & access)
        entries = _access_list(descriptor) or [
            (_ACL_OWNING_GROUP, status.st_mode >> 3, 0),
            (_ACL_OTHER, status.st_mode, 0),
        ]
        mask = next((bits for tag, bits, _ in entries if tag == _ACL_MASK), access)
        as_user = [bits & mask for tag, bits, who in entries if tag == _ACL_USER and who == self._uid]
        as_member = [
            bits & mask
            for tag, bits, who in entries
            if (tag == _ACL_GROUP and who in self._groups)
            or (tag == _ACL_OWNING_GROUP and status.st_gid in self._groups)
        ]
        as_other = [bits for tag, bits, _ in entries if tag == _ACL_OTHER]
        return any(bits & access for bits in as_user or as_member or as_other)


def open_regular(path: str, max_size: int) -> BinaryIO | None:
    """Follows links, so it is only for paths that the kernel or our own user chose."""
    try:
        descriptor = os.open(path, os.O_PATH)
        try:
            return _reopen_regular(descriptor, max_size)
        finally:
            os.close(descriptor)
    except OSError:
        return None


def read_sources(paths: Iterable[str], files: TargetFiles) -> dict[str, list[str]]:
    """The lines of those source files that can be had within the limits. Put the important paths first."""
    sources = {}
    budget = MAX_SOURCES_SIZE
    for path in dict.fromkeys(paths):
        limit = min(MAX_SOURCE_SIZE, budget)
        file = files.open(path, limit)
        if file is None:
            continue
        with suppress(OSError), file:
            data = file.read(limit)
            budget -= len(data)
            if b"\0" not in data.partition(b"\n__END__")[0] and data.count(b"\n") <= MAX_SOURCE_LINES:
                sources[path] = _lines(data)
    return sources


def _lines(data: bytes) -> list[str]:
    # Only "\n" ends a line for Ruby, so `splitlines` would shift the numbers.
    lines = data.decode("utf-8-sig", "surrogateescape").removesuffix("\n").split("\n")
    return [escape_control_chars(line.removesuffix("\r").expandtabs()) for line in lines]


def _reopen_regular(descriptor: int, max_size: int) -> BinaryIO | None:
    """Opens the file of an O_PATH descriptor, which can't be swapped for a device after the check."""
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode) or status.st_size > max_size or _is_kernel_file(descriptor):
        return None
    # Without O_NONBLOCK the file's owner could hold us up with a lease.
    return os.fdopen(os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY | os.O_NONBLOCK), "rb")


def _is_kernel_file(descriptor: int) -> bool:
    statfs = (ctypes.c_ulong * 32)()
    return _libc.fstatfs(descriptor, statfs) != 0 or statfs[0] in _KERNEL_FILE_SYSTEMS


def _access_list(descriptor: int) -> list[tuple[int, int, int]]:
    """The tag, permission bits and id of each entry of a POSIX ACL."""
    try:
        data = os.getxattr(f"/proc/self/fd/{descriptor}", "system.posix_acl_access")
    except OSError:
        return []
    from construct import GreedyRange, Int16ul, Int32ul, Sequence  # few files have one

    return list(GreedyRange(Sequence(Int16ul, Int16ul, Int32ul)).parse(data[4:]))


def _close_all(descriptors: list[int]) -> None:
    while descriptors:
        os.close(descriptors.pop())
