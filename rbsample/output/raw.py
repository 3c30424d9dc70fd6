"""The raw recording as it is being written."""

import ctypes
import os
import tempfile
from contextlib import ExitStack, suppress
from typing import BinaryIO, cast

from rbsample.errors import OutputError
from rbsample.output.files import growing, is_stream, write_error
from rbsample.profile.io.recording import RecordingWriter
from rbsample.profile.model import Batch

_MFD_CLOEXEC = 1


class RawFile:
    """Everything added can be read back through `descriptor`, even after writing to `path` has failed.

    Such a failure is not raised but left in `error`, so that the caller can still make its output.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self.error: OutputError | None = None
        self.is_kept = False  # whether `path` is a file with at least one batch in it
        self._files = ExitStack()
        self._size = 0
        self._file: int | None = None
        self._copy: int | None = None  # where `path` can't be read back
        try:
            if is_stream(path):
                self._copy = self._files.enter_context(_unnamed_file()).fileno()
            self._file = self._files.enter_context(growing(path)).fileno()
        except OutputError as error:
            self._go_on_in_memory(error)
        self._is_on_disk = self._copy is None
        self._writer = RecordingWriter(cast(BinaryIO, self))

    @property
    def descriptor(self) -> int:
        descriptor = self._file if self._copy is None else self._copy
        assert descriptor is not None
        return descriptor

    def add(self, batch: Batch) -> None:
        self._writer.write(batch)
        self.is_kept |= self._is_on_disk and not self.error

    def finish(self) -> None:
        self._writer.finish()

    def close(self) -> None:
        with suppress(OutputError):  # whatever went wrong with it is in `error` already
            self._files.close()
        if self._is_on_disk and not self.is_kept:
            self.delete()

    def delete(self) -> None:
        self.is_kept = False
        with suppress(OSError):
            os.unlink(self.path)

    def write(self, data: bytes) -> None:
        try:
            if self._file is not None:
                _write_all(self._file, data)
        except OSError as error:
            self._go_on_in_memory(write_error(self.path, error))
        try:
            if self._copy is not None:
                _write_all(self._copy, data)
        except OSError as error:
            self.error = self.error or write_error(f"a copy of {self.path}", error)
        self._size += len(data)

    def flush(self) -> None:
        """Nothing is buffered."""

    def _go_on_in_memory(self, error: OutputError) -> None:
        self.error = error
        if self._copy is None:
            self._copy = self._files.enter_context(_memory_file()).fileno()
            if self._file is not None:
                _write_all(self._copy, os.pread(self._file, self._size, 0))
        self._file = None


def _write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


def _unnamed_file() -> BinaryIO:
    try:
        return tempfile.TemporaryFile()
    except OSError:
        return _memory_file()


def _memory_file() -> BinaryIO:
    # Pythons that were built against an old libc, as conda-forge's are, lack os.memfd_create.
    libc = ctypes.CDLL(None, use_errno=True)
    if (descriptor := libc.memfd_create(b"rbsample", _MFD_CLOEXEC)) < 0:
        raise OutputError(f"can't hold the recording in memory: {os.strerror(ctypes.get_errno())}")
    return open(descriptor, "r+b")
