"""Real programs that run until they are ended, and the profilers' command lines."""

from collections import Counter
from contextlib import contextmanager

from ci.benchmarks.harness import running
from ci.benchmarks.releases import released_command
from tests.support.rubies import DEBIAN, find_ruby
from tests.support.tools import RBSAMPLE, ROOT, WORKLOADS, tool


@contextmanager
def debian_program(name, *arguments):
    """lint.rb or convert.rb, warmed up."""
    with running(find_ruby(DEBIAN).path, WORKLOADS / f"{name}.rb", *arguments, cwd=ROOT) as program:
        program.line()
        yield program


def record_command(profiler, pid, folder, *options):
    """Each of "rbsample", "release" and "rbspy" takes the same flags. The stacks go to `folder`/out."""
    program = {"rbsample": lambda: RBSAMPLE, "release": released_command, "rbspy": lambda: [tool("rbspy")]}
    outputs = ["--format", "collapsed", "--file", folder / "out", "--raw-file", folder / "raw"]
    return [*program[profiler](), "record", "--pid", pid, "--silent", *outputs, *options]


def collapsed_counts(folder):
    """Samples by the tuple of a stack's names."""
    counts = Counter()
    for line in (folder / "out").read_text().splitlines():
        stack, _, count = line.rpartition(" ")
        counts[tuple(frame.partition(" - ")[0] for frame in stack.split(";") if frame)] += int(count)
    return counts
