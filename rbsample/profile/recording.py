"""The raw recording: a line that gives the version, then a gzip stream of batches.

docs/recording-format.md describes the bytes. A change to them needs a new VERSION and a fixture.
"""

import json
import struct
import zlib
from array import array
from collections import Counter
from collections.abc import Iterator
from typing import Any, BinaryIO

from rbsample.errors import RecordingError
from rbsample.profile.frames import Frame, Kind, NativeCode
from rbsample.profile.model import Batch, Header, Process, Thread
from rbsample.profile.text import harmless

MAGIC = b"rbsample "
VERSION = 1

_GZIP = 16 + zlib.MAX_WBITS
_SIZES = struct.Struct("<III")  # bytes of JSON, stacks, runs


class RecordingWriter:
    """Appends batches to `file`. Each is whole on disk, and readable, once `write` returns."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._compressor = zlib.compressobj(6, zlib.DEFLATED, _GZIP)
        self._append(b"%s%d\n" % (MAGIC, VERSION))

    def write(self, batch: Batch) -> None:
        self._append(self._compressor.compress(_encode(batch)) + self._compressor.flush(zlib.Z_SYNC_FLUSH))

    def finish(self) -> None:
        """Mark the recording as complete. The file stays open."""
        self._append(self._compressor.flush())

    def _append(self, data: bytes) -> None:
        self._file.write(data)
        self._file.flush()


def read_batches(file: BinaryIO) -> Iterator[Batch]:
    """The batches of a recording, up to the last whole one."""
    if file.readline(32) != b"%s%d\n" % (MAGIC, VERSION):
        raise RecordingError("this is not an rbsample recording")
    decompressor = zlib.decompressobj(_GZIP)
    pending = bytearray()
    while chunk := file.read(1 << 16):
        pending += decompressor.decompress(chunk)
        while len(pending) >= _SIZES.size:
            tables_size, stacks, runs = _SIZES.unpack_from(pending)
            end = _SIZES.size + tables_size + 8 * stacks + 33 * runs
            if len(pending) < end:
                break
            yield _decode(bytes(pending[_SIZES.size : end]), tables_size, stacks, runs)
            del pending[:end]


def _columns(batch: Batch) -> "list[array[int]]":
    return [batch.parents, batch.leaves, *batch.runs.columns]


def _encode(batch: Batch) -> bytes:
    tables = {
        "header": batch.header and batch.header._asdict(),
        "end_ns": batch.end_ns,
        "frames": [(f.name, f.path, f.line, f.kind.value, f.first_line, f.code) for f in batch.frames],
        "labels": batch.labels,
        "processes": {key: process._asdict() for key, process in batch.processes.items()},
        "threads": {key: thread._asdict() for key, thread in batch.threads.items()},
        "counters": batch.counters,
        "notes": batch.notes,
    }
    text = json.dumps({key: value for key, value in tables.items() if value}, separators=(",", ":")).encode()
    sizes = _SIZES.pack(len(text), len(batch.parents), len(batch.runs))
    return b"".join([sizes, text, *(column.tobytes() for column in _columns(batch))])


def _decode(data: bytes, tables_size: int, stacks: int, runs: int) -> Batch:
    tables = json.loads(data[:tables_size])
    batch = Batch(
        header=Header(**tables["header"]) if "header" in tables else None,
        end_ns=tables.get("end_ns", 0),
        frames=[_frame(*fields) for fields in tables.get("frames", ())],
        labels=[tuple((key, value) for key, value in pairs) for pairs in tables.get("labels", ())],
        processes={int(key): Process(**fields) for key, fields in tables.get("processes", {}).items()},
        threads={int(key): Thread(**fields) for key, fields in tables.get("threads", {}).items()},
        counters=Counter(tables.get("counters", {})),
        notes=tables.get("notes", []),
    )
    at = tables_size
    for index, column in enumerate(_columns(batch)):
        end = at + column.itemsize * (stacks if index < 2 else runs)
        column.frombytes(data[at:end])
        at = end
    return batch


def _frame(name: str, path: str, line: int, kind: str, first_line: int, code: Any) -> Frame:
    return Frame(harmless(name), harmless(path), line, Kind(kind), first_line, code and NativeCode(*code))
