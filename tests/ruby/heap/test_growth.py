"""What two censuses say of a program that did one thing in between."""

import pytest

from tests.support.scripts import on_rubies, script
from tests.support.tools import rbsample

pytestmark = on_rubies("debian")


@pytest.fixture
def growth(start, every_ruby, heap, tmp_path):
    def growth(setup, step):
        program = script(start, every_ruby, f"{setup}\nputs 1\ngets\n{step}\nready")
        heap("-p", program.pid, "--save", tmp_path / "before")
        program.tell()
        program.line()
        return heap("-p", program.pid, tmp_path / "before", "--save", tmp_path / "after")

    return growth


def test_objects_that_only_grow_old_are_no_growth(growth):
    found = growth(
        "class Item; end; KEPT = Array.new(300_000) { Item.new }", "5.times { GC.start(full_mark: false) }"
    )
    assert "Item" not in [row["name"] for row in found["classes"]]
    assert found["verdict"]["kind"] == "nothing"


def test_young_objects_are_growth_and_garbage_is_not(growth, tmp_path):
    found = growth(
        "class Leak; def initialize() @s = 'x' * 1000 end; end; class Junk; end; module App; L = []; end",
        "GC.disable; 50_000.times { App::L << Leak.new; Junk.new }",
    )
    counts = {row["name"]: row["count"] for row in found["classes"]}
    assert counts["Leak"] == 50_000
    assert counts.get("Junk", 0) < 5  # the C stack may still point to one
    assert (found["verdict"]["kind"], found["verdict"]["holder"]["count"]) == ("ruby_objects", 50_000)
    assert found["holders"][0]["steps"] == ["App::L", "Array[]", "Leak"]
    text = rbsample("heap", tmp_path / "before", tmp_path / "after").stdout
    assert (
        "Verdict: Ruby objects are kept, by App::L.\n  App::L -> Array[] -> Leak gained 50,000 objects"
        in text
    )
    assert "`--retainers Leak`" in text.partition("Next:")[2]


@pytest.mark.parametrize(
    ("setup", "step", "kind", "name", "words"),
    [
        ("LOG = +''", "LOG << 'x' * 5_000_000", "ruby_objects", "String", "LOG -> String gained"),
        (
            "require 'zlib'; $all = []",
            "50.times { $all << Zlib::Deflate.new }",
            "c_memory",
            "Zlib::Deflate",
            "$all",
        ),
        ("require 'fiddle'", "5000.times { Fiddle.malloc(1000) }", "c_leak", None, "of 1,008 bytes"),
        (
            "",
            "all = Array.new(50_000) { 'x' * 1000 }; $pin = 'x' * 50_000; all.each(&:clear).clear; GC.start",
            "fragmentation",
            None,
            "is free within its 1 arena",
        ),
        ("", "GC.disable; 1_000_000.times { Object.new }", "other", "ruby_pages", "resident +"),
    ],
)
def test_each_verdict(growth, setup, step, kind, name, words):
    verdict = growth(setup, step)["verdict"]
    assert (verdict["kind"], verdict["name"]) == (kind, name)
    assert words in " ".join(verdict["evidence"])
