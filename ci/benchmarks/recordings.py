"""A profiler's `record` command, run for a set time or beside a block of code."""

import signal
import subprocess
import time
from collections import Counter
from contextlib import contextmanager

import psutil

from ci.benchmarks.harness import measure, running, scratch
from ci.benchmarks.programs import collapsed_counts, record_command
from rbsample.profile.io.loading import load
from rbsample.target.process import LiveProcess

RBSPY_RUBY = "3.4.8"  # the newest test Ruby that rbspy 0.45 can read
_START_UP_SECONDS = 1
_SETTLING_SECONDS = 3
_PROCESS_CPU_CLOCK = 2


def record(pid, seconds, *options, prefix=()):
    """rbsample's profile. `prefix` may make it another user."""
    with scratch() as folder:
        folder.chmod(0o777)
        measure(*prefix, *record_command("rbsample", pid, folder, "--duration", seconds, *options))
        return load([folder / "raw"])


def record_with_rbspy(pid, seconds, *options):
    """Its samples by the tuple of a stack's names."""
    with scratch() as folder:
        measure(*record_command("rbspy", pid, folder, "--duration", seconds, *options))
        return collapsed_counts(folder)


class Recorder:
    """A profiler that is past its start-up. When it has ended, rbsample's has a `profile`."""

    def __init__(self, process):
        self.process = process
        self.profile = None
        self.rbspy_rate = None
        self._began_ns = time.time_ns()
        self._started = psutil.Process(process.pid)

    def age(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"the profiler has ended by itself:\n{self.process.stderr.read().decode()}")
        with LiveProcess(self.process.pid) as live:
            return live.age_seconds

    def settle(self):
        """Costs are counted from this long after the start."""
        time.sleep(max(_SETTLING_SECONDS - self.age(), 0))

    def core_share(self, seconds):
        """The percentage of a core that it and its helper processes use over the coming seconds."""
        began, used = time.monotonic(), self._cpu_seconds()
        time.sleep(seconds)
        return 100 * (self._cpu_seconds() - used) / (time.monotonic() - began)

    def _cpu_seconds(self):
        family, times = [self._started, *self._started.children(recursive=True)], self._started.cpu_times()
        clocks = (
            ~each.pid << 3 | _PROCESS_CPU_CLOCK for each in family
        )  # as clock_getcpuclockid(3) has them
        return sum(map(time.clock_gettime, clocks)) + times.children_user + times.children_system

    def achieved_rate(self):
        """Ticks a second. rbsample's are counted once it was past its start-up."""
        if self.rbspy_rate:
            return self.rbspy_rate
        since_ns = self._began_ns - self.profile.header.start_unix_ns
        runs = [run for run in self.profile.runs if run.start_ns >= since_ns]
        ticks = Counter()
        for run in runs:
            ticks[run.thread] += run.samples
        first_ns, last_ns = (
            min(run.start_ns for run in runs),
            max(run.start_ns + run.duration_ns for run in runs),
        )
        return 1e9 * max(ticks.values()) / (last_ns - first_ns)


@contextmanager
def recording(pid, *options, profiler="rbsample"):
    with (
        scratch() as folder,
        running(*record_command(profiler, pid, folder, *options), stderr=subprocess.PIPE) as program,
    ):
        if profiler != "rbspy":
            _await_first_batch(program.process, folder / "raw")
        else:
            time.sleep(_START_UP_SECONDS)
        recorder = Recorder(program.process)
        yield recorder
        seconds = recorder.age()
        program.process.send_signal(signal.SIGINT)
        _, messages = program.process.communicate(timeout=60)
        if program.process.returncode:
            raise RuntimeError(f"{profiler} failed:\n{messages.decode()}")
        if profiler != "rbspy":
            recorder.profile = load([folder / "raw"])
        else:
            recorder.rbspy_rate = collapsed_counts(folder).total() / seconds


def _await_first_batch(process, raw):
    deadline = time.monotonic() + 30
    while process.poll() is None and not (raw.exists() and raw.stat().st_size):
        if time.monotonic() > deadline:
            raise RuntimeError("rbsample recorded nothing")
        time.sleep(0.05)


def span_of(profile):
    """When it began and ended, as time.time() counts."""
    start_ns = profile.header.start_unix_ns
    return start_ns / 1e9, (start_ns + profile.duration_ns) / 1e9
