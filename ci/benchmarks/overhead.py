"""The throughput that the target loses, beside what it loses to rbspy

A machine's speed drifts by more than the loss. So one recorder is stopped and continued many times, and each
window in which it runs is compared with the two beside it. rbspy can't be treated so, since it may be holding
the target when it is stopped; its loss is large enough to show in one long window.
"""

import os
import signal
import time
from statistics import mean, stdev

from ci.benchmarks.harness import figure
from ci.benchmarks.meter import metered
from ci.benchmarks.recordings import RBSPY_RUBY, recording
from rbsample.profile.model import TICKS
from tests.support.rubies import DEBIAN

MAX_LOSS = {99: 1.5, 1000: 5}  # percent, by rate
WINDOWS = 45
WINDOW_SECONDS, LINT_WINDOW_SECONDS = 0.1, 0.3  # each holds several rounds of the work
SETTLING_SECONDS = 0.02  # a recorder that is continued first makes up two ticks
RBSPY_SECONDS = 1


def run():
    compare("restless.rb", RBSPY_RUBY, WINDOW_SECONDS)
    compare("lint.rb", DEBIAN, LINT_WINDOW_SECONDS, env={**os.environ, "LINT": "abbrev"})


def compare(name, ruby, window_seconds, **options):
    with metered(name, ruby, **options) as meter:
        for rate, limit in MAX_LOSS.items():
            losses, achieved = rbsample_losses(meter, rate, window_seconds)
            title = f"{name} at {rate} Hz"
            figure(f"{title}: throughput lost", mean(losses), "%", at_most=limit)
            figure(f"{title}: give or take (95%)", 2 * stdev(losses) / len(losses) ** 0.5, "points")
            figure(f"{title}: rate while it ran", achieved, "Hz")
            figure(f"{title}: throughput lost to rbspy", rbspy_loss(meter, rate), "%")


def window(seconds):
    time.sleep(SETTLING_SECONDS)
    began = time.time()
    time.sleep(seconds)
    return began, time.time()


def losses_in(meter, spans):
    """Percentages, for spans that are off, on, off and so on."""
    speeds = [pace.rounds for pace in meter.paces(spans)]
    off, on = speeds[::2], speeds[1::2]
    return [100 * (mean(off[index : index + 2]) - speed) / mean(off) for index, speed in enumerate(on)]


def rbsample_losses(meter, rate, window_seconds):
    spans, stopped_seconds = [], 0
    with recording(meter.pid, "--rate", rate) as recorder:
        for _ in range(WINDOWS + 1):
            recorder.process.send_signal(signal.SIGSTOP)
            stopped_at = time.monotonic()
            spans.append(window(window_seconds))
            stopped_seconds += time.monotonic() - stopped_at
            recorder.process.send_signal(signal.SIGCONT)
            spans.append(window(window_seconds))
    profile = recorder.profile
    achieved = profile.counters[TICKS] / (profile.duration_ns / 1e9 - stopped_seconds)
    return losses_in(meter, spans[:-1]), achieved


def rbspy_loss(meter, rate):
    before = window(RBSPY_SECONDS / 2)
    with recording(meter.pid, "--rate", rate, profiler="rbspy"):
        during = window(RBSPY_SECONDS)
    return losses_in(meter, [before, during, window(RBSPY_SECONDS / 2)])[0]
