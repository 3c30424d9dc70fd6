"""Spans joined to samples, and what is worked out from them."""

from collections import Counter
from dataclasses import replace

import pytest

from rbsample.profile.analysis.operations.activity import Activities, Activity
from rbsample.profile.analysis.operations.totals import OperationAnalysis
from rbsample.profile.analysis.selection import EVERYTHING, Selection, select
from rbsample.profile.frames import WAITING_FOR_CPU, Frame, Kind
from rbsample.profile.io.loading import load
from rbsample.profile.io.recording import RecordingWriter
from rbsample.profile.model import Batch, Process, Thread
from rbsample.profile.modes import Mode
from rbsample.profile.operations import REQUEST, Operation, OperationLog, Span
from rbsample.profile.samples import ACTIVE, BLOCKED, RUNNING, Run, Runs
from tests.support.profiles import (
    BUSY,
    INDEX,
    PERIOD_NS,
    POP,
    QUERY,
    SLEEP,
    add,
    as_batch,
    counts,
    new_profile,
    operation,
    save,
    server,
    tagged,
)


def by_operation(profile):
    found = Counter()
    for run in profile.runs:
        found[dict(profile.labels[run.labels]).get("operation")] += run.samples
    return found


def ticks(times):
    return {key: ns // PERIOD_NS for key, ns in times.items()}


@pytest.mark.parametrize("keep_times", [True, False])
def test_samples_get_the_tag_and_keep_their_own(tmp_path, keep_times):
    profile = load([save(tmp_path / "a.raw", server())], keep_times=keep_times)
    assert by_operation(profile) == {"orders#index": 80, "orders#show": 20, "ExportJob": 100, None: 400}
    both = replace(EVERYTHING, where=(("operation", "orders#index"), ("query", QUERY)))
    assert sum(select(profile, both).runs.samples) == 30


def test_operations_spans_and_gc_figures_survive_a_recording(tmp_path):
    recorded, profile = server(), load([save(tmp_path / "a.raw", server())])
    assert (profile.operations, profile.spans, profile.gc) == (
        recorded.operations,
        recorded.spans,
        recorded.gc,
    )


def test_a_run_over_two_instances_is_cut_between_them():
    profile = add(new_profile(), [INDEX], 10)
    for key, (name, start, end) in enumerate([("a", 1, 4), ("", 4, 9)], 1):
        profile.operations[key] = Operation(name, REQUEST, "", 0, start * PERIOD_NS, end * PERIOD_NS)
        profile.spans.append(Span(key, 0, start * PERIOD_NS, end * PERIOD_NS))
    profile = tagged(profile)
    assert by_operation(profile) == {None: 2, "a": 3, "(unnamed request)": 5}
    assert sum(profile.runs.durations) == 10 * PERIOD_NS


def test_a_tag_of_the_same_name_wins():
    profile = new_profile()
    with operation(profile, "found"):
        add(profile, [INDEX], 3, operation="given")
    assert by_operation(tagged(profile)) == {"given": 3}


def record_in_batches(path, log, first, last, rename_at=None):
    """One period of a thread that is in instance 1, with a batch for each ten ticks."""
    step = 10 * PERIOD_NS
    with open(path, "wb") as file:
        writer = RecordingWriter(file)
        for number in range(first, last):
            if number == rename_at:
                log.rename(1, "orders#index")
            batch = as_batch(add(new_profile(), [INDEX])) if number == first else Batch()
            batch.header = batch.header and batch.header._replace(start_unix_ns=10**18 + first * step)
            batch.end_ns = (number - first + 1) * step
            batch.runs = Runs([Run(batch.end_ns - step, step, 10, 0, 1, BUSY, 0)])
            log.add_allocations(1, 7)
            batch.operations, batch.spans = log.take(first * step, (number + 1) * step)
            writer.write(batch)
    return path


def test_a_later_name_reaches_back_even_in_a_file_cut_short(tmp_path):
    log = OperationLog()
    log.begin(0, 0, "GET /orders", REQUEST)
    path = record_in_batches(tmp_path / "a.raw", log, 0, 5, rename_at=3)
    assert by_operation(load([path], keep_times=False)) == {"orders#index": 50}


def test_an_instance_goes_on_across_rotated_files(tmp_path):
    log = OperationLog()
    log.begin(0, 0, "slow", REQUEST)
    paths = [record_in_batches(tmp_path / f"{first}.raw", log, first, first + 2) for first in (0, 2)]
    (instance,) = OperationAnalysis(load(paths)).instances
    assert (instance.operation.duration_ns, instance.operation.allocated) == (40 * PERIOD_NS, 28)
    assert instance.times.total() == 40 * PERIOD_NS


def test_instances_of_two_recordings_stay_apart(tmp_path):
    path = save(tmp_path / "a.raw", server())
    profile = load([path, path])
    assert [each.seen for each in OperationAnalysis(profile).by_name()] == [2, 4, 2]
    assert profile.operations[5].start_ns == profile.gc[5].time_ns == 200 * PERIOD_NS


def test_while_nothing_runs_the_default_mode_takes_a_thread_in_an_operation():
    active = select(tagged(server()), Selection())
    assert by_operation(active) == {"orders#index": 80, "orders#show": 10, "ExportJob": 90, None: 20}
    assert sum(active.runs.durations) == active.duration_ns


def test_idle_processes_do_not_dilute_a_waiting_request():
    profile = new_profile(Thread(0, 100), Thread(1, 200), Thread(1, 201))
    profile.processes[1] = Process(200)
    add(profile, [SLEEP], 10, 0, BLOCKED | ACTIVE)
    with operation(profile, "other", thread=1):
        add(profile, [POP], 10, 1, BLOCKED)
    with operation(profile, "ran last", thread=2):
        add(profile, [INDEX], 10, 2, BLOCKED | ACTIVE)
    assert by_operation(select(tagged(profile), Selection())) == {"ran last": 10}


@pytest.mark.parametrize(
    ("fields", "samples"),
    [
        ({"state": ("waiting",)}, 90),
        ({"state": ("idle",)}, 400),
        ({"state": ("blocked",)}, 490),
        ({"state": ("gvl-wait", "native")}, 40),
        ({"mode": Mode.BUSY}, 200),
        ({"operation": ("2",)}, 20),
        ({"operation": ("1", "3")}, 80),
        ({"operation": ("b4a577",)}, 100),
        ({"operation": ("/orders",)}, 60),
        ({"operation": ("orders#index",)}, 80),
        ({"operation": ("4",), "from_seconds": 1.5}, 30),
    ],
)
def test_selecting_by_state_and_instance(tmp_path, fields, samples):
    profile = load([save(tmp_path / "a.raw", server())], replace(EVERYTHING, **fields), keep_times=False)
    assert sum(profile.runs.samples) == samples


def test_a_span_of_time_cuts_instances_and_gc_figures():
    profile = select(tagged(server()), replace(EVERYTHING, from_seconds=0.5, to_seconds=0.7))
    first, second = profile.operations.values()
    assert (first.duration_ns, first.began_earlier, first.allocated) == (10 * PERIOD_NS, True, None)
    assert (second.start_ns, second.unfinished) == (10 * PERIOD_NS, True)
    assert [reading.time_ns for reading in profile.gc] == [0, 20 * PERIOD_NS]


def test_the_time_of_each_name_is_split_by_activity():
    analysis = OperationAnalysis(tagged(server()))
    job, index, show = analysis.by_name()
    assert ticks(job.times) == {Activity.RUBY: 10, Activity.IO: 90}
    assert ticks(index.times) == {Activity.RUBY: 40, Activity.DATABASE: 30, Activity.GC: 10}
    assert ticks(show.times) == {Activity.RUBY: 10, Activity.GVL: 10}
    assert (index.seen, index.median_ns, index.operations[0].duration_ns) == (
        2,
        40 * PERIOD_NS,
        60 * PERIOD_NS,
    )
    costs = analysis.costs(analysis.instances[:2])
    assert ticks(costs.lines)["app/models/order.rb:16, in net/http"] == 90
    assert (ticks(costs.queries), ticks(costs.waits)) == ({QUERY: 30}, {"tcp 10.0.0.9:443": 90})


def test_databases_and_waits_for_a_cpu_are_told_without_operations():
    profile = new_profile()
    add(profile, [INDEX, Frame("PG::Connection#exec", kind=Kind.C_METHOD)], 1, status=BLOCKED)
    add(profile, [INDEX], 2, status=BLOCKED, waits_on="tcp 10.0.0.5:6379")
    add(profile, [INDEX, SLEEP], 4, status=BLOCKED)
    add(profile, [INDEX, WAITING_FOR_CPU], 8, status=RUNNING | ACTIVE)
    times = Activities(profile).times(profile.runs)
    assert ticks(times) == {Activity.DATABASE: 3, Activity.IO: 4, Activity.CPU_WAIT: 8}
    assert list(counts(select(profile, Selection(state=("cpu-wait",)))).values()) == [8]
