"""The census against ObjectSpace, on heaps that hold still and on heaps that don't."""

import json
from pathlib import Path

import psutil

from rbsample.cli.main import main
from tests.support.scripts import on_rubies, script, since
from tests.support.situations import gcore
from tests.support.tools import rbsample

MENAGERIE = Path(__file__).with_name("menagerie.rb")
WITH_HEAP = on_rubies(*since(2, 7), "debian")


def row(census, name):
    return next((each for each in census["classes"] if each["name"] == name), {"count": 0, "old_count": 0})


def check_against_object_space(census, program):
    program.tell()
    truth = json.loads(program.line())
    assert {each["name"]: each["count"] for each in census["classes"]} == {
        name: count for name, (count, _) in truth.items()
    }
    whole = {each["name"]: each["bytes"] for each in census["classes"] if not each["slot_only"]}
    assert whole == {name: truth[name][1] for name in whole}
    assert {"String", "Array", "Hash", "Wide", "Erratic", "Shop::Row", "Shop::Label", "Integer"} <= set(whole)
    assert row(census, "Proc")["slot_only"]
    assert census["totals"]["count"] + census["internal_totals"]["count"] == census["gc"]["heap_live_slots"]
    assert sum(census["pages"]["by_fullness"].values()) == census["gc"]["heap_allocated_pages"]
    assert census["notes"] == []


@WITH_HEAP
def test_counts_and_bytes_are_those_of_object_space(start, every_ruby, heap):
    program = start(every_ruby.path, MENAGERIE)
    program.line()
    census, traced = heap("-p", program.pid, "--quick"), heap("-p", program.pid)
    check_against_object_space(census, program)
    assert {each["name"]: each["bytes"] - each["c_bytes"] for each in traced["classes"]} == {
        each["name"]: each["bytes"] for each in census["classes"]
    }
    assert row(traced, "Proc")["c_bytes"] >= 500 * 40
    assert row(traced, "Wide")["c_bytes"] == row(traced, "String")["c_bytes"] == 0
    assert traced["malloc"]["lost_bytes"] < 100_000


@on_rubies("debian", "4.0.6")
def test_from_a_core(start, every_ruby, heap, tmp_path):
    program = start(every_ruby.path, MENAGERIE)
    program.line()
    census = heap("--core", gcore(program.pid, tmp_path / "core"), "--quick")
    assert census["resident_bytes"] is None
    check_against_object_space(census, program)


@on_rubies("2.7.2", "3.2.2", "4.0.6")
def test_objects_that_await_their_sweep_are_not_counted(start, every_ruby, heap):
    source = """
    class Kept; end
    class Dropped; end
    GC.disable
    $kept, $dropped = Array.new(50_000) { [Kept.new, Dropped.new] }.transpose
    $dropped.clear
    GC.enable
    GC.start(immediate_sweep: false)
    ready GC.latest_gc_info(:state)
    """
    program = script(start, every_ruby, source)
    census = heap("-p", program.pid)
    assert program.said == "sweeping"
    assert row(census, "Kept")["count"] == 50_000
    assert row(census, "Dropped")["count"] < 10  # the machine's stack may still point to a few


def test_fragmentation_shows_in_the_pages(start, ruby, heap):
    source = "$kept = Array.new(400_000) { Object.new }.each_slice(10).map(&:first); GC.start; ready"
    pages = heap("-p", script(start, ruby, source).pid)["pages"]
    assert pages["by_fullness"]["up_to_25"] >= 400_000 * 40 // 65536 - 10
    assert pages["live_bytes"] < pages["bytes"] / 4


UPHEAVAL = """
class Kept; end
KEPT = Array.new(100_000) { Kept.new }
puts "ready"
loop do
  size = rand(600)
  Array.new(50_000) { "x" * size }
  %s
end
"""


@on_rubies("debian", "3.4.8")
def test_collections_leave_the_count_right(start, every_ruby, heap):
    program = script(start, every_ruby, UPHEAVAL % "GC.start")
    for _ in range(3):
        assert row(heap("-p", program.pid, "--quick"), "Kept")["count"] == 100_000


@on_rubies("2.7.2", "debian", "3.4.8")
def test_under_compaction_there_is_a_right_answer_or_none(start, every_ruby, capfd):
    program = script(start, every_ruby, UPHEAVAL % "GC.compact; sleep rand / 10")
    for flags in (["--quick"], ["--retainers", "Kept"]) * 2:
        status = main(["heap", "-p", str(program.pid), "--json", *flags])
        out, err = capfd.readouterr()
        if status:
            assert (out, "was being compacted" in err) == ("", True)
        elif "--quick" in flags:
            assert row(json.loads(out), "Kept")["count"] == 100_000
        else:
            paths = [(each["steps"], each["count"]) for each in json.loads(out)["paths"]]
            assert paths == [(["KEPT", "Array[]", "Kept"], 100_000)]


def test_a_heap_that_never_stops_moving_is_refused(start, ruby):
    program = script(start, ruby, '$kept = Array.new(300_000) { [] }; puts "ready"; loop { GC.compact }')
    done = rbsample("heap", "-p", program.pid, "--retainers", "Array")
    assert (done.returncode, done.stdout) == (1, "")
    assert "was being compacted whenever it was read" in done.stderr


def test_a_fork_keeps_sharing_its_pages(start, ruby, heap):
    source = """
    $kept = Array.new(100_000) { |n| [n.to_s, Array.new(90, n)] }
    GC.start
    fork { ready $$ }
    Process.wait
    """
    child = psutil.Process(script(start, ruby, source).said)
    before = child.memory_full_info()
    assert row(heap("-p", child.pid), "Array")["count"] > 200_000
    assert heap("-p", child.pid, "--retainers", "Array")["paths"][0]["steps"][0] == "$kept"
    assert rbsample("stat", "-p", child.pid, "--json").returncode == 0
    assert rbsample("snapshot", "-p", child.pid, "--fibers").returncode == 0
    after = child.memory_full_info()
    assert before.rss - before.uss > 70e6
    assert after.uss - before.uss < 1e6
    assert (after.rss - after.shared) - (before.rss - before.shared) < 100e3
