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
