"""Ticks that find nothing new, in as few steps as can be: after a sleep, each step runs on cold caches."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from rbsample.target.memory import TargetGone


class Coast(NamedTuple):
    ticks: int  # that found nothing new
    is_news: bool  # the tick after those did, and is to be taken at once


def coast(
    moments: Sequence[float], patience: float, is_unchanged: Callable[[], bool], must_end: Callable[[], bool]
) -> Coast:
    """Tests at each of `moments`, in seconds of the monotonic clock, until it is `patience` behind."""
    now, sleep = time.monotonic, time.sleep
    for ticks, moment in enumerate(moments):
        delay = moment - now()
        if delay < -patience or must_end():
            return Coast(ticks, False)
        if delay > 0:
            sleep(delay)
        try:
            if not is_unchanged():
                return Coast(ticks, True)
        except TargetGone:
            return Coast(ticks, True)
    return Coast(len(moments), False)
