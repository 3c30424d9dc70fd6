"""Modes, threads, processes and tags, from `record` to `report`."""

from collections import Counter

from rbsample.profile.model import TICKS
from rbsample.profile.samples import ON_CPU
from tests.support.sampling import sample, share, stack_times
from tests.support.scripts import on_rubies, script
from tests.support.tools import rbsample

SERVER = """
require "zlib"
def compress(noise) loop { Zlib::Deflate.deflate(noise) } end
def nap() sleep end
noise = Random.new(1).bytes(16 << 20)
pid = fork { def child() $stdin.read; exit! end; child }
asleep(named("napper") { Thread.current[:job] = 7; nap })
named("zipper") { Thread.current[:job] = :zip; compress(noise) }
named("spinner") { Thread.current[:job] = "users#show"; spin }
ready pid
"""
METHODS = ("spin", "compress", "nap", "child")


def stacks_in(text):
    return Counter(
        {stack: int(count) for stack, count in (line.rsplit(" ", 1) for line in text.splitlines())}
    )


def methods_in(stacks):
    """Those with more than a stray sample."""
    counts = {name: sum(n for stack, n in stacks.items() if f"Object#{name} " in stack) for name in METHODS}
    return {name for name, count in counts.items() if count > 0.15 * max(counts.values())}


@on_rubies("3.3.6")  # later, zlib takes the GVL back too often to be seen without it
def test_one_recording_answers_every_question(start, every_ruby, tmp_path):
    program, raw = script(start, every_ruby, SERVER), tmp_path / "raw"
    flags = [
        "-s",
        "-d",
        1.5,
        "--tag",
        "job",
        "--raw-file",
        raw,
        "-o",
        "collapsed",
        "-f",
        "-",
        "--mode",
        "wall",
    ]
    done = rbsample("record", "-p", program.pid, *flags)
    assert methods_in(stacks_in(done.stdout)) == set(METHODS), done.stderr

    def report(*flags):
        return stacks_in(rbsample("report", "-i", raw, "-f", "collapsed", *flags).stdout)

    def under(root, *flags):
        stacks = report("--mode", "wall", *flags)
        return methods_in({stack: n for stack, n in stacks.items() if root in stack.split(";")[0]})

    assert methods_in(report()) == methods_in(report("-c")) == {"spin", "compress"}
    assert methods_in(report("--mode", "gvl")) == {"spin"}
    assert methods_in(report("--mode", "wall", "--thread", "*pper")) == {"nap", "compress"}
    assert methods_in(report("--mode", "wall", "--where", "job=users#show")) == {"spin"}
    assert under("napper", "--by-thread") == under("7", "--by-tag", "job") == {"nap"}
    assert under(str(program.said), "--by-process") == {"child"}


def test_a_sleeping_script_shows_sleep_and_no_cpu(start, every_ruby):
    source = """
    def nap() puts "ready"; sleep end
    asleep(named("idle") { Queue.new.pop })
    nap
    """
    program = script(start, every_ruby, source)
    profile = sample(program.pid, 0.2)
    assert share(stack_times(profile), lambda stack: stack[-2:] == ("Object#nap", "Kernel#sleep")) > 80
    assert sum(run.samples for run in profile.runs if run.status & ON_CPU) < profile.counters[TICKS] / 5


def test_a_thread_stands_for_the_one_that_joins_it(start, every_ruby):
    source = """
    def nap() puts "ready"; sleep end
    Thread.new { asleep(Thread.main); nap }.join
    """
    times = stack_times(sample(script(start, every_ruby, source).pid, 0.2))
    assert share(times, lambda stack: "Object#nap" in stack) > 80
