"""What the executable reads of Debian's Ruby, against what that Ruby says."""

import json
import re

import pytest

from tests.lanes.vm.guest import ENGINES, SPIN
from tests.support.executable import backtraces_in

# Some blocks are in a thread's arena, and some have mappings of their own.
ALLOCATING = """
require "fiddle"
LIBRARY = Fiddle.dlopen("./variables.so")
KEPT = Array.new(3) { |n| "x" * (5_000_000 + n) }
thread = Thread.new { KEPT << Array.new(4000) { "x" * 1000 }; sleep }
sleep 0.1 until thread.stop?
GC.start
GC.disable
$stderr.reopen("malloc_stats")
Fiddle::Function.new(Fiddle::Handle::DEFAULT["malloc_stats"], [], Fiddle::TYPE_VOID).call
$stdout.syswrite "ready\\n"
sleep
"""


def threads_of(guest, pid, flags=""):
    return {
        each["name"]: each
        for each in json.loads(guest.rbsample(f"snapshot -p {pid} --json {flags}"))["threads"]
    }


def test_the_machine_is_what_it_is_meant_to_be(guest):
    assert "(compiled core)" in guest.rbsample("--version")
    page = guest.run("ruby -retc -e 'print Etc.sysconf(Etc::SC_PAGESIZE)'")
    assert (guest.run("uname -m").strip(), int(page)) == (guest.machine, guest.page_size)
    assert guest.machine != "aarch64" or "paca" in guest.run("cat /proc/cpuinfo")


@pytest.mark.parametrize("engine", ENGINES)
def test_names_paths_and_lines_equal_the_backtrace(guest, engine):
    pid, line = guest.start(f"{guest.ruby(engine)} -W0 every_frame.rb")
    oracle = json.loads(line)
    assert len(oracle) > 50
    assert (
        backtraces_in(json.loads(guest.rbsample(f"snapshot -p {pid} --json --show-secrets")), oracle)
        == oracle
    )


def test_operations_waits_and_the_heap(guest):
    pid, line = guest.start("ruby shop.rb")
    port, collections, tid = map(int, line.split())
    threads = threads_of(guest, pid)
    assert threads["request"]["tid"] == tid
    assert threads["request"]["operation"]["name"] == "GET /orders/:id"
    assert f"127.0.0.1:{port}" in threads["request"]["waits_on"]
    assert threads["waiter"]["mutex_owner"] == threads["request"]["number"]

    guest.rbsample(f"record -p {pid} -d 2 -r 10 -f shop.html --raw-file shop.raw")
    assert "GET /orders/:id" in guest.rbsample("report -i shop.raw -f operations -o -")

    census = json.loads(guest.rbsample(f"heap -p {pid} --json"))
    assert {each["name"]: each["count"] for each in census["classes"]}["Order"] == 12_345
    assert "ORDERS" in guest.rbsample(f"heap -p {pid} --retainers Order")
    assert json.loads(guest.rbsample(f"stat -p {pid} --json"))["gc"]["count"] == collections


def test_resident_memory_is_divided_at_any_size_of_page(guest):
    guest.write("allocating.rb", ALLOCATING)
    pid, _ = guest.start("ruby --disable-gems allocating.rb")
    census = json.loads(guest.rbsample(f"heap -p {pid} --quick --json"))
    in_use = re.search(r"Total.*?in use bytes += +(\d+)", guest.run("cat malloc_stats"), re.S)[1]
    assert census["malloc"]["in_use_bytes"] == pytest.approx(int(in_use), rel=0.005)
    parts = census["division"]
    assert sum(parts.values()) == pytest.approx(census["resident_bytes"], rel=0.01)
    assert parts["unexplained"] < 0.01 * census["resident_bytes"]
    assert (parts["mapped_files"] % guest.page_size, parts["stacks"] % guest.page_size) == (0, 0)


def test_the_other_commands_run(guest):
    pid, _ = guest.start(SPIN)
    assert "FAILED" not in guest.rbsample(f"inspect -p {pid}")
    for name in ("before", "after"):
        guest.rbsample(f"record -p {pid} -d 2 -r 20 -f {name}.pb.gz --raw-file {name}.raw")
    assert "Object#spin" in guest.rbsample("report -i before.pb.gz -f collapsed -o -")
    guest.rbsample("diff before.raw after.raw")
    guest.run(f"ruby watch.rb Object#spin rbsample top -r 10 -p {pid}")
    assert [each["pid"] for each in json.loads(guest.rbsample("ps --json")) if each["pid"] == pid]


def test_a_core_file(guest):
    guest.run("rm -f core*; sysctl kernel.core_pattern=core kernel.core_uses_pid=0")
    guest.attempt(
        "ulimit -c unlimited; ruby --disable-gems -e 'def die() Process.kill(:XCPU, $$); sleep end; die'"
    )
    assert "Object#die" in guest.rbsample("snapshot --core core")
    guest.run("rm core")
