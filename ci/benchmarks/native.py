"""--native: its cost, and the share of samples that are verified whole"""

import os
import signal
import statistics
import time
from collections import Counter
from pathlib import Path

from ci.benchmarks.harness import figure, measure, running, scratch
from ci.benchmarks.programs import collapsed_counts, debian_program, record_command
from ci.benchmarks.recordings import recording
from rbsample.native.markers import CUT, NOT_CAPTURED, NOT_VERIFIED
from rbsample.profile.frames import UNREADABLE, WAITING_FOR_CPU
from rbsample.profile.io.loading import load
from tests.support.extension import WORKLOAD, WORKLOAD_STACK, build_extension
from tests.support.rubies import DEBIAN, LATEST, find_ruby
from tests.support.sampling import frames_of, share
from tests.support.situations import as_user
from tests.support.tools import WORKLOADS, tool

WARM_UP, SECONDS = 3, 6
TURN, TURNS = 0.1, 50
PINGPONG_TURNS = 40
MARKERS = {frame.name for frame in (CUT, NOT_VERIFIED, NOT_CAPTURED, UNREADABLE)}

# For each line that it reads, it works for a turn and says how much it got done.
COUNTING = f"""
def fib(n) n < 2 ? n : fib(n - 1) + fib(n - 2) end
def now() Process.clock_gettime(Process::CLOCK_MONOTONIC) end
$stdout.sync = true
while $stdin.gets
  stop, count = now + {TURN}, 0
  Ext.outer {{ fib(12); Ext.inner(20_000); count += 1 }} while now < stop
  puts count
end
"""


def record(pid, seconds, *options, prefix=()):
    with scratch() as folder:
        folder.chmod(0o777)
        cost = measure(*prefix, *record_command("rbsample", pid, folder, "--duration", seconds, *options))
        return cost, collapsed_counts(folder)


def is_the_workloads(names):
    return [name.partition(" [")[0] for name in names if name != WAITING_FOR_CPU.name] == WORKLOAD_STACK


def cost(name, pid):
    """With the helper process, and from 3 s after attach, by when most symbols have been read."""
    with recording(pid, "--native") as recorder:
        time.sleep(max(WARM_UP - recorder.age(), 0))
        figure(f"{name}: share of a core", recorder.core_share(SECONDS), "%", at_most=12)
    figure(f"{name}: rate held", recorder.achieved_rate(), "Hz", at_least=96)
    counts = Counter()
    for run in recorder.profile.runs:
        counts[tuple(frame.name for frame in frames_of(recorder.profile, run))] += run.samples
    return counts


def first_sample(pid):
    """From the start of the command to the end of the first tick that has native frames."""
    with scratch() as folder:
        started = time.time_ns()
        measure(*record_command("rbsample", pid, folder, "--duration", 1, "--native"))
        profile = load([folder / "raw"])
    first = min(run.start_ns for run in profile.runs if profile.stacks.frames_of(run.stack)[-1].code)
    return (profile.header.start_unix_ns + first + profile.header.period_ns - started) / 1e9


def slowdown(command):
    """Many short turns with the profiler running and stopped, since a shared machine's speed drifts."""
    with running(*command, "-e", COUNTING) as program, scratch() as folder:

        def work():
            """How much it got done, and the percentage of the time for which it waited for its CPU."""
            statistics_file = Path(f"/proc/{program.pid}/schedstat")
            before = int(statistics_file.read_text().split()[1])
            program.tell()
            count = int(program.line())
            return count, (int(statistics_file.read_text().split()[1]) - before) / (TURN * 1e7)

        work()
        turns = []
        with running(*record_command("rbsample", program.pid, folder, "--native")) as profiler:
            for _ in range(round(2 / TURN)):
                work()
            for _ in range(TURNS):
                profiled, waited = work()
                profiler.process.send_signal(signal.SIGSTOP)
                turns.append((100 - 100 * profiled / work()[0], waited))
                profiler.process.send_signal(signal.SIGCONT)
    lost, waited = map(statistics.median, zip(*turns, strict=True))
    figure("throughput that the target loses", lost, "%", at_most=5)
    figure("  of which waiting while it is copied", waited, "%")


def pingpong():
    """Threads that take turns, beside a twin on the same CPU that is not profiled, since speed drifts.

    The profiler is not stopped for the comparison, as that would leave its perf events open.
    """
    command = [tool("taskset"), "--cpu-list", max(os.sched_getaffinity(0)), find_ruby(LATEST).path]
    for rate in (1, 99, 1000):
        with (
            running(*command, WORKLOADS / "pingpong.rb") as profiled,
            running(*command, WORKLOADS / "pingpong.rb") as control,
        ):

            def turn(program):
                program.tell()
                return int(program.line())

            def ratio():
                return statistics.median(turn(profiled) / turn(control) for _ in range(PINGPONG_TURNS))

            before = ratio()
            with recording(profiled.pid, "--native", "--rate", rate):
                lost = 100 - 100 * ratio() / before
        figure(f"threads that take turns: round trips lost at {rate:,} Hz", lost, "%", at_most=5)


def whole_stacks(commands):
    for name, command in commands.items():
        for flags in ((), ("--yjit",)):
            with running(*command, *flags, "-e", WORKLOAD) as program:
                program.line()
                whole = share(record(program.pid, 2, "--native")[1], is_the_workloads)
            figure(
                " ".join([f"extension on {name}", *flags]) + ": whole and in order", whole, "%", at_least=95
            )


def unprivileged(command):
    user = as_user()
    with running(*user, *command, "-e", WORKLOAD) as program:
        program.line()
        whole = share(record(program.pid, 3, "--native", prefix=user)[1], is_the_workloads)
        figure("extension, unprivileged: whole and in order", whole, "%", at_least=95)
    with running(*user, find_ruby(DEBIAN).path, WORKLOADS / "lint.rb", cwd="/") as program:
        program.line()
        whole = share(record(program.pid, 4, "--native", prefix=user)[1], MARKERS.isdisjoint)
        figure("rubocop, unprivileged: verified whole", whole, "%")


def run():
    with scratch() as root:
        root.chmod(0o755)
        commands = {}
        for name in (DEBIAN, "3.4.8", LATEST):
            (root / name).mkdir()
            commands[name] = [find_ruby(name).path, *build_extension(find_ruby(name), root / name)]
        whole_stacks(commands)
        with running(*commands[LATEST], "-e", WORKLOAD) as program:
            program.line()
            cost("extension", program.pid)
            figure("first sample", first_sample(program.pid), "s", at_most=1)
        slowdown(commands[LATEST])
        pingpong()
        with debian_program("lint") as program:
            figure("rubocop: verified whole", share(cost("rubocop", program.pid), MARKERS.isdisjoint), "%")
        if os.geteuid() == 0:
            unprivileged(commands[LATEST])
