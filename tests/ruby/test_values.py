"""Variables and values, with Ruby's own bindings and `inspect` as the oracle."""

import json
import re
from pathlib import Path

import pytest

from rbsample.operations.details import Details
from rbsample.sampling.snapshots.process import snapshot_core, snapshot_process
from tests.support.rubies import find_ruby
from tests.support.scripts import ERAS, on_rubies, script, since
from tests.support.situations import Copy, gcore

PROGRAM = Path(__file__).parent / "programs" / "every_value.rb"
UNMASKED = Details(locals=True, show_secrets=True)


def variables(snapshot, thread_name):
    """Those of each frame of the program, innermost first."""
    thread = next(thread for thread in snapshot.threads if thread.name == thread_name)
    frames = [(frame, thread.values.get(at)) for at, frame in enumerate(thread.frames)]
    return [values for frame, values in reversed(frames) if frame.path in (str(PROGRAM), "-e")]


def assert_agrees(snapshot, oracle):
    for name, expected in oracle.items():
        found = [{**it.arguments, **it.locals, "self": it.receiver} for it in variables(snapshot, name)]
        assert found[: len(expected)] == expected, name
    assert len(oracle) > 60


def test_every_kind_of_value_and_scope(start, every_ruby):
    program = start(every_ruby.path, "-W0", PROGRAM)
    oracle = json.loads(program.line())
    assert_agrees(snapshot_process(program.pid, details=UNMASKED), oracle)


@on_rubies(*since(3, 2))
def test_under_yjit_after_compaction(start, every_ruby):
    if not every_ruby.has_yjit:
        pytest.skip("this build has no YJIT")
    program = start(every_ruby.path, "-W0", "--yjit", "--yjit-call-threshold=1", PROGRAM, "compact")
    oracle = json.loads(program.line())
    assert_agrees(snapshot_process(program.pid, details=UNMASKED), oracle)


@on_rubies("2.3.3", "3.4.8", "4.0.6")
def test_stripped_and_in_a_core(start, every_ruby, tmp_path):
    libraries = script(start, every_ruby, 'ready $:.join(":")').said
    command = Copy(every_ruby, tmp_path / "ruby").strip().command
    program = start(*command, "--disable-gems", "-W0", f"-I{libraries}", PROGRAM)
    oracle = json.loads(program.line())
    assert_agrees(snapshot_process(program.pid, details=UNMASKED), oracle)
    core = gcore(program.pid, tmp_path / "core")
    assert_agrees(snapshot_core(str(core), details=UNMASKED), oracle)
    core.unlink()


def shown(start, ruby, cases, details=UNMASKED):
    """The text of each expression, as the value of a local."""
    source = f"""
    def hold(value) sleep end
    asleep(*[{", ".join(cases)}].each_with_index.map {{ |it, n| named(n.to_s) {{ hold(it) }} }})
    ready
    """
    snapshot = snapshot_process(script(start, ruby, source).pid, details=details)
    return {code: variables(snapshot, str(n))[0].arguments["value"] for n, code in enumerate(cases)}


@on_rubies(*ERAS)
def test_text_is_bounded(start, every_ruby):
    twelve = ", ".join(map(str, range(12)))
    cases = {
        "(0...1_000_000).to_a": f"[{twelve}, … 999988 more]",
        "(0...100_000).map { |n| [n, 1] }.to_h": f"{{{twelve.replace(',', ' => 1,')} => 1, … 99988 more}}",
        "(0...5000).map { |n| [n, 1] }.to_h.delete_if { |n, _| n.between?(1, 4998) }": "{0 => 1, 4999 => 1}",
        '"x" * 10_000_000': f'"{"x" * 120}…" (10000000 bytes)',
        "[[[[[1]]]]]": "[[[[…]]]]",
        "[1].tap { |it| it << it }": "[1, [...]]",
        "Object.new.tap { |it| it.instance_variable_set(:@me, it) }": "#<Object @me=#<Object ...>>",
        '"\\e[2J\\n\\xff"': r'"\e[2J\n\\xff"',
        "7**10_000": "(unreadable)",
        "Time.at(2**80)": "#<Time>",
        "Class.new.new": "#<(anonymous)>",
        "[proc {}, $stdin, Mutex.new]": "[#<Proc>, #<IO>, #<Thread::Mutex>]",
        'ArgumentError.new("no")': '#<ArgumentError message="no">',
    }
    assert shown(start, every_ruby, cases) == cases


def test_a_wide_value_stays_short(start, ruby):
    (text,) = shown(start, ruby, ['Array.new(50) { Array.new(50) { Array.new(50, "x" * 100) } }']).values()
    assert len(text) < 500
    assert text.endswith("… 49 more]")


