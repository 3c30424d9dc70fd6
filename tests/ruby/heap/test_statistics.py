"""`rbsample stat` against GC.stat."""

import json
import re

import pytest

from tests.support.scripts import on_rubies, script, since
from tests.support.situations import gcore
from tests.support.tools import RBSAMPLE, rbsample

WITH_HEAP = on_rubies(*since(2, 7), "debian")

# Between GC.stat and the read that waits, nothing is allocated.
STILL = """
require "json"
kept = Array.new(30_000) { |n| "x" * (n % 300) }
2.times { GC.start; GC.start(full_mark: false) }
GC.compact if RUBY_VERSION >= "3.1"
stat, line = GC.stat, String.new(capacity: 100)
2.times do
  700.times { Object.new }
  puts "ready"
  GC.stat(stat)
  $stdin.sysread(100, line)
end
ready stat.to_json
"""

BUSY = """
$kept = []
puts "ready"
loop { 10_000.times { Object.new }; $kept << "x" * 1000; sleep 0.001 }
"""


def still(start, ruby):
    program = script(start, ruby, STILL)
    program.tell()
    program.line()
    return program


def own_stat(program):
    program.tell()
    return json.loads(program.line())


def table(text):
    header, *lines = text.splitlines()
    assert header.split()[:3] == ["time", "pid", "resident"]
    return [line.replace(",", "").split() for line in lines]


@WITH_HEAP
def test_the_keys_and_values_are_those_of_gc_stat(start, every_ruby):
    program = still(start, every_ruby)
    reading = json.loads(rbsample("stat", "-p", program.pid, "--json").stdout)
    assert reading["pid"] == program.pid
    assert list(reading["gc"].items()) == list(own_stat(program).items())


def test_from_a_core(start, ruby, tmp_path):
    program = still(start, ruby)
    core = gcore(program.pid, tmp_path / "core")
    assert json.loads(rbsample("stat", "--core", core, "--json").stdout)["gc"] == own_stat(program)


def test_a_line_for_each_process_and_interval(start, ruby):
    program = script(start, ruby, f"child = fork {{ $stdin.read }}\n{BUSY}")
    done = rbsample("stat", "-p", program.pid, "-s", "-i", 0.25, "-d", 1)
    rows = table(done.stdout)
    busy = [row for row in rows if row[1] == str(program.pid)]
    idle = [row for row in rows if row not in busy]
    assert 1 < len(busy) == len(idle) <= 4
    assert all(int(row[8]) > 10_000 for row in busy)  # allocations a second
    assert sum(int(row[9]) for row in busy) > 0  # minor collections
    assert {tuple(row[8:12]) for row in idle} == {("0", "0", "0", "0.0%")}


def test_forks_are_not_charged_for_the_pages_that_they_share(start, ruby):
    source = '$kept = "x" * 100_000_000; 3.times { fork { $stdin.read } }; ready'
    pid = script(start, ruby, source).pid
    readings = list(map(json.loads, rbsample("stat", "-p", pid, "-s", "--json").stdout.splitlines()))
    assert sum(each["resident_bytes"] for each in readings) > 400e6
    assert 100e6 < sum(each["pss_bytes"] for each in readings) < 130e6
    assert all(each["private_bytes"] < 10e6 < each["malloc"]["in_use_bytes"] for each in readings)
    done = rbsample("stat", "-p", pid, "-s", "-d", 0.1)
    assert done.stdout.split("\n")[0].split()[-6:] == [
        "m.in-use",
        "m.free",
        "pss",
        "private",
        "swap",
        "limit",
    ]
    assert re.match(r"4 processes take 1\d\d MiB, of which", done.stderr)


def test_it_ends_with_the_process(start, ruby):
    program = script(start, ruby, 'puts "ready"; $stdin.gets')
    stat = start(*RBSAMPLE, "stat", "-p", program.pid, "-i", 0.05)
    stat.line()
    program.tell()
    assert stat.process.wait(30) == 0


@on_rubies("2.6.6")
@pytest.mark.parametrize("command", ["stat", "heap"])
def test_an_older_ruby_is_refused(start, every_ruby, command):
    done = rbsample(command, "-p", script(start, every_ruby, "ready").pid)
    assert done.returncode == 1
    assert "runs Ruby 2.6.6" in done.stderr
    assert "of Ruby 2.7 to" in done.stderr
