"""The census against ObjectSpace, on heaps that hold still and on heaps that don't."""

import json
from pathlib import Path

import psutil
import pytest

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
    check_against_object_space(heap("-p", program.pid), program)


@on_rubies("debian", "4.0.6")
def test_from_a_core(start, every_ruby, heap, tmp_path):
    program = start(every_ruby.path, MENAGERIE)
    program.line()
    census = heap("--core", gcore(program.pid, tmp_path / "core"))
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


@on_rubies("debian", "3.4.8")
@pytest.mark.parametrize("upheaval", ["GC.start", "GC.compact; sleep 0.02"])
def test_a_heap_that_moves_is_counted_right_or_said_to_be_uncertain(start, every_ruby, heap, upheaval):
    source = f"""
    class Kept; end
    $kept = Array.new(100_000) {{ Kept.new }}
    puts "ready"
    loop do
      size = rand(600)
      Array.new(50_000) {{ "x" * size }}
      {upheaval}
    end
    """
    program = script(start, every_ruby, source)
    for _ in range(3):
        census = heap("-p", program.pid)
        if not ("compact" in upheaval and any("compacted" in note for note in census["notes"])):
            assert row(census, "Kept")["count"] == 100_000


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
    assert rbsample("snapshot", "-p", child.pid, "--fibers").returncode == 0
    after = child.memory_full_info()
    assert before.rss - before.uss > 70e6
    assert after.uss - before.uss < 1e6
    assert (after.rss - after.shared) - (before.rss - before.shared) < 100e3
