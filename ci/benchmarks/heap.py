"""A census and the retainers of 5 million objects, beside ObjectSpace.dump_all"""

import statistics
import time
from contextlib import contextmanager

import psutil

from ci.benchmarks.harness import figure, measure, running
from tests.support.rubies import DEBIAN, LATEST, find_ruby
from tests.support.tools import RBSAMPLE, WORKLOADS

OBJECTS = 5_000_000
RETAINERS = ("--retainers", "Session")
PATH = "Cache::STORE -> Hash value -> Array[] -> Session"


def run():
    for name in (DEBIAN, LATEST):
        label = "Ruby {}.{}".format(*find_ruby(name).series)
        with big_heap(name, OBJECTS) as program:
            census, retainers = costs(program.pid)
            figure(f"{label}, census", census.seconds, "s", at_most=1)
            figure(f"{label}, census: memory", census.peak_mb, "MB", at_most=80)
            figure(f"{label}, retainers", retainers.seconds, "s", at_most=10)
            figure(f"{label}, retainers: memory", retainers.peak_mb, "MB", at_most=400)
            if name == LATEST:
                sharing(program)
                stalls(program)
    with big_heap(LATEST, OBJECTS // 10) as program:
        for what, large, small in zip(
            ("census", "retainers"), (census, retainers), costs(program.pid), strict=True
        ):
            figure(f"{what}: time, over that for a tenth", large.seconds / small.seconds, "x", at_most=10)
            figure(f"{what}: memory, over that for a tenth", large.peak_mb / small.peak_mb, "x", at_most=10)


@contextmanager
def big_heap(name, objects):
    with running(find_ruby(name).path, WORKLOADS / "big_heap.rb", objects) as program:
        assert int(program.line()) >= objects
        yield program


def heap(pid, *flags):
    return measure(*RBSAMPLE, "heap", "-p", pid, *flags)


def costs(pid):
    """Of the whole command, start-up included: the median of three censuses, and one search."""
    censuses = [heap(pid) for _ in range(3)]
    retainers = heap(pid, *RETAINERS)
    assert PATH in retainers.stdout
    return statistics.median_low(censuses), retainers


def sharing(program):
    program.tell("fork")
    child = psutil.Process(int(program.line()))
    time.sleep(0.5)
    before = child.memory_full_info()
    heap(child.pid)
    heap(child.pid, *RETAINERS)
    after = child.memory_full_info()
    figure("a fork: memory that it shares", (before.rss - before.uss) / 1e6, "MB")
    figure("a fork: private memory gained by being read", (after.uss - before.uss) / 1e6, "MB", at_most=1)
    figure("a fork: resident memory gained by being read", (after.rss - before.rss) / 1e6, "MB")
    own = (after.rss - after.shared) - (before.rss - before.shared)
    figure("a fork: the same, without pages of files", own / 1e6, "MB", at_most=0.1)


def stalls(program):
    """The longest delay of a thread that wakes every millisecond."""

    def stall():
        program.tell("stall")
        return 1000 * float(program.line())

    program.tell("beat")
    stall()
    time.sleep(3)
    figure("longest stall of the target, left alone", stall(), "ms")
    heap(program.pid)
    heap(program.pid, *RETAINERS)
    figure("longest stall during a census and retainers", stall(), "ms", at_most=20)
    program.tell("dump")
    figure("longest stall during ObjectSpace.dump_all", stall(), "ms")
