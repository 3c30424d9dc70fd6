"""While nothing runs, the default mode gives the time to the thread that does the work."""

import signal

import pytest

from rbsample.profile.frames import Frame, Kind
from rbsample.profile.model import Header, Thread
from rbsample.profile.samples import ACTIVE, BLOCKED, NATIVE, ON_CPU, RUNNING
from rbsample.profile.stacks import Stacks
from rbsample.sampling.collector import Collector, Seen, Tick
from rbsample.sampling.stand_ins import StandIns
from tests.support.sampling import sample, sampling, share, stack_times
from tests.support.scripts import ERAS, on_rubies, script

PERIOD = 10_000_000


@on_rubies(*ERAS)
def test_a_timer_does_not_take_the_wait(start, every_ruby):
    source = """
    def heartbeat() loop { sleep 0.05 } end
    def slow_query() puts "ready"; sleep end
    Thread.new { heartbeat }
    slow_query
    """
    times = stack_times(sample(script(start, every_ruby, source).pid, 0.6))
    assert share(times, lambda stack: "Object#slow_query" in stack) > 90


def test_a_worker_of_a_pool_takes_it_from_its_housekeepers(start, ruby):
    source = """
    def slow_request() puts "busy"; sleep end
    jobs = Queue.new
    pool = Array.new(3) { Thread.new { loop { jobs.pop && slow_request } } }
    Thread.new { loop { sleep 0.02 } }
    trap("USR1") { jobs << true }
    asleep(*pool)
    puts "ready"
    pool.first.join
    """
    program = script(start, ruby, source)
    with sampling(program.pid) as (profile, until):
        until(lambda: profile.runs)
        program.process.send_signal(signal.SIGUSR1)
        program.line()
        since_ns = profile.duration_ns + 0.6e9
        until(lambda: profile.duration_ns > since_ns + 0.5e9)
    times = stack_times(profile, lambda run: run.status & ACTIVE and run.start_ns >= since_ns)
    assert share(times, lambda stack: "Object#slow_request" in stack) > 90


@pytest.fixture
def active_after():
    """Takes ticks at which threads have these stacks, or run. Thread x is of a second process."""
    collector, now = Collector(Header(period_ns=PERIOD)), 0

    def active_after(ticks=1, **threads):
        nonlocal now
        changes = []
        for name, state in threads.items():
            names, status = (["work"], state) if isinstance(state, int) else (state.split(), BLOCKED)
            stack = collector.stacks.intern([Frame(each, kind=Kind.C_METHOD) for each in names])
            changes.append(Seen(ord(name), stack, status, (), Thread(process=1 + (name >= "x"))))
        collector.take_batch()
        for _ in range(ticks):
            collector.tick(Tick(now, now := now + PERIOD), changes)
            changes = []
        return {chr(run.thread) for run in collector.take_batch().runs if run.status & ACTIVE}

    return active_after


def test_each_process_has_one_only_while_nothing_runs(active_after):
    assert active_after(a="sleep", b="sleep", x="sleep") == {"a", "x"}
    assert active_after(b=RUNNING | ON_CPU) == {"b"}
    assert active_after(x=NATIVE | ON_CPU) == {"b", "x"}
    assert active_after(b="sleep", x="sleep") == {"b", "x"}


def test_being_caught_awake_once_is_no_work(active_after):
    assert active_after(a="query", b="timer") == {"a"}
    active_after(b=RUNNING)
    assert active_after(200, b="timer") == {"a"}
    active_after(b=RUNNING)
    assert active_after(b="timer") == {"a"}


def test_a_worker_that_has_gone_idle_leaves_it_to_one_that_has_not(active_after):
    assert active_after(a="Thread#join", b="pop", c="pop") != {"a"}
    assert active_after(b="serve query") == {"b"}
    assert active_after(c="serve query") == {"c"}
    assert active_after(c="pop") == {"b"}


def test_a_thread_that_has_ended_leaves_it_to_the_next_best():
    stacks, stand_ins = Stacks(), StandIns(PERIOD)
    stand_ins.begin_profile(stacks)
    for thread, depth in ((1, 1), (2, 1), (3, 3), (4, 2)):
        stand_ins.add(thread, process=1)
        stand_ins.see_waiting(thread, stacks.intern([Frame("wait")] * depth), 0)
    for best in (1, 3, 4, 2):
        assert stand_ins.chosen() == {best}
        stand_ins.remove(best)
    assert stand_ins.chosen() == set()
