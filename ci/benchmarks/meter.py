"""A workload's own account of its progress."""

from bisect import bisect
from contextlib import contextmanager
from typing import NamedTuple

from ci.benchmarks.harness import running, scratch
from tests.support.rubies import find_ruby
from tests.support.tools import WORKLOADS


class Pace(NamedTuple):
    """In one second."""

    rounds: float
    gc_seconds: float
    cpu_seconds: float


class Meter:
    def __init__(self, pid, log):
        self.pid = pid
        self._log = log

    def paces(self, spans):
        """Over each span of time.time(), going by the first and the last reading within it."""
        lines = self._log.read_text().split("\n")[:-1]
        readings = [tuple(map(float, line.split())) for line in lines]
        for span in spans:
            first, beyond = (min(bisect(readings, (moment,)), len(readings) - 1) for moment in span)
            first, last = readings[first], readings[max(beyond - 1, first)]
            seconds, *gains = (after - before for before, after in zip(first, last, strict=True))
            yield Pace(*(gain / seconds if seconds else 0 for gain in gains))


@contextmanager
def metered(name, ruby, **options):
    """A script of ci/workloads, under metered.rb."""
    with scratch() as folder:
        log = folder / "meter"
        with running(
            find_ruby(ruby).path, WORKLOADS / "metered.rb", log, WORKLOADS / name, **options
        ) as program:
            program.line()
            yield Meter(program.pid, log)
