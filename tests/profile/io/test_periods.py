"""The periods of a --rotate recording, joined again."""

from itertools import permutations

import pytest

from rbsample.profile.io.loading import load
from rbsample.profile.model import TICKS, Header
from rbsample.profile.operations import REQUEST, OperationLog
from tests.support.profiles import INDEX, PERIOD_NS, add, new_profile, render, save

SECOND_NS = 10**9
START_NS = 1_700_000_000 * SECOND_NS


def periods(folder, recording="a", start_ns=START_NS, gap_ns=0):
    """Three periods of a second. One request lasts through them, and another begins as the first ends."""
    log, paths = OperationLog(), []
    for number in range(3):
        profile, origin_ns = add(new_profile(), [INDEX], 100), number * (SECOND_NS + gap_ns)
        profile.header = Header(start_ns + origin_ns, PERIOD_NS, recording, number if recording else 0)
        if number == 0:
            long = log.begin(0, SECOND_NS // 2, "GET /", REQUEST)
            short = log.begin(0, SECOND_NS, "short", REQUEST)
            profile.processes[0] = profile.processes[0]._replace(start_ns=SECOND_NS // 4)
        elif number == 1:
            log.rename(long, "long")
            log.end(short, origin_ns + SECOND_NS // 10)
        else:
            log.end(long, origin_ns + SECOND_NS // 2, cut_off=True)
            profile.processes[0] = profile.processes[0]._replace(command="retitled", end_ns=SECOND_NS // 2)
        profile.operations, profile.spans = log.take(origin_ns, origin_ns + SECOND_NS)
        paths.append(save(folder / f"{recording}{start_ns}-{number}.raw", profile))
    return paths


def instances(paths):
    found = load(paths).operations.values()
    return [(each.name, each.duration_ns / 1e9, each.began_earlier, each.unfinished) for each in found]


WHOLE = [("long", 2.0, False, False), ("short", 0.1, False, False)]


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_in_any_order_they_give_the_instances_of_one_recording(tmp_path, order):
    paths = periods(tmp_path)
    assert instances([paths[number] for number in order]) == WHOLE


def test_ids_ends_and_processes_are_those_of_one_recording(tmp_path):
    profile = load(periods(tmp_path))
    assert {key: each.cut_off for key, each in profile.operations.items()} == {1: True, 2: False}
    assert [(each.start_ns / 1e9, each.end_ns / 1e9) for each in profile.processes.values()] == [(0.25, 2.5)]


def test_a_gap_between_periods_is_kept(tmp_path):
    assert instances(periods(tmp_path, gap_ns=SECOND_NS))[0] == ("long", 4.0, False, False)


def test_periods_that_were_stored_without_an_id_are_joined(tmp_path):
    assert instances(periods(tmp_path, "")) == WHOLE


@pytest.mark.parametrize("recording", ["a", ""])
def test_nothing_is_joined_across_a_missing_period(tmp_path, recording):
    first, _, last = periods(tmp_path, recording)
    pieces = [("GET /", 0.5, False, True), ("short", 0, False, True), ("long", 0.5, True, False)]
    assert instances([first, last]) == pieces


def test_recordings_are_not_joined_to_one_another(tmp_path):
    ours, theirs = periods(tmp_path), periods(tmp_path, "b")
    assert instances([path for pair in zip(ours, theirs, strict=True) for path in pair]) == WHOLE * 2
    assert len(instances([ours[0], theirs[1]])) == 4


def test_periods_of_several_rates_give_their_average(tmp_path):
    for number, rate in enumerate((100, 10)):
        profile = add(new_profile(), [INDEX], 100)
        profile.header = Header(START_NS + number * SECOND_NS, SECOND_NS // rate, "a", number)
        profile.counters[TICKS] = rate
        save(tmp_path / f"{number}.raw", profile)
    for name in ("markdown", "flamegraph"):
        assert b"55.0 Hz on average" in render(load([tmp_path]), name)


def test_an_instance_does_not_last_through_a_slow_tick_at_the_end_of_a_batch():
    log = OperationLog()
    earlier, later = log.begin(0, 10, "earlier", REQUEST), log.begin(1, 220, "later", REQUEST)
    operations, _ = log.take(0, 230, unseen_ns=200)
    assert (operations[earlier].end_ns, operations[later].end_ns) == (30, 230)
