"""--mode allocations, on a program whose true shares are known."""

import re
from collections import Counter

import pytest

from rbsample import load
from tests.support.scripts import on_rubies, script
from tests.support.tools import WORKLOADS, rbsample

TRUE_SHARES = {"most": 70, "some": 25, "few": 5, "none": 0}
ENOUGH_SAMPLES = 600  # with which 8 points are over four standard errors


def record(pid, raw, seconds):
    done = rbsample("record", "-p", pid, "-r", 1000, "-d", seconds, "--raw-file", raw, "-f", "/dev/null")
    assert done.returncode == 0, done.stderr


@pytest.mark.alone
@pytest.mark.timeout(300)
@on_rubies("4.0.6")
def test_the_shares_are_within_eight_points(start, every_ruby, tmp_path):
    program = start(every_ruby.path, "--disable-gems", WORKLOADS / "allocators.rb")
    program.line()
    counts, raw = Counter(), tmp_path / "a.raw"
    while counts.total() < ENOUGH_SAMPLES:
        record(program.pid, raw, 3)
        done = rbsample("report", "-i", raw, "--mode", "allocations", "-f", "collapsed", "-o", "-")
        for line in done.stdout.splitlines():
            assert line.startswith("(estimated allocations);")
            assert "garbage collection" not in line
            counts[re.search(r"#(most|some|few|none) |$", line)[1]] += int(line.split()[-1])
    assert "Allocations are an estimate" in done.stderr
    for method, share in TRUE_SHARES.items():
        assert abs(100 * counts[method] / counts.total() - share) <= 8, counts

    load(raw).write(tmp_path / "a.svg", mode="allocations")
    assert "--mode allocations (an estimate)" in (tmp_path / "a.svg").read_text()


def test_a_collection_that_was_asked_for_is_no_allocation(start, ruby, tmp_path):
    program = script(start, ruby, '$kept = Array.new(20_000) { [] }; puts "ready"; GC.start while true')
    record(program.pid, raw := tmp_path / "a.raw", 0.5)
    while "sweeping" not in rbsample("report", "-i", raw, "-f", "summary").stdout:
        record(program.pid, raw, 1)
    done = rbsample("report", "-i", raw, "--mode", "allocations", "-f", "summary")
    assert done.returncode == 1
    assert "Record for longer" in done.stderr
