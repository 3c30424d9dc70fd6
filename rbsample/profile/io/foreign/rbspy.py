"""rbspy's raw files: `rbspyNN`, then a line of JSON for each sample, innermost frame first.

Version 0 has the frames alone. Version 1 wraps them with a pid, a thread and a time. Version 2 adds a header.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from rbsample.errors import RecordingError
from rbsample.profile.frames import Frame
from rbsample.profile.io.fields import integer, parsed, typed
from rbsample.profile.io.foreign.builder import COUNTED, LineBuilder
from rbsample.profile.io.foreign.collapsed import frame_from_text
from rbsample.profile.io.streams import CutShort, Stream, lines
from rbsample.profile.model import NO_LABELS, Batch
from rbsample.profile.samples import ON_CPU, Run

_FIRST_LINE = re.compile(rb"rbspy(\d\d)\r?\n")
_NEWEST = 2
_MAX_TID = 1 << 22

# A quote inside a JSON string is escaped, so these can't be part of a name.
_TRACE_START = b'{"trace":[{"name":'
_BETWEEN_FRAMES = b'},{"name":'
_TRACE_END = b'}],"pid":'


def is_rbspy(stream: Stream) -> bool:
    return _FIRST_LINE.match(stream.peek(9)) is not None


def read_rbspy(stream: Stream) -> Iterator[Batch]:
    reader = _Reader()
    return reader.builder.batches(lines(stream), reader.read)


class _Reader:
    def __init__(self) -> None:
        self.builder = LineBuilder(_frame)
        self._expects_header = False

    def read(self, line: bytes) -> None:
        if found := _FIRST_LINE.fullmatch(line):  # again, where files were joined with `cat`
            if int(found[1]) > _NEWEST:
                raise RecordingError(
                    f"rbspy's format {int(found[1])} is newer than this rbsample knows",
                    "Convert it with `rbspy report -f collapsed`, or upgrade rbsample.",
                )
            self._expects_header = int(found[1]) == 2
            return
        try:
            if self._expects_header:
                self._read_header(typed(parsed(line), dict, "the header"))
            else:
                self._read_sample(*_split(line))
        except ValueError:
            if not line.endswith(b"\n"):
                raise CutShort from None
            raise

    def _read_header(self, fields: dict[str, Any]) -> None:
        self._expects_header = False
        header = self.builder.header
        if fields.get("sample_rate"):
            header = header._replace(
                period_ns=10**9 // integer(fields["sample_rate"], "the rate", range(10**9))
            )
        self.builder.header = header._replace(
            start_unix_ns=header.start_unix_ns or _ns(fields.get("start_time"))
        )

    def _read_sample(self, texts: list[bytes], fields: dict[str, Any]) -> None:
        builder = self.builder
        pid = integer(fields.get("pid") or 0, "the pid", range(1 << 32))
        thread_id = integer(fields.get("thread_id") or 0, "the thread", range(1 << 64))
        # It is the address of a pthread unless Ruby knew the kernel's id.
        thread = (
            builder.thread(pid, thread_id)
            if thread_id <= _MAX_TID
            else builder.thread(pid, 0, hex(thread_id))
        )
        time = _ns(fields.get("time"))
        if time and not builder.header.start_unix_ns:
            builder.header = builder.header._replace(start_unix_ns=time)
        status = COUNTED | (ON_CPU if fields.get("on_cpu") is True else 0)
        start_ns, stack = time - builder.header.start_unix_ns, builder.stack_of(texts[::-1])
        builder.add_run(Run(start_ns, builder.header.period_ns, 1, thread, stack, status, NO_LABELS))


def _split(line: bytes) -> tuple[list[bytes], dict[str, Any]]:
    """A sample's frames, each as the JSON between `{"name":` and `}`, and its other fields."""
    if line.startswith(_TRACE_START) and (end := line.rfind(_TRACE_END)) > 0:
        # Parsing only the frames that are new is several times faster than parsing the line.
        return line[len(_TRACE_START) : end].split(_BETWEEN_FRAMES), parsed(b"{" + line[end + 3 :])
    sample = parsed(line)
    fields = {"trace": sample} if isinstance(sample, list) else typed(sample, dict, "the sample")
    frames = (typed(frame, dict, "a frame") for frame in typed(fields.get("trace"), list, "the trace"))
    return [f"null,{json.dumps(frame)[1:-1]}".encode() for frame in frames], fields


def _frame(text: bytes) -> Frame:
    fields = parsed(b'{"name":' + text + b"}")
    name = typed(fields["name"], str, "a frame's name")
    path = fields.get("absolute_path")
    path = typed(fields.get("relative_path") if path is None else path, str, "a frame's path")
    line = fields.get("lineno")
    ending = "" if line is None else f":{integer(line, 'a line number', range(1 << 64))}"
    return frame_from_text(f"{name} - {path}{ending}")


def _ns(time: object) -> int:
    if time is None:
        return 0
    fields = typed(time, dict, "a time")
    seconds = integer(fields.get("secs_since_epoch"), "a time", range(1 << 33))
    return seconds * 10**9 + integer(fields.get("nanos_since_epoch"), "a time", range(10**9))
