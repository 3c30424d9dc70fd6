"""The central test: for a parked thread, what we read is Ruby's own backtrace."""

import json
import re
from functools import cache
from pathlib import Path

import pytest

from rbsample.profile.frames import Kind
from rbsample.sampling.snapshots.process import snapshot_process
from tests.support.rubies import ALL, Program, find_ruby
from tests.support.scripts import since

PROGRAM = Path(__file__).with_name("programs") / "every_frame.rb"
WITH_YJIT = ["3.1.2", "3.3.6", "3.4.8", "4.0.2", "4.0.6", "debian"]
VARIANTS = [
    *((name, ()) for name in ALL),
    *((name, ("--yjit", "--yjit-call-threshold=1")) for name in WITH_YJIT + since(4, 1)),
    *((name, ("--zjit", "--zjit-call-threshold=1")) for name in since(4, 1)),
]
OWNER = re.compile(r"[^\W\d]\w*(::\w+)*[#.](?=\S+$)")


@cache
def observe(name, flags=()):
    """Ruby's backtrace and our frames, each by the name of the case."""
    program = Program([find_ruby(name).path, *flags, PROGRAM])
    try:
        oracle = json.loads(program.line())
        return oracle, {thread.name: thread.frames for thread in snapshot_process(program.pid).threads}
    finally:
        program.end()


def as_ruby_prints(frames, qualifies):
    """A C method has no place of its own, so Ruby gives it its caller's."""
    printed, place = [], None
    for frame in frames:
        if frame.kind is not Kind.C_METHOD:
            place = [frame.path, frame.line]
        printed.append([frame.name if qualifies else OWNER.sub("", frame.name), *place])
    return printed


@pytest.mark.parametrize(("name", "flags"), VARIANTS, ids=[" ".join((n, *f[:1])) for n, f in VARIANTS])
def test_names_paths_and_lines_equal_the_backtrace(name, flags):
    oracle, ours = observe(name, flags)
    qualifies = find_ruby(name).series >= (3, 4)
    assert len(oracle) > 50
    assert {case: as_ruby_prints(ours[case], qualifies) for case in oracle} == oracle


@pytest.mark.parametrize("name", [name for name in ALL if name not in since(4, 1)])  # which renames aliases
def test_names_are_qualified_as_ruby_3_4_prints_them(name):
    modern, _ = observe("3.4.8")
    _, ours = observe(name)
    compared = 0
    for case in modern.keys() & ours.keys():
        # Which frames there are differs between versions; what a method is called must not.
        expected = {}
        for label, *_ in modern[case]:
            expected.setdefault(OWNER.sub("", label), set()).add(label)
        for frame in ours[case]:
            if labels := expected.get(OWNER.sub("", frame.name)):
                assert frame.name in labels, case
                compared += 1
    assert compared > 300


def test_c_methods_are_told_from_ruby_ones(every_ruby):
    _, ours = observe(every_ruby.name)
    assert [(frame.name, frame.kind) for frame in ours["included"][-3:]] == [
        ("Greeting#greet", Kind.RUBY),
        ("Object#park", Kind.RUBY),
        ("Kernel#sleep", Kind.C_METHOD),
    ]
