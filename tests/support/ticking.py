"""The sampling loop driven by hand, so that a test knows what the target had done before each tick."""

import time
from contextlib import closing, contextmanager
from typing import NamedTuple

from rbsample.profile.model import Profile
from rbsample.profile.samples import State, state_of
from rbsample.ruby.attach.discovery import attach
from rbsample.sampling.clock import Tick
from rbsample.sampling.loop import Loop
from rbsample.sampling.member import Member
from rbsample.sampling.options import SamplerOptions
from rbsample.target.process import LiveProcess


class Seen(NamedTuple):
    frames: list
    state: State
    tags: dict
    tid: int
    ractor: int
    key: int

    @property
    def names(self):
        return [frame.name for frame in self.frames]


class Ticker:
    def __init__(self, process, tags):
        self.profile = Profile()
        self._batches = []
        self._ticks = 0
        options = SamplerOptions(tags=tags)
        self.loop = Loop(Member(process, options), attach(process), options, self._batches.append)

    def tick(self):
        """Each thread by its name, after a pause in which the target can have our CPU."""
        time.sleep(0.0005)
        self.loop.take_tick(Tick(self._ticks, self._ticks, self._ticks + 1, 0))
        self._ticks += 1
        self.loop.hand_on()
        profile, batch = self.profile, self._batches.pop()
        profile.add(batch)
        seen = {}
        for run in batch.runs:
            thread, frames = profile.threads[run.thread], profile.stacks.frames_of(run.stack)
            tags = dict(profile.labels[run.labels])
            seen[thread.name] = Seen(
                frames, state_of(run.status), tags, thread.tid, thread.ractor, run.thread
            )
        return seen

    def ticks(self, count):
        return [self.tick() for _ in range(count)]

    def until(self, condition):
        deadline = time.monotonic() + 20
        while not condition(seen := self.tick()):
            assert time.monotonic() < deadline, {name: (it.state, it.names) for name, it in seen.items()}
        return seen

    def close(self):
        self.loop.seat.leave()
        self.loop.tree.close()


@contextmanager
def ticking(pid, tags=()):
    with LiveProcess(pid) as process, closing(Ticker(process, tags)) as ticker:
        yield ticker
