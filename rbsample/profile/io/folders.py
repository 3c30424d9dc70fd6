"""A folder of recordings, such as the agent's: which of its files hold a span of time."""

import calendar
import os
import re
import time
from contextlib import suppress

from rbsample.errors import RecordingError
from rbsample.profile.io.periods import first_header
from rbsample.profile.text import clock_time, escape_control_chars

PERIODS = "periods"  # the ring, within the agent's folder
STAMP = "%Y%m%dT%H%M%SZ"  # in UTC, so that names sort by time all year
PERIOD_NAME = re.compile(r"(\d{8}T\d{6}Z)(?:_\d+)?\.raw")

_SECOND_NS = 10**9


def recordings_in(folder: str, from_ns: int | None, to_ns: int | None) -> list[str]:
    """Those that may hold some of the time between two moments, which count from 1970."""
    place = os.path.join(folder, PERIODS) if os.path.isdir(os.path.join(folder, PERIODS)) else folder
    shown = escape_control_chars(folder)
    try:
        names = [name for name in os.listdir(place) if name.endswith(".raw")]
    except OSError as error:
        advice = "The agent's folder is private, so use sudo." if isinstance(error, PermissionError) else ""
        raise RecordingError(f"can't read {shown}: {error.strerror}", advice) from None
    files = sorted((_start_ns(path), path) for path in (os.path.join(place, name) for name in names))
    if not files:
        raise RecordingError(
            f"{shown} is a folder with no recordings in it", "Give the folder of an agent, or a .raw file."
        )
    ends = [*(start + _SECOND_NS for start, _ in files[1:]), None]
    chosen = [
        path
        for (start, path), end in zip(files, ends, strict=True)
        if (to_ns is None or start < to_ns) and (from_ns is None or end is None or end > from_ns)
    ]
    if not chosen:
        raise RecordingError(f"{shown} holds nothing before {clock_time(files[0][0])}", "Give a later --to.")
    return chosen


def _start_ns(path: str) -> int:
    """From its name where possible, since a ring has thousands."""
    if named := PERIOD_NAME.fullmatch(os.path.basename(path)):
        with suppress(ValueError):
            return calendar.timegm(time.strptime(named[1], STAMP)) * _SECOND_NS
    return first_header(path).start_unix_ns
