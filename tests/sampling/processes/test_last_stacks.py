"""The stack that a process was killed in, which is what a user wants after a timeout or a lack of memory."""

import os

from rbsample.profile.frames import UNREADABLE, Kind
from rbsample.profile.io.loading import load
from tests.operations.app_log import Observed
from tests.support.tools import rbsample

WANTED, WORKERS = 50, 60  # a busy machine may keep the sampler from seeing the end of some
MOST_RECORDINGS = 5

# Workers that have been sampled for a while take turns to enter code that no other has, and are killed in it.
# Nothing else happens meanwhile, that might make the sampler name it sooner.
DYING = """
count = Integer(ARGV[0])
finales = Array.new(count) do |number|
  now = "Process.clock_gettime(Process::CLOCK_REALTIME, :nanosecond)"
  work = number.even? ? "till = #{now} + 50_000_000; nil while #{now} < till" : "sleep 0.05"
  death = "$stdout.syswrite [#{number}, $$, #{now}].join(' ') + ','; Process.kill(9, $$)"
  eval "class Last#{number}; def finale() #{work}; #{death} end; new end", nil, "last#{number}.rb", 7
end
4.times { GC.start } # so that the code is old, as that of an app is
finales.each_with_index { |last, number| fork { sleep 2.5 + number * 0.08; last.finale } }
Process.waitall
"""


def last_frames(ruby, raw):
    """For each worker whose end was observed: the frame that it died in, and the last that was recorded."""
    flags = "--subprocesses", "--silent", "-f", os.devnull, "--raw-file", raw
    done = rbsample("record", *flags, "--", ruby.path, "--disable-gems", "-e", DYING, WORKERS)
    assert done.returncode == 0, done.stderr
    profile, observed = load([raw]), Observed([raw])
    stacks = {profile.processes[profile.threads[run.thread].process].pid: run.stack for run in profile.runs}
    for number, pid, killed_ns in (map(int, each.split()) for each in done.stdout.split(",")[:-1]):
        if observed.covers(killed_ns - 3 * profile.header.period_ns, killed_ns):
            frames = profile.stacks.frames_of(stacks[pid])
            leaf = [frame for frame in frames if frame.kind is Kind.RUBY or frame == UNREADABLE][-1]
            yield (f"Last{number}#finale", f"last{number}.rb", 7), leaf[:3]


def test_every_killed_process_keeps_the_names_of_its_last_stack(ruby, tmp_path):
    pairs = []
    for attempt in range(MOST_RECORDINGS):
        pairs += last_frames(ruby, tmp_path / f"{attempt}.raw")
        if len(pairs) >= WANTED:
            break
    assert [(true, seen) for true, seen in pairs if seen != true] == []
    assert len(pairs) >= WANTED
