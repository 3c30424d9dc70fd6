"""Values from Thread.current[] and Fiber[]."""

import pytest

from rbsample.sampling.compiled import source as compiled
from rbsample.sampling.compiled.delegate import Delegate
from rbsample.sampling.snapshots.process import snapshot_process
from tests.support.scripts import on_rubies, script, since
from tests.support.ticking import ticking

VALUES = {
    '"users#show"': "users#show",
    '"long " * 20': "long " * 20,
    '"x" * 100_000': "x" * 256,
    '("padding" * 20 + "shared" * 10)[-60..-1]': "shared" * 10,
    '"caf\\u00e9\\n"': "café\\n",
    '""': "",
    ":static": "static",
    '"dyna#{1}mic".to_sym': "dyna1mic",
    ":+": "+",
    "0": "0",
    "-42": "-42",
    "2**62": str(2**62),
    "-(2**64)": str(-(2**64)),
    "7**200": str(7**200),
    "nil": None,
    "false": None,
    "true": "true",
    "1.5": "(Float)",
    "[1]": "(Array)",
    "{ id: 1 }": "(Hash; use --tag job.MEMBER)",
}


def tags_by_thread(program, *keys):
    return {thread.name: dict(thread.labels) for thread in snapshot_process(program.pid, tags=keys).threads}


def test_each_type_of_value(start, every_ruby):
    source = f"""
    values = [{", ".join(VALUES)}]
    asleep(*values.each_with_index.map {{ |v, n| named(n.to_s) {{ Thread.current[:job] = v; sleep }} }})
    ready
    """
    found = tags_by_thread(script(start, every_ruby, source), "job")
    assert {code: found[str(n)].get("job") for n, code in enumerate(VALUES)} == VALUES


def test_members(start, every_ruby):
    source = """
    class User; def initialize() @name = "ann" end end
    large = (1..50).map { |n| ["key#{n}", n] }.to_h
    Thread.current[:ctx] = { id: 7, "user" => User.new, point: Struct.new(:x).new(:left), large: large }
    Thread.current["dotted.name"] = "whole"
    ready
    """
    expected = {
        "ctx.id": "7",
        "ctx.user": "(User; use --tag ctx.user.MEMBER)",
        "ctx.user.name": "ann",
        "ctx.point.x": "left",
        "ctx.large.key40": "40",
        "dotted.name": "whole",
    }
    unset = ("ctx.absent", "ctx.id.deeper", "absent.id")
    assert tags_by_thread(script(start, every_ruby, source), *expected, *unset) == {"main": expected}


def test_a_member_is_followed_as_it_changes(start, ruby):
    source = 'Thread.current[:ctx] = $ctx = { id: 1 }; puts "ready"; while line = gets; p eval(line); end'
    program = script(start, ruby, source)
    with ticking(program.pid, ("ctx.id",)) as ticker:
        for code, value in (("0", "1"), ("$ctx[:id] = 2", "2"), ("$ctx.clear", None), ("$ctx[:id] = 3", "3")):
            program.tell(code)
            program.line()
            assert {seen["main"].tags.get("ctx.id") for seen in ticker.ticks(3)} == {value}, code


def test_large_tables_and_deleted_keys(start, every_ruby):
    source = """
    [3, 9, 100, 3000].each do |size|
      asleep(named(size.to_s) do
        size.times { |n| Thread.current["key#{n}"] = n }
        Thread.current[:gone] = 1; Thread.current[:job] = size; Thread.current[:gone] = nil
        sleep
      end)
    end
    ready
    """
    found = tags_by_thread(script(start, every_ruby, source), "job", "gone", "key2", "absent")
    assert found == {"main": {}, **{size: {"job": size, "key2": "2"} for size in ("3", "9", "100", "3000")}}


def test_a_fiber_falls_back_on_its_resumer(start, every_ruby):
    source = """
    Thread.current[:job] = Thread.current[:step] = "outer"
    Fiber.new { Thread.current[:step] = "inner"; ready }.resume
    """
    found = tags_by_thread(script(start, every_ruby, source), "job", "step")
    assert found == {"main": {"job": "outer", "step": "inner"}}


