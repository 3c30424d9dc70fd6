"""Each tick is in one period of a recording, as its source reported it."""

import time
from contextlib import closing

import pytest

from rbsample.profile.model import Profile
from rbsample.profile.samples import ACTIVE, ON_CPU, STATE_MASK
from rbsample.ruby.attach.discovery import attach
from rbsample.sampling.loop import Loop
from rbsample.sampling.options import SamplerOptions
from rbsample.target.process import LiveProcess
from tests.support.scripts import script

RATE, TICKS = 100, 300
PERIOD_NS = 1_000_000_000 // RATE
TAKING_TURNS = """
def work(depth) depth.zero? ? Array.new(50) { "a" * 40 } : work(depth - 1) end
2.times { Thread.new { loop { 3000.times { work(rand(3)) }; sleep 0.02 } } }
ready
"""
SIDE_BY_SIDE = "Ractor.new { spin }; Ractor.new { tap { spin } }; ready"


def overhear(source):
    """Gives a list that gains each thread's frames and status, tick by tick."""
    ticks, threads, take = [], {}, source.take

    def noted(samples):
        for sample in samples:
            threads[sample.thread] = (
                source.stacks.frames_of(sample.stack),
                sample.flags & (STATE_MASK | ON_CPU),
            )
            yield sample
        ticks.append(dict(threads))

    source.take = lambda: (it._replace(samples=noted(it.samples)) for it in take())
    return ticks


def recorded(profile):
    ticks = [{} for _ in range(profile.duration_ns // PERIOD_NS)]
    for run in profile.runs:
        assert run.duration_ns == run.samples * PERIOD_NS
        for threads in ticks[run.start_ns // PERIOD_NS :][: run.samples]:
            threads[run.thread] = profile.stacks.frames_of(run.stack), run.status & ~ACTIVE
    return ticks


@pytest.mark.parametrize(
    ("source", "rotate", "lengths"),
    [(TAKING_TURNS, None, [300]), (TAKING_TURNS, 0.705, [71, 70, 71, 70, 18]), (SIDE_BY_SIDE, None, [300])],
    ids=["threads", "rotation", "ractors"],
)
def test_each_tick_is_recorded_as_it_was_reported(start, ruby, either_core, source, rotate, lengths):
    batches, profiles = [], []
    options = SamplerOptions(rate=RATE, rotate=rotate, operations=False)
    with (
        LiveProcess(script(start, ruby, source).pid) as process,
        closing(Loop(process, attach(process), options, batches.append)) as loop,
    ):
        reported = overhear(loop.source)
        for count in range(1, TICKS + 1):
            time.sleep(0.001)
            loop.source.tick()
            if count % 25 == 0:
                loop.collect()
    for batch in batches:
        if batch.header:
            profiles.append(Profile())
        profiles[-1].add(batch)
    periods = [recorded(profile) for profile in profiles]
    assert [len(period) for period in periods] == lengths
    assert [tick for period in periods for tick in period] == reported
