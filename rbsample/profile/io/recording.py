"""The raw recording: a line that gives the version, then a gzip stream of batches.

docs/recording-format.md describes the bytes. A change to them needs a new VERSION and a fixture.
"""

import re
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from rbsample.errors import RecordingError
from rbsample.profile.io.batch_coding import Decoder, encode
from rbsample.profile.io.streams import GZIP_WINDOW, CutShort, Inflater, Stream, damaged
from rbsample.profile.model import Batch

MAGIC = b"rbsample "
VERSION = 1

_FIRST_LINE = re.compile(re.escape(MAGIC) + rb"(\d{1,9})\n")
_FIRST_LINE_SIZE = 32
_LEVEL = 2  # of compression, which is part of the cost of sampling


class RecordingWriter:
    """Appends batches to `file`. Each is whole on disk, and readable, once `write` returns."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._compressor = zlib.compressobj(_LEVEL, zlib.DEFLATED, GZIP_WINDOW)
        self._append(b"%s%d\n" % (MAGIC, VERSION))

    def write(self, batch: Batch) -> None:
        self._append(self._compressor.compress(encode(batch)) + self._compressor.flush(zlib.Z_SYNC_FLUSH))

    def finish(self) -> None:
        """Mark the recording as complete. The file stays open."""
        self._append(self._compressor.flush())

    def _append(self, data: bytes) -> None:
        self._file.write(data)
        self._file.flush()


def is_recording(stream: Stream) -> bool:
    return _FIRST_LINE.match(stream.peek(_FIRST_LINE_SIZE)) is not None


def read_recording(stream: Stream) -> Iterator[Batch]:
    """The batches of a recording, or of several joined with `cat`. The first of each has a header."""
    inflater = Inflater(stream)
    while not stream.at_end():
        _take_first_line(stream)
        content, decoder = Stream(inflater.member()), Decoder()
        number = 0
        while not content.at_end():
            number += 1
            try:
                batch = decoder.read(content, is_first=number == 1)
            except ValueError as error:
                raise damaged(f"in batch {number}, {error}") from None
            yield batch


def _take_first_line(stream: Stream) -> None:
    start = stream.peek(_FIRST_LINE_SIZE)
    found = _FIRST_LINE.match(start)
    if found is None:
        if MAGIC.startswith(start.rstrip(b"0123456789")):
            raise CutShort
        raise damaged("something else follows the end of the recording")
    if (version := int(found[1])) != VERSION:
        raise RecordingError(
            f"it is a recording of version {version}, and this rbsample reads version {VERSION}",
            "Upgrade rbsample.",
        )
    stream.take(found.end())
