"""Many threads, many workers, and how soon a fork is sampled"""

from collections import Counter
from contextlib import contextmanager
from statistics import median

from ci.benchmarks.harness import figure, running, workload
from ci.benchmarks.recordings import recording
from tests.support.rubies import LATEST, find_ruby
from tests.support.sampling import share, stack_times
from tests.support.tools import WORKLOADS

SECONDS = 3
FORKS = 40
CROWDS = (("threads", 200, 99), ("threads", 2000, 99), ("workers", 4, 99), ("workers", 32, 99))
OVERLOADS = (("threads", 2000, 1000), ("workers", 32, 1000))  # too much, so that ticks are missed
_BESIDE_A_BUSY_THREAD = ("-e", "Thread.new(ARGV.pop) { |busy| load busy }; load ARGV.shift")


def run():
    idle_threads()
    crowds()
    forks()
    brief_forks()


@contextmanager
def ruby(*arguments):
    with running(find_ruby(LATEST).path, *arguments) as program:
        program.line()
        yield program


def tick_cost(title, pid, *options):
    """Microseconds of CPU for each tick, and the profile."""
    with recording(pid, *options) as recorder:
        core_share = recorder.core_share(SECONDS)
    rate = recorder.achieved_rate()
    microseconds = 1e4 * core_share / rate
    figure(f"{title}: CPU per tick", microseconds, "µs")
    figure(
        f"{title}: rate achieved",
        rate,
        "Hz",
        at_least=97 if "threads" in title and 1000 not in options else None,
    )
    return microseconds, recorder.profile


def idle_threads():
    with workload("deep.rb") as program:
        busy, _ = tick_cost("one busy thread", program.pid)
    idle = WORKLOADS / "idle_threads.rb"
    for title, arguments, limit in (
        ("200 idle threads", (idle, 200), 3),
        ("200 idle beside one busy", (*_BESIDE_A_BUSY_THREAD, idle, 200, WORKLOADS / "deep.rb"), 4),
        ("2,000 idle threads", (idle, 2000), 30),
    ):
        with ruby(*arguments) as program:
            cost, _ = tick_cost(title, program.pid)
        figure(f"{title}: over one busy thread", cost / busy, "x", at_most=limit)


def crowds():
    for kind, count, rate in (*CROWDS, *OVERLOADS):
        title = f"{count:,} {kind} in shifts at {rate} Hz"
        with ruby(WORKLOADS / "shifts.rb", kind, count) as program:
            _, profile = tick_cost(title, program.pid, "--subprocesses", "--rate", rate)
        times = stack_times(profile, lambda run: True)
        times = Counter({stack: ns for stack, ns in times.items() if "Object#take_shifts" in stack})
        accounted = 100 * times.total() / (count * profile.duration_ns)
        figure(f"{title}: time accounted for", accounted, "%", at_least=95, at_most=100.5)
        on_duty = share(times, lambda stack: "Object#on_duty" in stack)
        figure(f"{title}: on duty, truly 25%", on_duty, "%", at_least=23, at_most=27)


def forks():
    with (
        ruby(WORKLOADS / "forks.rb", FORKS) as program,
        recording(program.pid, "--subprocesses", "--tag", "age") as recorder,
    ):
        program.tell()
        program.line()
    profile, first_ages = recorder.profile, {}
    for run in sorted(profile.runs):
        pid = profile.processes[profile.threads[run.thread].process].pid
        if pid != program.pid and run.labels:
            first_ages.setdefault(pid, int(dict(profile.labels[run.labels])["age"]))
    figure(f"forks sampled, of {FORKS} that live for 100 ms", len(first_ages), at_least=FORKS)
    figure("age of a fork at its first sample: median", median(first_ages.values()), "ms")
    figure("age of a fork at its first sample: the worst", max(first_ages.values()), "ms", at_most=50)


def brief_forks():
    for seconds, limit in ((0.05, 10), (0.01, 25)):
        with (
            ruby(WORKLOADS / "brief_forks.rb", seconds) as program,
            recording(program.pid, "--subprocesses") as recorder,
        ):
            program.tell()
            true_ns = float(program.line()) * 1e9
        seen_ns = sum(ns for stack, ns in stack_times(recorder.profile).items() if "Object#job" in stack)
        figure(
            f"forks for jobs of {seconds * 1000:.0f} ms: time lost",
            100 * (1 - seen_ns / true_ns),
            "%",
            at_most=limit,
        )
