"""The raw recording as it is being written."""

import ctypes
import io
import os
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import BinaryIO, cast

from rbsample.errors import OutputError
from rbsample.output.cache import is_automatic
from rbsample.output.files import OnStall, growing, is_stream, real_path, unlink_if_same, write_error
from rbsample.profile.io.recording import RecordingWriter
from rbsample.profile.model import Batch

_MFD_CLOEXEC = 1


class RawFile:
    """Everything added can be read back through `descriptor`, even after writing to `path` has failed.

    Such a failure is not raised but left in `error`, so that the caller can still make its output.
    """

    def __init__(
        self,
        path: str,
        make_folders: Callable[[str], None] | None = None,
        on_stall: OnStall | None = None,
        private: bool = False,
    ) -> None:
        """One that the user did not name is always `private`."""
        self.path = path
        self.error: OutputError | None = None
        self.is_kept = False  # whether `path` is a file with at least one batch in it
        self._files = ExitStack()
        self.size = 0
        self._opening = make_folders, on_stall, private
        self._behind: io.RawIOBase | None = None  # the file, once writing to it has failed
        self._file: io.RawIOBase | None = None
        self._copy: io.RawIOBase | None = None  # where `path` can't be read back
        self._created: tuple[str, os.stat_result] | None = None
        try:
            self._file = self._open()
        except OutputError as error:
            self._go_on_in_memory(error)
        self._writer = RecordingWriter(cast(BinaryIO, self))

    @property
    def descriptor(self) -> int:
        file = self._copy or self._file
        assert file is not None
        return file.fileno()

    def add(self, batch: Batch) -> None:
        self._writer.write(batch)
        self.is_kept |= self._created is not None and not self.error

    def finish(self) -> None:
        self._writer.finish()

    def catch_up(self) -> bool:
        """For a regular file: tries again to write what it lacks. Gives whether it has everything."""
        if self.error and self._copy:
            with suppress(OSError, OutputError):
                file = self._behind = self._behind or self._open()
                written = file.seek(0, os.SEEK_END)
                _write_all(file, os.pread(self._copy.fileno(), self.size - written, written))
                self._copy.close()
                self._file, self._copy, self._behind, self.error, self.is_kept = file, None, None, None, True
        return not self.error

    def close(self) -> None:
        if not self.is_kept:
            self.delete()
        with suppress(OutputError):  # whatever went wrong with it is in `error` already
            self._files.close()

    def delete(self) -> None:
        self.is_kept = False
        if self._created:
            unlink_if_same(*self._created)
            self._created = None

    def write(self, data: bytes) -> None:
        try:
            if self._file is not None:
                _write_all(self._file, data)
        except OSError as error:
            self._go_on_in_memory(write_error(self.path, error))
        except OutputError as error:
            self._go_on_in_memory(error)
        try:
            if self._copy is not None:
                _write_all(self._copy, data)
        except OSError as error:
            self.error = self.error or write_error(f"a copy of {self.path}", error)
        self.size += len(data)

    def flush(self) -> None:
        """Nothing is buffered."""

    def _open(self) -> io.RawIOBase:
        path, (make_folders, on_stall, private) = self.path, self._opening
        if make_folders:
            make_folders(path)
        if is_in_place := is_stream(path):
            self._copy = self._files.enter_context(_unnamed_file())
        file = self._files.enter_context(growing(path, on_stall, private or is_automatic(path)))
        if not is_in_place:
            self._created = real_path(path), os.fstat(file.fileno())
        return file

    def _go_on_in_memory(self, error: OutputError) -> None:
        self.error = error
        if self._copy is None:
            self._copy = self._files.enter_context(_memory_file())
            if self._file is not None:
                _write_all(self._copy, os.pread(self._file.fileno(), self.size, 0))
        self._behind, self._file = self._file, None


def _write_all(file: io.RawIOBase, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[file.write(rest) :]


def _unnamed_file() -> io.RawIOBase:
    try:
        return tempfile.TemporaryFile(buffering=0)
    except OSError:
        return _memory_file()


def _memory_file() -> io.RawIOBase:
    # Pythons that were built against an old libc, as conda-forge's are, lack os.memfd_create.
    libc = ctypes.CDLL(None, use_errno=True)
    if not hasattr(libc, "memfd_create"):  # before glibc 2.27
        return tempfile.TemporaryFile(buffering=0, dir="/dev/shm")
    if (descriptor := libc.memfd_create(b"rbsample", _MFD_CLOEXEC)) < 0:
        raise OutputError(f"can't hold the recording in memory: {os.strerror(ctypes.get_errno())}")
    return open(descriptor, "r+b", buffering=0)
