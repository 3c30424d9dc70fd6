"""Each rule on made-up profiles: one that has its cause, and near misses that don't."""

import pytest

from rbsample.findings.explanation import Verdict, explain
from rbsample.findings.finding import plain
from rbsample.profile.frames import WAITING_FOR_CPU, Frame, Kind
from rbsample.profile.gc import UNKNOWN, GcReading
from rbsample.profile.model import TICKS, UNTIMED, Thread
from rbsample.profile.samples import BLOCKED, GVL_WAIT, RUNNING, State
from rbsample.profile.servers import Load, ServerReading
from rbsample.profile.snapshot import Snapshot, ThreadSnapshot
from tests.support.profiles import (
    EACH,
    FIND,
    GC,
    HTTP,
    INDEX,
    MAIN,
    QUERY,
    RACK,
    SLEEP,
    TOTAL,
    add,
    new_profile,
    operation,
    tagged,
)

LOCK = Frame("Thread::Mutex#synchronize", kind=Kind.C_METHOD)
REQUIRE = Frame("Kernel#require", kind=Kind.C_METHOD)
SCRIPT = Frame("<main>", "/srv/shop/lib/import.rb", 3)
AT_TOTAL, AT_INDEX = "app/models/order.rb:12", "app/controllers/orders_controller.rb:5"
MIB = 1 << 20


def threads(count):
    return new_profile(*(Thread(0, 100 + n, f"web {n}") for n in range(count)))


def requests(profile, count, *steps, name="orders#index", thread=0, **fields):
    """Each step is the frames above the action, how many samples, and for a wait its status and tags."""
    for _ in range(count):
        with operation(profile, name, thread=thread, **fields):
            for frames, samples, *wait in steps:
                status, tags = wait or (RUNNING, {})
                add(profile, [RACK, INDEX, *frames], samples, thread, status, **tags)
    return profile


def query(frames, samples):
    return [*frames, FIND], samples, BLOCKED, {"query": QUERY}


def explained(profile, snapshots=()):
    profile.duration_ns = max(profile.duration_ns, 3 * 10**9)
    profile.counters[TICKS] = profile.duration_ns // profile.header.period_ns
    return explain(tagged(profile), snapshots)


def found(profile, snapshots=()):
    return [(each.kind, each.operation, each.line) for each in explained(profile, snapshots).findings]


def words(profile):
    first = explained(profile).findings[0]
    return plain(" ".join([first.summary, *first.evidence]))


def test_quick_requests_and_an_idle_process_have_nothing_that_stands_out():
    quick = explained(requests(threads(1), 100, ([TOTAL], 1), query([TOTAL], 1), ([], 1)))
    assert quick == (Verdict.NOTHING, "Nothing stands out in 3 s.", ())
    assert "nearly idle" in explained(add(threads(1), [SCRIPT, SLEEP], 1000, 0, BLOCKED)).summary


def test_a_short_look_and_samples_without_times_say_so():
    profile = requests(threads(1), 1, query([TOTAL], 15))
    assert explain(tagged(profile)).verdict is Verdict.TOO_SHORT
    assert explain(add(threads(1), [SCRIPT, SLEEP], 900)).verdict is Verdict.UNKNOWN
    profile.counters[UNTIMED] = 1
    assert explain(tagged(profile)).verdict is Verdict.UNKNOWN


def test_at_a_low_rate_one_sample_does_not_make_a_request_slow():
    profile = requests(threads(1), 50, query([TOTAL], 20))
    assert found(profile) == [("slow_query", "orders#index", AT_TOTAL)]
    profile.runs.samples[:] = type(profile.runs.samples)("I", [1] * 50)
    assert found(profile) == []


def test_a_brief_query_in_a_loop_is_an_n_plus_one_and_nothing_else():
    profile = requests(threads(1), 10, ([], 10), *[query([EACH, TOTAL], 1), ([EACH, TOTAL, FIND], 2)] * 10)
    assert found(profile)[0] == ("n_plus_one", "orders#index", AT_TOTAL)
    assert [kind for kind, _, line in found(profile) if line == AT_TOTAL] == ["n_plus_one"]
    assert words(profile).startswith(
        f"orders#index spends 75% of its time repeating one query: probably an N+1. {QUERY} "
        f"In a loop at {AT_INDEX}. One request sent it at least 10 times. 3 s in 300 samples"
    )


def test_one_query_that_loads_many_records_or_a_slow_one_in_a_loop_is_no_n_plus_one():
    many = requests(threads(1), 20, query([TOTAL], 2), ([TOTAL, FIND], 20))
    assert found(many) == [("hot_code", "orders#index", AT_TOTAL)]
    slow = requests(threads(1), 5, *[query([EACH, TOTAL], 30), ([EACH, TOTAL], 1)] * 2)
    assert found(slow) == [("slow_query", "orders#index", AT_TOTAL)]


