"""Attaching to stripped Rubies, and the whole of a snapshot"""

import statistics
import time

from ci.benchmarks.harness import figure, measure, running, scratch
from rbsample.ruby.attach.discovery import attach
from rbsample.target.process import LiveProcess
from tests.support.rubies import CONDA, find_ruby
from tests.support.situations import PARKED, Copy
from tests.support.tools import RBSAMPLE, tool

_ROUNDS = 7
_SNAPSHOT_RUBY = "3.4.8"  # rbspy needs its symbols, and a release that it knows


def run():
    extra = {}
    for version in CONDA:
        with scratch() as folder:
            copy = Copy(find_ruby(version), folder)
            with_symbols = _of_parked(copy.command, _attach_seconds)
            extra[version] = _of_parked(copy.strip().command, _attach_seconds) - with_symbols
    worst = max(extra, key=extra.get)
    figure(
        "attach, stripped less unstripped: median of the Rubies",
        1000 * statistics.median(extra.values()),
        "ms",
    )
    figure(f"attach, stripped less unstripped: the worst, {worst}", 1000 * extra[worst], "ms", at_most=200)

    with scratch() as folder:
        copy = Copy(find_ruby(_SNAPSHOT_RUBY), folder)
        ours, theirs = _snapshot_seconds(*RBSAMPLE), _snapshot_seconds(tool("rbspy"))
        figure("snapshot, whole process", 1000 * _of_parked(copy.command, ours), "ms", at_most=400)
        figure("snapshot, whole process: rbspy", 1000 * _of_parked(copy.command, theirs), "ms")
        stripped = copy.strip().command
        figure("snapshot, whole process, stripped", 1000 * _of_parked(stripped, ours), "ms", at_most=400)
        try:
            figure("snapshot, whole process, stripped: rbspy", 1000 * _of_parked(stripped, theirs), "ms")
        except RuntimeError:
            print("snapshot, whole process, stripped: rbspy fails")


def _of_parked(ruby, seconds):
    """The median of `seconds(pid)`."""
    with running(*ruby, "--disable-gems", PARKED) as program:
        program.line()
        return statistics.median(seconds(program.pid) for _ in range(_ROUNDS))


def _attach_seconds(pid):
    began = time.perf_counter()
    with LiveProcess(pid) as process:
        attach(process)
    return time.perf_counter() - began


def _snapshot_seconds(*profiler):
    return lambda pid: measure(*profiler, "snapshot", "--pid", pid).seconds
