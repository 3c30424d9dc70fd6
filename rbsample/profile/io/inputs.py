"""Telling what kind of profile a file holds."""

import re
from collections.abc import Iterable, Iterator

from rbsample.errors import RecordingError
from rbsample.profile.io.foreign.collapsed import read_collapsed
from rbsample.profile.io.foreign.rbspy import is_rbspy, read_rbspy
from rbsample.profile.io.recording import is_recording, read_recording
from rbsample.profile.io.streams import GZIP_MAGIC, Inflater, Stream, as_utf8
from rbsample.profile.model import Batch

_READABLE = "rbsample reads its own raw recordings (record --raw-file), rbspy's, and collapsed stacks."
_OTHER_KINDS = (
    (re.compile(rb"\s*<(?:\?xml|svg|!doctype|html)", re.IGNORECASE), "a picture or a web page"),
    (re.compile(rb'\s*(?:\{\s*"|\[\s*[\[{])'), "JSON"),
    (re.compile(rb"% self +% total"), "a summary"),
    (re.compile(rb"# callgrind format"), "a callgrind file"),
    (re.compile(rb"[^\0-\x08]*[\0-\x08]"), "binary data of another kind"),
)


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
            raise RecordingError(f"it is not a recording, but {kind}", _READABLE)
    return _advising(read_collapsed(stream))


def _advising(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Collapsed text has no mark to know it by, so a fault in it may mean a file of any other kind."""
    try:
        yield from batches
    except RecordingError as error:
        raise RecordingError(error.message, error.advice or _READABLE) from None
