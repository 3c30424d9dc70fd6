"""The division of resident memory, and malloc's figures against the allocator's own."""

import json
from functools import partial

import pytest

from tests.support.allocators import check_figures, preloading, with_glibc_s_figures, with_jemalloc_s_figures
from tests.support.scripts import on_rubies, script
from tests.support.situations import gcore
from tests.support.tools import rbsample


@on_rubies("debian")
def test_glibc_s_figures_are_its_own(start, every_ruby, heap, tmp_path):
    program, figures = with_glibc_s_figures(tmp_path, partial(script, start, every_ruby))
    census = heap("-p", program.pid)
    check_figures(census["malloc"], "glibc", figures)
    assert figures[2] > 1
    assert census["notes"] == []
    assert census["division"]["malloc_free"] > 0.9 * figures[1]
    assert census["division"]["unexplained"] < 0.01 * census["resident_bytes"]
    assert sum(census["division"].values()) == pytest.approx(census["resident_bytes"], 0.01)
    assert (
        json.loads(rbsample("stat", "-p", program.pid, "--json").stdout)["malloc"].items()
        <= census["malloc"].items()
    )

    from_core = heap("--core", gcore(program.pid, tmp_path / "core"))
    check_figures(from_core["malloc"], "glibc", figures)
    assert from_core["division"] is None


@on_rubies("debian")
def test_jemalloc_s_figures_are_its_own(start, every_ruby, heap):
    program, figures = with_jemalloc_s_figures(partial(script, start, every_ruby, env=preloading("jemalloc")))
    census = heap("-p", program.pid)
    check_figures(census["malloc"], "jemalloc", figures)
    assert census["division"]["unexplained"] < 0.02 * census["resident_bytes"]


@on_rubies("debian")
def test_another_allocator_is_named_with_its_total(start, every_ruby, heap):
    pid = script(start, every_ruby, '$kept = "x" * 100_000_000; ready', env=preloading("tcmalloc")).pid
    malloc = heap("-p", pid)["malloc"]
    assert (malloc["allocator"], malloc["in_use_bytes"], malloc["free_bytes"]) == ("tcmalloc", None, None)
    assert 100e6 < malloc["total_bytes"] < 120e6
    assert "malloc is tcmalloc, with " in rbsample("heap", "-p", pid).stdout


@on_rubies("debian")
def test_an_allocator_that_was_loaded_late_is_not_the_one(start, every_ruby, heap):
    source = (
        f"require 'fiddle'; $kept = Fiddle::Handle.new({preloading('tcmalloc')['LD_PRELOAD']!r}, 1); ready"
    )
    assert heap("-p", script(start, every_ruby, source).pid, "--quick")["malloc"]["allocator"] == "glibc"


@on_rubies("2.7.2", "debian", "4.0.6")
def test_each_kind_of_memory_is_in_its_part(start, every_ruby, heap):
    source = """
    def deep(levels, &block) levels == 0 ? block.call : [1].each { deep(levels - 1, &block) } end
    puts "ready"
    gets
    $objects = Array.new(10) { Array.new(50_000) { Object.new } }
    $threads = Array.new(20) { Thread.new { deep(500) { sleep } } }.each { |thread| asleep thread }
    $fibers = Array.new(200) { Fiber.new { deep(50) { Fiber.yield } }.tap(&:resume) }
    ready
    """
    program = script(start, every_ruby, source)
    before = heap("-p", program.pid, "--quick")["division"]
    program.tell()
    program.line()
    grown = {
        part: size - before[part] for part, size in heap("-p", program.pid, "--quick")["division"].items()
    }
    assert 15e6 < grown["ruby_pages"] < 40e6
    assert 4e6 <= grown["malloc_in_use"] < 12e6  # the Arrays, and the VM's own part of the stacks
    assert grown["stacks"] > 5e6
    assert abs(grown["unexplained"]) < 0.3e6


@on_rubies("3.4.8")
def test_jit_code(start, every_ruby, heap):
    source = '3000.times { |n| eval("def m#{n}(x) x + #{n} end; m#{n}(1)") }; ready'
    census = heap("-p", script(start, every_ruby, source, "--yjit", "--yjit-call-threshold=1").pid, "--quick")
    assert 200e3 < census["division"]["jit_code"] < 5e6


@on_rubies("debian")
def test_capacity_that_was_never_written_is_not_resident(start, every_ruby, heap):
    pid = script(
        start, every_ruby, '$kept = Array.new(200) { String.new(capacity: 4 << 20) << "ok" }; ready'
    ).pid
    census = heap("-p", pid)
    assert census["malloc"]["in_use_bytes"] > 800 << 20
    assert census["division"]["malloc_in_use"] < census["resident_bytes"] < 500 << 20
    assert "The rest was never written" in " ".join(rbsample("heap", "-p", pid).stdout.split())
    assert heap("-p", pid, "--quick")["resident_bytes"] < census["resident_bytes"] + 1e6
