"""What --from and --to take: seconds into a recording, a time on the clock, or so long ago."""

import re
import time
from argparse import ArgumentTypeError
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

from rbsample.cli import values

_TIME_OF_DAY = re.compile(r"(\d{1,2}):(\d\d)(?::(\d\d(?:\.\d+)?))?")
_LEAST_UNIX_SECONDS = 1e9  # no recording is that long
_LAST_UNIX_SECONDS = 1e10


class Clock(NamedTuple):
    unix_ns: int
    next_ns: int | None = None  # for a time of day, which means the last such: the one that is to come


def moment(text: str) -> float | Clock:
    text = " ".join(text.split())
    with suppress(ValueError):
        seconds = float(text)
        return Clock(_ns(seconds)) if _LEAST_UNIX_SECONDS < seconds < _LAST_UNIX_SECONDS else seconds
    if (length := values.length_of(text.lower())) is not None:
        raise ArgumentTypeError(
            f"{text!r} may count from the start or from now. Give {length:g}, or '{text} ago'"
        )
    with suppress(ValueError, OverflowError, OSError):
        clock = _clock(text)
        if 0 < clock.unix_ns < _ns(_LAST_UNIX_SECONDS):
            return clock
    raise ArgumentTypeError(
        f"{text!r} is not a number of seconds, nor a time such as 14:05, '2030-01-02 14:05' or '10m ago'"
    )


def _clock(text: str) -> Clock:
    if text.lower() == "now":
        return Clock(time.time_ns())
    if (ago := values.length_of(text.lower().removesuffix("ago"))) is not None:
        return Clock(time.time_ns() - _ns(ago))
    if not (found := _TIME_OF_DAY.fullmatch(text)):
        return Clock(_ns(datetime.fromisoformat(re.sub(r" ?(Z|UTC)$", "+00:00", text)).timestamp()))
    now, seconds = datetime.now(), float(found[3] or 0)
    last = now.replace(hour=int(found[1]), minute=int(found[2]), second=int(seconds), microsecond=0)
    last += timedelta(seconds=seconds % 1, days=-(last > now))
    return Clock(_ns(last.timestamp()), _ns((last + timedelta(days=1)).timestamp()))


def join_ago(words: list[str]) -> list[str]:
    """So that `--from 10m ago` needs no quotes."""
    end = words.index("--") if "--" in words else len(words)
    strays = {at for at in range(2, end) if words[at] == "ago" and words[at - 2] in ("--from", "--to")}
    return [word + " ago" * (at + 1 in strays) for at, word in enumerate(words) if at not in strays]


def _ns(seconds: float) -> int:
    return round(seconds * 1e9)
