"""Keeps the screen in step with keys, resizes and new samples."""

import time
from collections.abc import Callable
from contextlib import suppress

from rbsample.ui.screen import Hangup, full_screen
from rbsample.ui.top.app import Top

_POLL_SECONDS = 0.1
_REFRESH_SECONDS = 0.9  # every other batch
_MOST_TIME_DRAWING = 0.1  # a huge tree is drawn less often instead


def run_top(top: Top, poll: Callable[[], bool] = lambda: False) -> None:
    """Show `top` until it quits. `poll` feeds it, and says whether there was anything new."""
    with suppress(Hangup), full_screen() as screen:
        keys: list[str] = []
        is_stale, next_refresh = False, 0.0
        while True:
            is_stale |= poll()
            for key in keys:
                if not top.has_quit:
                    top.press(key)
            if top.has_quit:
                return
            began = time.monotonic()
            is_due = is_stale and began >= next_refresh
            if is_due:
                top.renew()
            if is_due or keys or screen.needs_drawing:
                size = screen.size
                screen.draw(top.draw(*size), size)
            if is_due:
                is_stale = False
                next_refresh = began + max(_REFRESH_SECONDS, (time.monotonic() - began) / _MOST_TIME_DRAWING)
            keys = screen.keys(_POLL_SECONDS)
