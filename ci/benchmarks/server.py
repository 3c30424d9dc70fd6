"""A Rails app on `puma -w 2 -t 5:5` under wrk"""

import time
from contextlib import ExitStack, contextmanager

from ci.benchmarks.harness import figure, running
from ci.benchmarks.rails import ARTICLE, ARTICLES, NAP, rails_server
from ci.benchmarks.recordings import record_with_rbspy, recording, span_of
from rbsample.profile.frames import Kind
from rbsample.profile.model import UNREADABLE_SAMPLES
from tests.support.sampling import share, stack_times
from tests.support.tools import tool

WORKERS, THREADS = 2, 5
CONNECTIONS = {ARTICLES: 2, ARTICLE: 2, NAP: 3}
RATE = 99
SECONDS, RBSPY_SECONDS = 20, 8

_RBSPY_UNNAMED = "(unknown) [c function]"  # every C function of a stripped Ruby
_RBSPY_NAPS = (("show", _RBSPY_UNNAMED), ("show", "sleep [c function]"))


def run():
    with rails_server(WORKERS, THREADS) as server, under_load(server):
        with_rbsample(server)
        with_rbspy(server)


@contextmanager
def under_load(server):
    with ExitStack() as stack:
        for page, connections in CONNECTIONS.items():
            stack.enter_context(running(tool("wrk"), "-t1", f"-c{connections}", "-d300", server.url(page)))
        yield


def with_rbsample(server):
    with recording(server.pid, "--subprocesses", "--no-operations") as recorder:
        recorder.settle()
        core_share = recorder.core_share(SECONDS)
    profile = recorder.profile
    figure("processes seen", len(profile.processes), at_least=WORKERS + 1)
    figure("threads seen", len(profile.threads))
    figure("rate achieved", recorder.achieved_rate(), "Hz")
    figure("the sampler's share of a core", core_share, "%")
    figure("distinct frames", len(profile.stacks.frames))
    figure("unnamed frames", sum(map(is_unnamed, profile.stacks.frames)), at_most=0)
    figure("samples", sum(profile.runs.samples))
    figure("unreadable samples", profile.counters[UNREADABLE_SAMPLES], at_most=0)

    begin, end = (moment - time.time() + time.monotonic() for moment in span_of(profile))
    true_share = 100 * server.seconds_asleep(begin, end) / (WORKERS * THREADS * (end - begin))
    serving = stack_times(profile, lambda run: " tp " in profile.threads[run.thread].name)
    seen_share = share(serving, lambda stack: stack[-2:] == ("NapsController#show", "Kernel#sleep"))
    figure("`sleep`, share of the request threads' time: by the app", true_share, "%")
    figure("`sleep`, share of the request threads' time: by rbsample", seen_share, "%")
    figure("`sleep`, seen over true", 100 * seen_share / true_share, "%", at_least=97, at_most=103)


def is_unnamed(frame):
    lacks_method = not frame.name or frame.name.endswith(("#", ".", " in "))
    return lacks_method or (frame.kind is Kind.RUBY and not frame.path)


def with_rbspy(server):
    counts = record_with_rbspy(server.pid, RBSPY_SECONDS, "--subprocesses")
    end = time.monotonic()
    due = RATE * server.seconds_asleep(end - RBSPY_SECONDS, end)
    seen = sum(count for stack, count in counts.items() if stack[-2:] in _RBSPY_NAPS)
    figure("rbspy: samples", counts.total())
    figure("rbspy: samples with an unnamed frame", share(counts, lambda stack: _RBSPY_UNNAMED in stack), "%")
    figure("rbspy: samples that the `sleep` was due", round(due))
    figure("rbspy: samples in the `sleep`", seen)
    figure("rbspy: `sleep`, seen over true", 100 * seen / due, "%")