def test_one_slow_request_among_many_quick_ones_is_found():
    profile = requests(requests(threads(1), 200, query([TOTAL], 1)), 1, query([TOTAL], 100))
    assert "spends 33% of its time in one query" in words(profile) and "all in one request" in words(profile)


def test_findings_are_in_order_of_their_cost():
    profile = requests(threads(2), 5, ([TOTAL, HTTP], 30, BLOCKED, {"call": "HTTP GET bank"}), name="pay")
    requests(profile, 5, query([], 50), thread=1)
    assert found(profile) == [("slow_query", "orders#index", AT_INDEX), ("slow_call", "pay", AT_TOTAL)]


def test_work_that_is_spread_out_is_charged_to_the_line_that_calls_it_all():
    parts = [([TOTAL, Frame(f"Part{n}#draw", f"/srv/shop/lib/part{n}.rb", 2)], 4) for n in range(8)]
    profile = requests(threads(1), 10, *parts)
    assert found(profile) == [("hot_code", "orders#index", AT_TOTAL)] and "many places" in words(profile)


def test_the_gvl_is_charged_to_its_holder_unless_that_has_no_cpu():
    def contended(*holding):
        profile = threads(3)
        for frames, samples in holding:
            add(profile, [SCRIPT, TOTAL, *frames], samples, 0)
        for thread in (1, 2):
            requests(profile, 30, ([], 10, GVL_WAIT, {}), thread=thread)
        return profile

    (finding,) = explained(contended(([], 300))).findings
    assert (finding.kind, finding.operation, finding.line) == ("gvl_contention", "orders#index", AT_TOTAL)
    assert finding.details == {"holder": "thread web 0 (tid 100)"}
    assert found(contended(([], 15), ([WAITING_FOR_CPU], 285))) == [("cpu_starved", "", "")]


@pytest.mark.parametrize(("victims", "first"), [(2, "hot_code"), (5, "gvl_contention")])
def test_hot_code_goes_before_the_waits_that_it_causes_unless_those_dwarf_it(victims, first):
    profile = requests(threads(1 + victims), 10, ([TOTAL], 30), name="pages#spike")
    for thread in range(1, 1 + victims):
        requests(profile, 25, ([], 10, GVL_WAIT, {}), thread=thread)
    kinds = [kind for kind, _, line in found(profile) if line == AT_TOTAL]
    assert (kinds[0], sorted(kinds)) == (first, ["gvl_contention", "hot_code"])


def test_a_lock_names_what_its_holder_does_unless_that_cannot_run():
    def contended(*holding):
        profile = requests(threads(2), 30, ([LOCK], 10, BLOCKED, {"waits_on": "Mutex"}))
        return requests(profile, 60, holding, thread=1)

    sleeping = contended([LOCK, TOTAL, SLEEP], 5, BLOCKED, {"waits_on": "sleep"})
    assert found(sleeping) == [("lock_contention", "orders#index", AT_INDEX)]
    assert f"holder was most often at {AT_TOTAL}, in Kernel#sleep" in words(sleeping)
    assert found(contended([LOCK, TOTAL, WAITING_FOR_CPU], 5)) == [("cpu_starved", "", "")]


def test_a_wait_for_a_pool_is_not_the_fault_of_its_query():
    profile = requests(
        threads(1), 10, ([TOTAL], 30, BLOCKED, {"query": QUERY, "waits_on": "connection pool"})
    )
    assert found(profile) == [("pool_exhausted", "orders#index", AT_TOTAL)]


@pytest.mark.parametrize(
    ("running", "queued", "advised"),
    [(1, 4, {"threads": 8, "workers": 1}), (10, 4, {"threads": 2, "workers": 2}), (1, 0, None)],
)
def test_a_full_server_gets_threads_while_the_gvl_has_room_and_else_workers(running, queued, advised):
    profile = requests(threads(1), 30, ([], running), ([SLEEP], 10 - running, BLOCKED, {}))
    profile = tagged(profile)
    profile.servers = [
        ServerReading(n * 10**9, 0, Load("Puma", 4, 4, queued, 0, 9, 10 * n)) for n in range(4)
    ]
    details = [each.details for each in explain(profile).findings if each.kind == "saturated"]
    assert details == ([advised] if advised else [])


