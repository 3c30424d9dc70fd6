"""The limits on incidents and on metrics, with batches that no test could wait for."""

import os
from contextlib import closing

import pytest

from rbsample.errors import AttachError
from rbsample.output import metrics
from rbsample.output.incidents.rules import Slow
from rbsample.output.incidents.watcher import Watcher
from rbsample.output.present import Present
from rbsample.profile.model import Batch, Header, Process, Thread
from rbsample.profile.operations import Operation, Span

SECOND = 10**9
NO_PID = 1 << 23


def batches(requests, service=lambda _: "shop"):
    """A period for each request, which is a name and its seconds."""
    now_ns = 1_900_000_000 * SECOND
    for key, (name, seconds) in enumerate(requests, 1):
        length_ns = round(seconds * SECOND)
        yield Batch(
            Header(now_ns),
            length_ns,
            processes={1: Process(NO_PID, service=service(key))},
            threads={1: Thread(1)},
            operations={key: Operation(name, "request", "", 1, 0, length_ns)},
            spans=[Span(key, 1, 0, length_ns)],
        )
        now_ns += length_ns


@pytest.mark.parametrize(
    ("usual", "seconds", "is_slow"),
    [
        ([0.05] * 20, 2, True),
        ([0.05] * 20, 0.9, False),
        ([3] * 20, 20, False),
        ([3] * 20, 31, True),
        ([0.05] * 17 + [0.9] * 3, 2, False),
        ([], 9, False),
        ([], 11, True),
    ],
)
def test_slow_is_far_beyond_the_usual_for_that_name(usual, seconds, is_slow):
    rule, present, found = Slow(None), Present(), []
    for batch in batches([*(("search", each) for each in usual), *[("up", 0.05)] * 50, ("search", seconds)]):
        present.add(batch)
        found = list(rule.check(batch, present))
    assert bool(found) == is_slow


def test_a_storm_of_incidents_is_counted_but_only_a_few_are_saved(tmp_path, monkeypatch):
    def no_snapshot(_):
        raise AttachError("gone")

    saved, present, noticed = [], Present(), 0
    monkeypatch.setattr(
        Watcher, "_write", lambda _, incident, periods: saved.append(list(map(os.close, periods)))
    )
    with open(os.devnull) as raw, closing(Watcher(tmp_path, 1, no_snapshot, False, print, print)) as watcher:
        for batch in batches([("search", 2), ("up", 0.5), *[("up", 0.9)] * 11] * 40):  # which takes 8 minutes
            present.add(batch)
            noticed += watcher.add(batch, present, raw.fileno()).total()
    assert (noticed, len(saved), watcher.not_saved) == (40, 6, 34)


def test_labels_are_bounded_and_no_time_is_lost():
    requests = [(f"GET /{number}", 0.5) for number in range(600)]
    present = Present()
    with closing(metrics.Metrics(("127.0.0.1", 0), dict)) as served:
        for batch in batches(requests, lambda key: f"service{max(key, 300)}"):
            present.add(batch)
            served.add(batch, present, {})
        (family,) = (each for each in served.collect() if each.name == "rbsample_operation_seconds")
    assert sum(each.value for each in family.samples) == 300
    assert len({each.labels["service"] for each in family.samples}) == metrics.MAX_SERVICES + 1
    assert (
        sum(each.labels["service"] == "service300" for each in family.samples) == metrics.MAX_OPERATIONS + 1
    )