@on_rubies(*since(3, 2))
def test_fiber_storage_is_inherited(start, every_ruby):
    source = """
    Fiber[:job] = "parent"
    asleep(
      named("heir") { sleep },
      named("fiber") { Fiber.new { sleep }.resume },
      named("own") { Fiber[:job] = -7; sleep },
      named("both") { Thread.current[:job] = :local; sleep },
      named("cleared") { Fiber[:other] = 1; Fiber[:job] = nil; sleep },
      named("large") { 2000.times { |n| Fiber[:"key#{n}"] = n }; Fiber[:job] = :large; sleep },
      named("heir of large") { 20.times { |n| Fiber[:"key#{n}"] = n }; named("last") { sleep }.join },
    )
    ready
    """
    found = {
        name: tags.get("job")
        for name, tags in tags_by_thread(script(start, every_ruby, source), "job").items()
    }
    inherited = dict.fromkeys(["main", "heir", "fiber", "heir of large", "last"], "parent")
    assert found == {**inherited, "own": "-7", "both": "local", "cleared": None, "large": "large"}


def test_a_tag_is_followed_as_it_changes(start, every_ruby):
    source = """
    puts "ready"
    while line = gets
      eval line
      puts "done"
    end
    """
    steps = [
        ("Thread.current[:other] = 1", None),
        ('Thread.current[:job] = $text = String.new("one")', "one"),
        ('$text.replace("two")', "two"),
        ('100.times { |n| Thread.current["key#{n}"] = n }; Thread.current[:job] = 3', "3"),
        ("Thread.current[:job] = nil", None),
    ]
    if every_ruby.series >= (3, 2):
        steps += [("Fiber[:job] = :a", "a"), ("Fiber[:job] = :b", "b"), ("GC.compact", "b")]
    program = script(start, every_ruby, source)
    with ticking(program.pid, ("job",)) as ticker:
        for code, value in steps:
            program.tell(code)
            program.line()
            assert {seen["main"].tags.get("job") for seen in ticker.ticks(3)} == {value}, code


@pytest.mark.parametrize(("sleepers", "ticks"), [(3, 1), (40, 100), (600, 100)])
def test_a_change_is_seen_that_was_charged_no_cpu_time(start, ruby, sleepers, ticks):
    source = f"""
    asleep(*Array.new({sleepers}) {{ Thread.new {{ sleep }} }})
    ready [Thread.current[:job] = String.new("one")].pack("p").unpack("Q").first
    """
    program = script(start, ruby, source)
    with ticking(program.pid, ("job",)) as ticker, open(f"/proc/{program.pid}/mem", "wb", 0) as memory:
        ticker.until(lambda seen: "IO#read" in seen["main"].names)
        for value in ("two", "six", "ten"):
            ticker.ticks(5)
            memory.seek(program.said)  # a write from outside stands for a run that was taken for steal time
            memory.write(value.encode())
            assert ticker.ticks(ticks)[-1]["main"].tags == {"job": value}


def test_a_tag_goes_with_its_stack_whichever_read_is_late(start, ruby, monkeypatch):
    source = """
    %w[a b c].each { |name| eval "def #{name}() Thread.current[:job] = :#{name}; puts 'ready'; gets end" }
    loop { a; b; c }
    """
    program = script(start, ruby, source)
    read, reads_left = Delegate.read, -1

    def go_on():
        program.tell()
        program.line()

    def late_read(process, spans):
        nonlocal reads_left
        if (reads_left := reads_left - 1) == 0:
            go_on()
        return read(process, spans)

    monkeypatch.setattr(compiled, "LiveMemory", ())  # so that the core reads through Python
    monkeypatch.setattr(Delegate, "read", late_read)
    with ticking(program.pid, ("job",)) as ticker:
        ticker.ticks(3)
        late = 0
        while reads_left <= 0:  # until a tick has fewer reads than that
            go_on()
            reads_left = late = late + 1
            seen = ticker.tick()["main"]
            assert f"Object#{seen.tags['job']}" in seen.names
        assert late > 3
