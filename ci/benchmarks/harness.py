"""What benchmarks share. Rubies, tools and programs are found and started as in the tests."""

import json
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.support.rubies import LATEST, Program, find_ruby
from tests.support.tools import WORKLOADS

missed = []

# A child's peak memory starts at its parent's, so a bare interpreter stands between us and the command.
_MEASURE = """
import json, os, sys, time
began = time.monotonic()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
figures = [time.monotonic() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024]
with open(sys.argv[1], "w") as file:
    json.dump(figures, file)
sys.exit(status != 0)
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float  # user and system, with those of the children that it waited for
    peak_mb: float
    stdout: str
    stderr: str


def measure(*command, **options):
    """Run a command, which must succeed, and give what it cost."""
    with tempfile.NamedTemporaryFile() as figures:
        wrapped = [sys.executable, "-ISc", _MEASURE, figures.name, *map(str, command)]
        done = subprocess.run(wrapped, capture_output=True, text=True, errors="replace", **options)
        if done.returncode:
            raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
        return Cost(*json.load(figures), done.stdout, done.stderr)


@contextmanager
def running(*command, **options):
    """A Program that is ended with the block."""
    program = Program(command, **options)
    try:
        yield program
    finally:
        program.end()


@contextmanager
def workload(name, *ruby_flags, ruby=LATEST, prefix=()):
    """A script of ci/workloads, once Ruby has booted."""
    script = 'puts "ready"; $stdout.flush; load ARGV.shift'
    with running(*prefix, find_ruby(ruby).path, *ruby_flags, "-e", script, WORKLOADS / name) as program:
        program.line()
        yield program


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory(prefix="rbsample-bench-") as folder:
        yield Path(folder)


def figure(name, value, unit="", *, at_most=None, at_least=None):
    """Print a figure, beside its target if it has one."""
    digits = 0 if isinstance(value, int) or abs(value) >= 100 else 1 if abs(value) >= 10 else 2
    line = f"{name:<64} {value:>10,.{digits}f} {unit:<6}"
    limits = {"at least": at_least, "at most": at_most}
    if target := " and ".join(f"{words} {limit:g}" for words, limit in limits.items() if limit is not None):
        met = (at_least is None or value >= at_least) and (at_most is None or value <= at_most)
        line += f" {'ok' if met else 'MISSED':<6} target: {target}"
        if not met:
            missed.append(name)
    print(line.rstrip(), flush=True)
