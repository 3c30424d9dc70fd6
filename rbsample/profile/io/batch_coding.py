"""One batch of a recording as bytes, and back with nothing taken on trust."""

import json
import struct
import sys
from array import array
from collections import Counter
from typing import Any

from rbsample.profile.frames import Frame, Kind, NativeCode
from rbsample.profile.gc import UNKNOWN, GcReading
from rbsample.profile.io import limits
from rbsample.profile.io.fields import INT32, integer, items, parsed, row, text, typed
from rbsample.profile.io.streams import Stream
from rbsample.profile.model import Batch, Header, Labels, Process, Thread
from rbsample.profile.operations import Operation, Span
from rbsample.profile.samples import RECORDED_STATUS_LIMIT
from rbsample.profile.servers import Load, ServerReading

_SIZES = struct.Struct("<III")  # bytes of JSON, stacks, runs
_KINDS = {kind.value: kind for kind in Kind}
_KEYS = range(1 << 32)
_USER_IDS = range(-1, 1 << 32)
_FIGURES = range(UNKNOWN, 1 << 63)
_TIMES = range(limits.TIME.most)


def encode(batch: Batch) -> bytes:
    tables = {
        "header": batch.header and batch.header._asdict(),
        "end_ns": batch.end_ns,
        "frames": [(f.name, f.path, f.line, f.kind.value, f.first_line, f.code) for f in batch.frames],
        "labels": batch.labels,
        "processes": {key: process._asdict() for key, process in batch.processes.items()},
        "threads": {key: thread._asdict() for key, thread in batch.threads.items()},
        "counters": batch.counters,
        "notes": batch.notes,
        "gc": batch.gc,
        "servers": [(each.time_ns, each.process, *each.load) for each in batch.servers],
        "operations": batch.operations,
        "spans": batch.spans,
    }
    data = json.dumps({key: value for key, value in tables.items() if value}, separators=(",", ":")).encode()
    sizes = _SIZES.pack(len(data), len(batch.parents), len(batch.runs))
    columns = (batch.parents, batch.leaves, *batch.runs.columns)
    return b"".join([sizes, data, *(_little_endian(column).tobytes() for column in columns)])


def _little_endian(column: "array[int]") -> "array[int]":
    if sys.byteorder == "big":
        column = column[:]
        column.byteswap()
    return column


class Decoder:
    """Reads the batches of one recording, and raises ValueError for one that refers to what is not there."""

    def __init__(self) -> None:
        self._begin()

    def _begin(self) -> None:
        self._frames = 0
        self._depths = array("I", [0])
        self._labels = 1
        self._processes: set[int] = set()
        self._threads: set[int] = set()

    def read(self, stream: Stream, is_first: bool) -> Batch:
        tables_size, stacks, runs = _SIZES.unpack(stream.take(_SIZES.size))
        limits.LINE.check(tables_size)
        limits.BATCH.check(max(stacks, runs))
        batch = _tables(typed(parsed(stream.take(tables_size)), dict, "the tables"))
        for index, column in enumerate((batch.parents, batch.leaves, *batch.runs.columns)):
            column.frombytes(stream.take(column.itemsize * (stacks if index < 2 else runs)))
            column[:] = _little_endian(column)
        if is_first and batch.header is None:
            batch.header = Header()
        if batch.header is not None:
            self._begin()
        self._check_stacks(batch)
        self._check_threads(batch)
        self._check_operations(batch)
        if runs:
            self._check_runs(batch)
        return batch

    def _check_stacks(self, batch: Batch) -> None:
        self._frames += len(batch.frames)
        if max(batch.leaves, default=-1) >= self._frames:
            raise ValueError("a stack has an unknown frame")
        depths, known = self._depths, len(self._depths)
        try:
            for parent in batch.parents:
                depths.append(depths[parent] + 1)
        except IndexError:
            raise ValueError("a stack comes before its parent") from None
        limits.DEPTH.check(max(depths[known:], default=0))

    def _check_threads(self, batch: Batch) -> None:
        self._labels += len(batch.labels)
        self._processes.update(batch.processes)
        self._threads.update(batch.threads)
        if not self._processes.issuperset(thread.process for thread in batch.threads.values()):
            raise ValueError("a thread is of an unknown process")
        if not self._processes.issuperset(reading.process for reading in batch.gc):
            raise ValueError("GC figures are of an unknown process")
        if not self._processes.issuperset(reading.process for reading in batch.servers):
            raise ValueError("a server's figures are of an unknown process")

    def _check_operations(self, batch: Batch) -> None:
        stretches: list[Operation | Span] = [*batch.operations.values(), *batch.spans]
        if not self._threads.issuperset(each.thread for each in stretches):
            raise ValueError("an operation is of an unknown thread")
        if any(each.end_ns < each.start_ns for each in stretches):
            raise ValueError("an operation ends before it starts")
        if any(span.operation not in batch.operations for span in batch.spans):
            raise ValueError("a span is of an unknown operation")

    def _check_runs(self, batch: Batch) -> None:
        runs = batch.runs
        for what, column, allowed in (
            ("start", runs.starts, _TIMES),
            ("duration", runs.durations, _TIMES),
            ("number of samples", runs.samples, range(1, 1 << 32)),
            ("stack", runs.stacks, range(1, len(self._depths))),
            ("status", runs.statuses, range(RECORDED_STATUS_LIMIT)),
            ("set of tags", runs.labels, range(self._labels)),
        ):
            if min(column) not in allowed or max(column) not in allowed:
                raise ValueError(f"a run's {what} is out of range")
        if not self._threads.issuperset(runs.threads):
            raise ValueError("a run is of an unknown thread")
        batch.end_ns = max(batch.end_ns, max(runs.starts))


