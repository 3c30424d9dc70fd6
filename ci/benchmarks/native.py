"""--native: its cost, and the share of samples that are verified whole"""

import os
import signal
import statistics
import time
from pathlib import Path

from ci.benchmarks.harness import figure, measure, running, scratch
from ci.benchmarks.programs import collapsed_counts, debian_program, record_command
from rbsample.native.markers import CUT, NOT_CAPTURED, NOT_VERIFIED
from rbsample.profile.frames import UNREADABLE
from rbsample.profile.io.loading import load
from tests.support.extension import WORKLOAD, WORKLOAD_STACK, build_extension
from tests.support.rubies import DEBIAN, LATEST, find_ruby
from tests.support.sampling import share
from tests.support.situations import as_user
from tests.support.tools import WORKLOADS

SHORT, LONG = 2, 10
TURN, TURNS = 0.1, 120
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
    return [name.partition(" [")[0] for name in names] == WORKLOAD_STACK


def cost(name, pid):
    """A short run is subtracted, and with it start-up and the first reading of symbols."""
    for label, options, limit in (("without --native", (), None), ("with --native", ("--native",), 15)):
        (short, few), (long, many) = (record(pid, seconds, *options) for seconds in (SHORT, LONG))
        core_share = 100 * (long.cpu_seconds - short.cpu_seconds) / (LONG - SHORT)
        figure(f"{name}, {label}: share of a core", core_share, "%", at_most=limit)
    figure(f"{name}: rate held", (many.total() - few.total()) / (LONG - SHORT), "Hz", at_least=96)
    return many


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


def whole_stacks(commands):
    for name, command in commands.items():
        for flags in ((), ("--yjit",)):
            with running(*command, *flags, "-e", WORKLOAD) as program:
                program.line()
                whole = share(record(program.pid, 3, "--native")[1], is_the_workloads)
            figure(
                " ".join([f"extension on {name}", *flags]) + ": whole and in order", whole, "%", at_least=95
            )


def unprivileged(command):
    user = as_user()
    with running(*user, *command, "-e", WORKLOAD) as program:
        program.line()
        whole = share(record(program.pid, 5, "--native", prefix=user)[1], is_the_workloads)
        figure("extension, unprivileged: whole and in order", whole, "%", at_least=95)
    with running(*user, find_ruby(DEBIAN).path, WORKLOADS / "lint.rb", cwd="/") as program:
        program.line()
        whole = share(record(program.pid, 8, "--native", prefix=user)[1], MARKERS.isdisjoint)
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
        with debian_program("lint") as program:
            figure("rubocop: verified whole", share(cost("rubocop", program.pid), MARKERS.isdisjoint), "%")
        if os.geteuid() == 0:
            unprivileged(commands[LATEST])
