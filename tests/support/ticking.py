"""The sampling loop driven by hand, so that a test knows what the target had done before each tick."""

import time
from contextlib import closing, contextmanager
from typing import NamedTuple

from rbsample.profile.model import Profile
from rbsample.profile.samples import State, state_of
from rbsample.ruby.attach.discovery import attach
from rbsample.sampling.loop import Loop
from rbsample.sampling.options import SamplerOptions
from rbsample.sampling.source import GONE, Settings, open_source
from rbsample.target.process import LiveProcess
from tests.support.sampling import frames_of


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
        self.loop = Loop(
            process, attach(process), SamplerOptions(tags=tags, operations=False), self._batches.append
        )

    def tick(self):
        """Each thread by its name, after a pause in which the target can have our CPU."""
        time.sleep(0.0005)
        self.loop.source.tick()
        self.loop.collect()
        self.loop.hand_on()
        profile, batch = self.profile, self._batches.pop()
        profile.add(batch)
        seen = {}
        for run in batch.runs:
            thread, frames = profile.threads[run.thread], frames_of(profile, run)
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
            self.loop.source.refresh()
            assert time.monotonic() < deadline, {name: (it.state, it.names) for name, it in seen.items()}
        return seen

    def close(self):
        self.loop.close()


@contextmanager
def ticking(pid, tags=()):
    with LiveProcess(pid) as process, closing(Ticker(process, tags)) as ticker:
        yield ticker


class Latest:
    """A source of ticks on one process, and the last sample that it gave of each thread."""

    def __init__(self, vm, **settings):
        self.source = open_source(Settings(**{"period_ns": 1, "start_ns": 0} | settings))
        self.source.add_process(1, vm)
        self.samples = {}

    def take(self):
        """The frames of each thread."""
        for *_, samples in self.source.take():
            for sample in samples:
                before = self.samples.pop(sample.thread, sample)
                if sample.stack != GONE:
                    kept = {
                        it: getattr(before, it) for it in ("tags", "calls") if getattr(sample, it) is None
                    }
                    self.samples[sample.thread] = sample._replace(**kept)
        return [self.source.stacks.frames_of(sample.stack) for sample in self.samples.values()]

    def tick(self):
        self.source.tick()
        return self.take()

    def close(self):
        self.source.close()


@contextmanager
def latest(pid, **settings):
    with LiveProcess(pid) as process, closing(Latest(attach(process), **settings)) as found:
        yield found
