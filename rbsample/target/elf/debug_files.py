"""Separate debug files, looked for where gdb looks."""

import posixpath
import zlib
from collections.abc import Iterator, Sequence
from typing import BinaryIO

from rbsample.target.elf.file import MAX_FILE_SIZE, try_elf_file
from rbsample.target.files import FoundFile, TargetFiles

_DEBUG_ROOT = "/usr/lib/debug"
_MAX_CHECKSUMMED_SIZE = 1 << 30


def open_debug_file(
    path: str, build_id: str, link: tuple[str, int] | None, roots: Sequence[TargetFiles]
) -> FoundFile | None:
    """The debug file of the binary at `path`, verified by build id or else by the checksum in its `link`."""
    for candidate in _candidates(path, build_id, link[0] if link else ""):
        for files in roots:
            if file := files.open(candidate, MAX_FILE_SIZE):
                if _belongs(file, build_id, link[1] if link else None):
                    return FoundFile(file, candidate)
                file.close()
    return None


def _candidates(path: str, build_id: str, name: str) -> Iterator[str]:
    if build_id:
        yield f"{_DEBUG_ROOT}/.build-id/{build_id[:2]}/{build_id[2:]}.debug"
    if name and "/" not in name:
        folder = posixpath.dirname(path)
        for place in (folder, f"{folder}/.debug", _DEBUG_ROOT + folder):
            if (candidate := f"{place}/{name}") != path:
                yield candidate


def _belongs(file: BinaryIO, build_id: str, checksum: int | None) -> bool:
    debug = try_elf_file(file)
    if debug is None:
        return False
    if build_id and debug.build_id:
        return debug.build_id == build_id
    return debug.size <= _MAX_CHECKSUMMED_SIZE and _checksum(file, debug.size) == checksum


def _checksum(file: BinaryIO, size: int) -> int | None:
    checksum = 0
    try:
        for _ in range(0, size, 1 << 20):
            checksum = zlib.crc32(file.read(1 << 20), checksum)
        file.seek(0)
    except OSError:
        return None
    return checksum
