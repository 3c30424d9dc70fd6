"""Bytes that come in chunks, perhaps compressed, perhaps cut short."""

import codecs
import zlib
from collections.abc import Iterable, Iterator

from rbsample.errors import RecordingError
from rbsample.profile.io import limits

GZIP_MAGIC = b"\x1f\x8b"
GZIP_WINDOW = 16 + zlib.MAX_WBITS
CHUNK_SIZE = 1 << 18


class CutShort(Exception):
    """The input ended in the middle of something. What came before it is good."""


class Stream:
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = iter(chunks)
        self._ahead = bytearray()
        self._cut_short = False

    def peek(self, size: int) -> bytes:
        """The next `size` bytes, or all that are left."""
        try:
            while len(self._ahead) < size and (chunk := next(self._chunks, None)) is not None:
                self._ahead += chunk
        except CutShort:
            self._cut_short = True
        return bytes(self._ahead[:size])

    def at_end(self) -> bool:
        if self.peek(1):
            return False
        if self._cut_short:
            raise CutShort
        return True

    def take(self, size: int) -> bytes:
        data = self.peek(size)
        if len(data) < size:
            raise CutShort
        del self._ahead[:size]
        return data

    def put_back(self, data: bytes) -> None:
        self._ahead[:0] = data

    def __iter__(self) -> Iterator[bytes]:
        while not self.at_end():
            yield self.take(len(self._ahead))


class Inflater:
    """Decompresses the gzip members of one file, and refuses a bomb."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._stored = self._made = 0

    def all_members(self) -> Iterator[bytes]:
        while not self._stream.at_end():
            yield from self.member()

    def member(self) -> Iterator[bytes]:
        """The content of the member that comes next."""
        # Parsing is far slower than inflating, so what looks like a bomb is held back until we know.
        held: list[bytes] = []
        try:
            for data in self._inflate():
                held.append(data)
                self._made += len(data)
                limits.DECOMPRESSED.check(self._made)
                expansion = self._made // max(1, self._stored)
                if expansion <= limits.EXPANSION.most:
                    yield from held
                    held.clear()
                elif self._made > limits.EXPANSION_GRACE:
                    raise RecordingError(limits.EXPANSION.excess, "If you trust it, decompress it first.")
        except CutShort:
            yield from held
            raise
        yield from held

    def _inflate(self) -> Iterator[bytes]:
        inflater = zlib.decompressobj(GZIP_WINDOW)
        for chunk in self._stream:
            data = b""
            while chunk or len(data) == CHUNK_SIZE:
                try:
                    data = inflater.decompress(chunk, CHUNK_SIZE)
                except zlib.error as error:
                    raise damaged(f"it does not decompress ({str(error).rpartition(': ')[2]})") from None
                rest = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
                self._stored += len(chunk) - len(rest)
                chunk = rest
                yield data
                if inflater.eof:
                    self._stream.put_back(rest)
                    return
        raise CutShort


def as_utf8(stream: Stream) -> Stream:
    """`stream` without a byte order mark, and recoded if that told of UTF-16."""
    start = stream.peek(3)
    if start == codecs.BOM_UTF8:
        stream.take(3)
    elif start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return Stream(text.encode() for text in codecs.iterdecode(stream, "utf-16", "replace"))
    return stream


def lines(stream: Stream, limit: limits.Limit = limits.LINE) -> Iterator[tuple[int, bytes]]:
    """The lines that are not blank, by number. Each keeps its ending, which the last may lack."""
    number = 0
    unended = bytearray()
    for chunk in stream:
        # A CR at the very end may be half of a CRLF.
        end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r", 0, -1)) + 1
        if end:
            for line in (bytes(unended) + chunk[:end]).splitlines(keepends=True):
                number += 1
                if not line.isspace():
                    yield number, line
            unended.clear()
        unended += chunk[end:]
        limit.check(len(unended))
    for line in bytes(unended).splitlines(keepends=True):
        number += 1
        if not line.isspace():
            yield number, line


def damaged(reason: str) -> RecordingError:
    return RecordingError(f"it is damaged: {reason}", "If it was copied, copy it again, as binary.")