def test_only_work_that_still_waits_is_stuck():
    wait = [TOTAL, HTTP], 600, BLOCKED, {"call": "HTTP GET bank"}
    assert found(requests(threads(1), 1, wait, unfinished=True)) == [("stuck", "orders#index", AT_TOTAL)]
    assert found(requests(threads(1), 1, wait)) == [("slow_call", "orders#index", AT_TOTAL)]
    for call, kinds in (("HTTP GET bank", [("stuck", "", AT_TOTAL)]), ("redis BRPOP", [])):
        assert found(add(threads(1), [SCRIPT, TOTAL, HTTP], 600, 0, BLOCKED, call=call)) == kinds


def test_a_request_that_computes_without_end_is_stuck_and_a_job_is_not():
    for kind, wanted in (("request", "stuck"), ("job", "hot_code")):
        profile = requests(threads(1), 1, ([TOTAL], 600), unfinished=True, kind=kind)
        assert found(profile) == [(wanted, "orders#index", AT_TOTAL)]


def test_a_call_says_that_a_transaction_was_open():
    profile = requests(
        threads(1), 10, ([HTTP], 30, BLOCKED, {"call": "HTTP GET bank", "transaction": "open"})
    )
    assert "transaction was open" in words(profile)


def test_a_deadlock_is_probable_from_samples_and_a_snapshot_settles_it():
    profile, stacks = threads(2), [[LOCK, TOTAL, LOCK], [LOCK, TOTAL._replace(line=20), LOCK]]
    for thread, frames in enumerate(stacks):
        requests(profile, 1, (frames, 600, BLOCKED, {"waits_on": "Mutex"}), thread=thread, unfinished=True)
    assert found(profile) == [("deadlock", "orders#index", AT_TOTAL)] and "probably" in words(profile)

    def snapshot(*owners):
        seen = [
            ThreadSnapshot(n + 1, 100 + n, "", 1, State.BLOCKED, False, stacks[n], mutex_owner=owner)
            for n, owner in enumerate(owners)
        ]
        return [Snapshot(100, "ruby", "3.4.1", seen)]

    (finding,) = explained(profile, snapshot(2, 1)).findings
    assert finding.summary == "Process 100 is deadlocked: 2 threads wait for each other."
    assert {kind for kind, _, _ in found(profile, snapshot(2, 3))} == {"lock_contention"}


@pytest.mark.parametrize(("exit_code", "is_found"), [(-9, True), (-11, True), (-15, False), (0, False)])
def test_a_process_that_was_killed_or_crashed_names_the_work_in_hand(exit_code, is_found):
    profile = requests(threads(1), 1, ([TOTAL], 5), cut_off=True)
    profile.processes[0] = profile.processes[0]._replace(end_ns=profile.duration_ns, exit_code=exit_code)
    assert found(profile) == [("died", "orders#index", AT_TOTAL)] * is_found


def test_the_collector_stands_out_only_with_a_large_share():
    assert found(requests(threads(1), 40, ([], 4), ([TOTAL, GC], 4))) == [
        ("gc_pressure", "orders#index", AT_TOTAL)
    ]
    assert found(requests(threads(1), 40, ([], 7), ([TOTAL, GC], 1))) == []


@pytest.mark.parametrize(
    ("sizes", "is_found"),
    [
        ([100, 110, 120, 130, 140, 150], True),
        ([100, 100, 400, 400, 400, 400], True),
        ([100, 135, 146, 149, 150, 150], False),  # it warms up
        ([100, 150, 100, 150, 100, 150], False),
        ([100, 101, 102, 103, 104, 105], False),
    ],
)
def test_growth_must_be_steady_or_large(sizes, is_found):
    profile = requests(threads(1), 250, ([TOTAL], 2))
    profile.gc = [GcReading(n * 10**9, 0, size * MIB, *[UNKNOWN] * 7) for n, size in enumerate(sizes)]
    assert found(profile) == [("memory_growth", "orders#index", AT_TOTAL)] * is_found


def test_a_boot_is_a_require_that_ends_and_is_not_a_launcher_s():
    booted = add(add(threads(1), [SCRIPT, REQUIRE, TOTAL], 250), [SCRIPT, SLEEP], 50, 0, BLOCKED)
    assert found(booted) == [("slow_boot", "", AT_TOTAL)]
    loading = add(threads(1), [SCRIPT, REQUIRE, FIND._replace(name="<top (required)>")], 250)
    assert "100% at lib/import.rb:3, loading activerecord" in words(add(loading, [SCRIPT], 1))
    assert found(add(threads(1), [SCRIPT, REQUIRE, TOTAL], 300)) == [("hot_code", "", AT_TOTAL)]
    launched = add(add(threads(1), [MAIN, REQUIRE, TOTAL], 250), [MAIN], 1)
    assert found(launched) == [("hot_code", "", AT_TOTAL)]