def test_secrets_are_masked_by_name_and_within_text(start, ruby):
    cases = {
        '{ user: "ann", "API_KEY" => "s1", nested: { access_token: ["s2"] }, password: nil }': (
            '{user: "ann", "API_KEY" => (masked), nested: {access_token: (masked)}, password: nil}'
        ),
        "Struct.new(:name, :secret).new(1, 2)": "#<struct name=1, secret=(masked)>",
        "Object.new.tap { |it| it.instance_variable_set(:@cookies, 3) }": "#<Object @cookies=(masked)>",
        '["Authorization", "s3"]': '["Authorization", (masked)]',
        '"/in?user=ann&password=s4&x=1"': '"/in?user=ann&password=(masked)"',
        '"postgres://ann:s5@db/app"': '"postgres://ann:(masked)"',
        '"http://localhost:3000/a"': '"http://localhost:3000/a"',
        """'{"token":"s6"}'""": r'"{\"token\":(masked)"',
        '"Bearer s7"': '"Bearer (masked)"',
        '"s8".tap { |it| $shared = it }': "(masked)",
        "{ passphrase: $shared }": "{passphrase: (masked)}",
    }
    assert shown(start, ruby, cases, Details(locals=True)) == cases


def test_secrets_are_masked_by_shape(start, ruby):
    cases = {
        "{ card_number: 1, pin: 2, discard: 3, spin: 4 }": (
            "{card_number: (masked), pin: (masked), discard: 3, spin: 4}"
        ),
        '"mysqldump --password s1 shop"': '"mysqldump --password (masked)"',
        '["4111 1111 1111 1111", 4111111111111111, 4111111111111112]': (
            '["(masked)", (masked), 4111111111111112]'
        ),
        '"to jo@example.com, now"': '"to (masked), now"',
        '"/reset/550e8400-e29b-41d4-a716-446655440000/edit"': '"/reset/(masked)/edit"',
        "[:bYwTfHnRmLpDcA, /sk_live_abcdefgh/]": '[:"(masked)", /(masked)/]',
        '" " * 110 + "Xk3fP9aQz7Lm2Bv8Rt"': f'"{" " * 110}(masked)…" (128 bytes)',
        """%q(SELECT a FROM t WHERE b = 's2')""": '"SELECT a FROM t WHERE b = ?"',
        '{ jid: "4f2c0c1d9a7e5b3a8d6e1f20" }': '{jid: "4f2c0c1d9a7e5b3a8d6e1f20"}',
        '"ActiveRecord::ConnectionAdapters::PostgreSQLAdapter 2024-01-01T00:00:00Z app/models/a_b.rb"': (
            '"ActiveRecord::ConnectionAdapters::PostgreSQLAdapter 2024-01-01T00:00:00Z app/models/a_b.rb"'
        ),
        '{ primary_key: $id = "id".freeze, key: $id }': '{primary_key: "id", key: (masked)}',
        "{ $id => 7 }": '{"id" => 7}',
    }
    assert shown(start, ruby, cases, Details(locals=True)) == cases


def test_a_block_that_has_not_become_a_proc(start, every_ruby):
    source = """
    def take(first, &block) other = 1; sleep end
    asleep(named("given") { take(1) {} }, named("none") { take(1) })
    ready
    """
    snapshot = snapshot_process(script(start, every_ruby, source).pid, details=UNMASKED)
    given, none = (variables(snapshot, name)[0] for name in ("given", "none"))
    assert (given.arguments, given.locals) == ({"first": "1", "block": "#<Proc>"}, {"other": "1"})
    assert none.arguments["block"] == "nil"


def test_a_frame_that_has_returned_never_shows_what_took_its_place(start):
    source = """
    def number(value) value.to_s.size + 1 end
    def word(text) text.upcase.size + 1 end
    puts "ready"
    loop { number(7); word("w") }
    """
    pid = script(start, find_ruby("3.4.8"), source).pid
    seen = set()
    for _ in range(60):
        for values in variables(snapshot_process(pid, details=UNMASKED), "main"):
            seen |= {*values.arguments.items(), *re.findall("has returned", values.receiver)}
    assert "has returned" in seen
    assert seen <= {("value", "7"), ("text", '"w"'), "has returned"}


def test_a_variable_that_keeps_changing_never_shows_what_took_the_place_of_its_value(start, ruby):
    source = """
    def churn
      text = "right"
      puts "ready"
      while true
        text = "right" * 1
        rand(50).times { "wrong" * 1 }
      end
    end
    asleep(*Array.new(20) { Thread.new { |list| list = [*1..50].map(&:to_s); sleep } })
    churn
    """
    pid = script(start, ruby, source).pid
    snapshots = [snapshot_process(pid, details=UNMASKED) for _ in range(40)]
    seen = {values.locals.get("text") for each in snapshots for values in variables(each, "main")}
    assert seen - {None, "(unreadable)"} == {'"right"'}
