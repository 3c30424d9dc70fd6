"""The periods of a `--rotate` recording: which follows which."""

import os
from collections.abc import Sequence
from contextlib import suppress

from rbsample.errors import RecordingError
from rbsample.profile.io.recording import is_recording, read_recording
from rbsample.profile.io.streams import CHUNK_SIZE, CutShort, Stream
from rbsample.profile.model import Header


def in_order(paths: Sequence[str]) -> list[str]:
    """The periods of each recording by time, where the first of them stood. Other files stay as they are."""
    if len(paths) < 2:
        return list(paths)
    places: dict[str, int] = {}
    ranked = []
    for place, path in enumerate(paths):
        header = first_header(path)
        first_place = places.setdefault(header.recording, place) if header.recording else place
        ranked.append((first_place, header.sequence, path))
    return [path for _, _, path in sorted(ranked)]


def is_sequel(earlier: Header, duration_ns: int, later: Header) -> bool:
    """Whether `later` begins the very next period after `earlier`, which lasted for `duration_ns`."""
    if earlier.recording or later.recording:
        return (later.recording, later.sequence) == (earlier.recording, earlier.sequence + 1)
    # Stored periods may lack an id, but each begins at the very nanosecond at which the one before ended.
    return earlier.start_unix_ns > 0 and later.start_unix_ns == earlier.start_unix_ns + duration_ns


def first_header(path: str) -> Header:
    """A pipe can be read only once, and what is wrong with a file is told when it is loaded."""
    if os.path.isfile(path):
        with suppress(OSError, RecordingError, CutShort), open(path, "rb") as file:
            stream = Stream(iter(lambda: file.read(CHUNK_SIZE // 4), b""))
            for batch in read_recording(stream) if is_recording(stream) else ():
                return batch.header or Header()
    return Header()