def _tables(tables: dict[str, Any]) -> Batch:
    def listed(name: str) -> list[Any]:
        return typed(tables.get(name, []), list, name)

    def keyed(name: str) -> list[tuple[str, Any]]:
        return list(typed(tables.get(name, {}), dict, name).items())

    return Batch(
        header=_header(tables["header"]) if "header" in tables else None,
        end_ns=integer(tables.get("end_ns", 0), "end_ns", _TIMES),
        frames=list(map(_frame, listed("frames"))),
        labels=list(map(_labels, listed("labels"))),
        processes={_key(key): _process(value) for key, value in keyed("processes")},
        threads={_key(key): _thread(value) for key, value in keyed("threads")},
        counters=Counter({text(key, "a counter"): integer(n, "a counter") for key, n in keyed("counters")}),
        notes=[text(note, "a note") for note in listed("notes")],
        gc=list(map(_gc_reading, listed("gc"))),
        servers=list(map(_server_reading, listed("servers"))),
        operations={_key(key, _KEYS[1:]): _operation(value) for key, value in keyed("operations")},
        spans=list(map(_span, listed("spans"))),
    )


def _key(key: str, within: range = _KEYS) -> int:
    return integer(int(key) if key.isdecimal() and len(key) <= 10 else None, "a key", within)


def _header(value: object) -> Header:
    fields = typed(value, dict, "the header")
    return Header(
        integer(fields.get("start_unix_ns"), "start_unix_ns"),
        integer(fields.get("period_ns"), "period_ns", _TIMES[1:]),
        text(fields.get("recording", ""), "a recording's id"),
        integer(fields.get("sequence", 0), "a period's number"),
    )


def _frame(value: object) -> Frame:
    name, path, line, kind, first_line, code = items(value, "a frame", 6)
    if typed(kind, str, "a frame's kind") not in _KINDS:
        raise ValueError("a frame is of an unknown kind")
    return Frame(
        text(name, "a frame's name"),
        sys.intern(text(path, "a frame's path")),
        integer(line, "a frame's line", INT32),
        _KINDS[kind],
        integer(first_line, "a frame's first line", INT32),
        None if code is None else _code(code),
    )


def _code(value: object) -> NativeCode:
    binary, build_id, offset, inlined = items(value, "a frame's code", 4)
    return NativeCode(
        sys.intern(text(binary, "a binary")),
        sys.intern(text(build_id, "a build id")),
        integer(offset, "an offset", range(1 << 64)),
        typed(inlined, bool, "a frame's inlining"),
    )


def _labels(value: object) -> Labels:
    pairs = (items(pair, "a tag", 2) for pair in typed(value, list, "a set of tags"))
    return tuple((text(key, "a tag"), text(value, "a tag")) for key, value in pairs)


def _process(value: object) -> Process:
    fields = typed(value, dict, "a process")
    end_ns, exit_code = fields.get("end_ns"), fields.get("exit_code")
    return Process(
        integer(fields.get("pid"), "a pid"),
        integer(fields.get("parent_pid"), "a parent's pid"),
        text(fields.get("command"), "a command"),
        text(fields.get("ruby_version"), "a Ruby version"),
        integer(fields.get("uid"), "a uid", _USER_IDS),
        integer(fields.get("gid"), "a gid", _USER_IDS),
        integer(fields.get("start_ns", 0), "a process's start", _TIMES),
        None if end_ns is None else integer(end_ns, "a process's end", _TIMES),
        None if exit_code is None else integer(exit_code, "an exit code", INT32),
        *(text(fields.get(name, ""), f"a process's {name}") for name in ("service", "container", "pod")),
    )


def _thread(value: object) -> Thread:
    fields = typed(value, dict, "a thread")
    return Thread(
        integer(fields.get("process"), "a thread's process"),
        integer(fields.get("tid"), "a thread's id"),
        text(fields.get("name"), "a thread's name"),
        integer(fields.get("ractor"), "a thread's Ractor"),
        integer(fields.get("fiber", 0), "a thread's fiber"),
    )


def _gc_reading(value: object) -> GcReading:
    time_ns, *figures = row(value, "a reading of the GC", len(GcReading._fields))
    return GcReading(
        integer(time_ns, "a reading's time", _TIMES),
        *(integer(figure, "a GC figure", _FIGURES) for figure in figures),
    )


def _server_reading(value: object) -> ServerReading:
    time_ns, process, server, *figures = row(value, "a reading of a server", 2 + len(Load._fields))
    return ServerReading(
        integer(time_ns, "a reading's time", _TIMES),
        integer(process, "a reading's process"),
        Load(
            sys.intern(text(server, "a server's name")),
            *(integer(figure, "a server's figure", _FIGURES) for figure in figures),
        ),
    )


def _operation(value: object) -> Operation:
    name, kind, detail, thread, start, end, earlier, unfinished, allocated = row(value, "an operation", 9)
    later = iter(typed(value, list, "an operation")[9:])  # which stored recordings may lack
    return Operation(
        sys.intern(text(name, "an operation's name")),
        sys.intern(text(kind, "an operation's kind")),
        text(detail, "an operation's detail"),
        integer(thread, "an operation's thread"),
        integer(start, "an operation's start", _TIMES),
        integer(end, "an operation's end", _TIMES),
        typed(earlier, bool, "an operation's flag"),
        typed(unfinished, bool, "an operation's flag"),
        None if allocated is None else integer(allocated, "an operation's allocations"),
        typed(next(later, False), bool, "an operation's flag"),
    )


def _span(value: object) -> Span:
    return Span(*(integer(number, "a span", _TIMES) for number in row(value, "a span", 4)))
