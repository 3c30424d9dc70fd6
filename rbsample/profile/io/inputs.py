"""Telling what kind of profile a file holds."""

import json
import re
from collections.abc import Iterable, Iterator

from rbsample.errors import RecordingError
from rbsample.profile.io import limits
from rbsample.profile.io.fields import parsed
from rbsample.profile.io.foreign import marshal
from rbsample.profile.io.foreign.collapsed import read_collapsed
from rbsample.profile.io.foreign.pprof import NotPprof, read_pprof
from rbsample.profile.io.foreign.rbspy import is_rbspy, read_rbspy
from rbsample.profile.io.foreign.speedscope import is_speedscope, read_speedscope
from rbsample.profile.io.foreign.stackprof import is_stackprof, read_stackprof
from rbsample.profile.io.foreign.vernier import is_vernier, read_vernier
from rbsample.profile.io.recording import is_recording, read_recording
from rbsample.profile.io.streams import GZIP_MAGIC, CutShort, Inflater, Stream, as_utf8, damaged
from rbsample.profile.model import Batch

_READABLE = (
    "rbsample reads its own raw recordings (record --raw-file), collapsed stacks, and the files of "
    "rbspy, stackprof, vernier, pprof and speedscope."
)
_OTHER_KINDS = (
    (re.compile(rb"\s*<(?:\?xml|svg|!doctype|html)", re.IGNORECASE), "a picture or a web page"),
    (re.compile(rb"% self +% total"), "a summary"),
    (re.compile(rb"# callgrind format"), "a callgrind file"),
    (re.compile(rb"# (?:Profile of `|Comparison of two)"), "a Markdown report"),
)
_JSON = re.compile(rb'\s*(?:\{\s*"|\[\s*[\[{])')
_BINARY = re.compile(rb"[^\0-\x08]*[\0-\x08]")
_DOCUMENTS = ((is_stackprof, read_stackprof), (is_vernier, read_vernier), (is_speedscope, read_speedscope))


def read_batches(chunks: Iterable[bytes]) -> Iterator[Batch]:
    """The batches in a file's bytes. Raises CutShort after the last whole one of an unfinished file."""
    stream = Stream(chunks)
    if stream.peek(2) == GZIP_MAGIC:
        stream = Stream(Inflater(stream).all_members())
    if is_recording(stream):
        return read_recording(stream)
    stream = as_utf8(stream)
    if is_rbspy(stream):
        return read_rbspy(stream)
    start = stream.peek(64)
    if not start:
        raise RecordingError("it is empty", _READABLE)
    for pattern, kind in _OTHER_KINDS:
        if pattern.match(start):
            raise _other_kind(kind)
    if _JSON.match(start) or _BINARY.match(start):
        try:
            return iter([_read_document(_whole(stream))])
        except ValueError as error:
            raise (_bad_json(error) if _JSON.match(start) else damaged(str(error))) from None
    return _advising(read_collapsed(stream))


def _whole(stream: Stream) -> bytes:
    data = bytearray()
    try:
        for chunk in stream:
            data += chunk
            limits.DOCUMENT.check(len(data))
    except CutShort:
        raise ValueError("it was cut short, and a file of its kind can only be read whole") from None
    return bytes(data)


def _read_document(data: bytes) -> Batch:
    if data.startswith(marshal.MAGIC):
        document, kind = marshal.unmarshal(data), "a Ruby object that stackprof did not write"
    elif _JSON.match(data):
        document, kind = parsed(data), "JSON of another kind"
    else:
        try:
            return read_pprof(data)
        except NotPprof:
            raise _other_kind("binary data of another kind, or a damaged pprof file") from None
    if isinstance(document, dict) and document.get("format") == "rbsample census":
        raise RecordingError(
            "it is a census of a heap, not a recording", "Read it with `rbsample heap FILE`."
        )
    for recognises, read in _DOCUMENTS:
        if isinstance(document, dict) and recognises(document):
            return read(document)
    raise _other_kind(kind)


def _bad_json(error: ValueError) -> RecordingError:
    """Text survives any way of copying, so it has been edited or cut short."""
    reason = str(error)
    if isinstance(syntax := error.__cause__, json.JSONDecodeError):
        reason = f"its JSON breaks off at line {syntax.lineno}, column {syntax.colno}"
    advice = "If it was edited, correct that. Otherwise have its profiler write it again."
    return RecordingError(f"it is damaged: {reason}", advice)


def _other_kind(kind: str) -> RecordingError:
    return RecordingError(f"it is not a recording, but {kind}", _READABLE)


def _advising(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Collapsed text has no mark to know it by, so a fault in it may mean a file of any other kind."""
    try:
        yield from batches
    except RecordingError as error:
        raise RecordingError(error.message, error.advice or _READABLE) from None
