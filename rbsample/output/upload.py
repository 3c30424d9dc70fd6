"""Sends profiles from a thread of its own, so that a slow or dead server holds up nothing else."""

import random
import threading
import time
from collections import deque
from collections.abc import Callable

from rbsample.output.pyroscope import BYTES_PER_SECOND, Payload, Pyroscope, SendFailed

MAX_QUEUED = 60
MAX_TRIES = 6  # for each profile, so that one which is never accepted does not block the rest
_LONGEST_DELAY_SECONDS = 30.0

# At the end there is little time left.
_CLOSING_SECONDS = 5.0
_LAST_TRIES = 3
_LAST_DELAY_SECONDS = 0.5


class Uploader:
    """Retries with back-off. When the queue is full, the oldest profile in it is dropped and counted."""

    def __init__(self, server: Pyroscope, warn: Callable[[str], None], first_delay: float = 1.0) -> None:
        self.server = server
        self.sent = 0
        self.given_up = 0
        self._room = MAX_QUEUED
        self._offered = 0
        self._warn = warn
        self._first_delay = self._delay = first_delay
        self._last_problem = ""
        self._queue: deque[Payload] = deque()
        self._closing = False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._work, name="upload", daemon=True)
        self._thread.start()

    @property
    def dropped(self) -> int:
        """How many profiles the server never accepted. Final after `close`."""
        return self._offered - self.sent

    def make_room(self, payloads: int) -> None:
        """For a period that has so many, as one of a large machine has."""
        self._room = max(self._room, 2 * payloads)

    def offer(self, payload: Payload) -> None:
        with self._changed:
            self._offered += 1
            if len(self._queue) == self._room:
                self._queue.popleft()
                self.given_up = self.dropped - self._room
                self._warn(f"the upload queue is full: {self.given_up} profiles dropped so far")
            self._queue.append(payload)
            self._changed.notify()

    def close(self) -> None:
        """Give what is queued a last few seconds."""
        with self._changed:
            self._closing = True
            self._changed.notify()
        self._thread.join(_CLOSING_SECONDS)

    def _work(self) -> None:
        while payload := self._oldest():
            is_worth_going_on = self._deliver(payload)
            self._remove(payload)
            if not is_worth_going_on:
                return

    def _deliver(self, payload: Payload) -> bool:
        """False if we are closing and the server seems to be down."""
        last_tries = _LAST_TRIES
        for tries_left in reversed(range(MAX_TRIES)):
            try:
                self.server.send(payload)
            except SendFailed as failure:
                self._report(failure)
                if not failure.worth_retrying:
                    return True
                last_tries -= self._closing
                if not last_tries:
                    return False
                if tries_left:
                    self._pause(self._delay)
                    self._delay = min(2 * self._delay, _LONGEST_DELAY_SECONDS)
            else:
                self.sent += 1
                if self._last_problem:
                    self._warn("uploads are getting through again")
                self._last_problem, self._delay = "", self._first_delay
                time.sleep(payload.uncompressed_size / BYTES_PER_SECOND)  # or the next part would get 429
                return True
        self._warn(f"a profile is dropped after {MAX_TRIES} tries")
        return True

    def _pause(self, seconds: float) -> None:
        if self._closing:
            time.sleep(min(seconds, _LAST_DELAY_SECONDS))
            return
        with self._changed:  # random, so that a fleet does not come back all at once
            self._changed.wait_for(lambda: self._closing, seconds * random.uniform(0.5, 1))

    def _oldest(self) -> Payload | None:
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._closing)
            return self._queue[0] if self._queue else None

    def _remove(self, payload: Payload) -> None:
        with self._changed:
            if self._queue[0] is payload:  # or else a full queue has already pushed it out
                self._queue.popleft()
            self.given_up = max(self.given_up, self.dropped - len(self._queue))

    def _report(self, failure: SendFailed) -> None:
        if str(failure) != self._last_problem:
            self._last_problem = str(failure)
            outcome = "will retry" if failure.worth_retrying else "the profile is dropped"
            self._warn(f"can't upload to {self.server.url}: {failure}; {outcome}")
