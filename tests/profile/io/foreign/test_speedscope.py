import json

import pytest

from rbsample.errors import RecordingError
from rbsample.profile.analysis.selection import EVERYTHING
from rbsample.profile.io.loading import load
from tests.support import readers
from tests.support.profiles import counts, render, shop


def loaded(tmp_path, profile, encoding="utf-8"):
    document = {
        "shared": {"frames": [{"name": "a", "file": "a.rb", "line": 1}, {"name": "b"}]},
        "profiles": [profile],
    }
    (tmp_path / "a.json").write_text(json.dumps(document, indent=2), encoding)
    return load([tmp_path / "a.json"])


def evented(*events):
    events = [{"type": kind, "frame": frame, "at": at} for kind, frame, at in events]
    return {"type": "evented", "unit": "milliseconds", "startValue": 100, "events": events}


def test_our_own_comes_back_with_its_times(tmp_path):
    (tmp_path / "a.json").write_bytes(render(shop(), "speedscope", EVERYTHING))
    profile = load([tmp_path / "a.json"])
    assert len(profile.threads) == 3
    assert [line[:17] for line in render(profile, "summary").splitlines()] == [
        line[:17] for line in render(shop(), "summary", EVERYTHING).splitlines()
    ]
    assert sum(profile.runs.durations) == 3 * 10**9
    readers.speedscope_document(render(profile, "speedscope"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_events_keep_their_times_and_gaps(tmp_path, encoding):
    events = evented(("O", 0, 100), ("O", 1, 102), ("C", 1, 108), ("C", 0, 108), ("O", 1, 120), ("C", 1, 124))
    profile = loaded(tmp_path, events, encoding)
    assert [(run.start_ns / 1e6, run.duration_ns / 1e6) for run in profile.runs] == [(0, 2), (2, 6), (20, 4)]
    assert counts(profile) == {"a": 1, "a;b": 2, "b": 1}


def test_weights_with_no_unit_are_counts(tmp_path):
    profile = loaded(
        tmp_path, {"type": "sampled", "unit": "none", "samples": [[0], [0, 1]], "weights": [3, 4]}
    )
    assert counts(profile) == {"a": 3, "a;b": 4}


@pytest.mark.parametrize(
    "events",
    [[("O", 0, 100)], [("O", 0, 100), ("C", 1, 101)], [("O", 0, 105), ("C", 0, 101)], [("O", 2, 100)]],
)
def test_events_that_make_no_sense_are_refused(tmp_path, events):
    with pytest.raises(RecordingError, match="damaged"):
        loaded(tmp_path, evented(*events))


def test_uneven_weights_are_written_as_times(tmp_path):
    sampled = {"type": "sampled", "unit": "milliseconds", "samples": [[0], [1]] * 2 + [[1]]}
    profile = loaded(tmp_path, {**sampled, "weights": [10, 240, 20, 240, 490]})
    assert render(profile, "collapsed") == b"a - a.rb:1 30\nb 970\n"
    (tmp_path / "firefox.json").write_bytes(render(profile, "firefox"))
    with readers.firefox_profiler(tmp_path / "firefox.json") as ask:
        assert readers.firefox_counts(ask, 1)[0] == {"a": 30, "b": 970}


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ('{"shared": {"frames": []},\n "profiles": [],}', "line 2, column"),
        ('{"shared": {"frames": []}, "profiles": [7]}', "a profile is missing or of the wrong type"),
    ],
)
def test_a_slip_in_editing_is_pointed_out(tmp_path, text, fault):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(RecordingError, match=fault) as refusal:
        load([tmp_path / "a.json"])
    assert "edited" in refusal.value.advice
