"""Each format's real reader finds the counts that the profile has."""

import json
from collections import Counter

import pytest

from rbsample.formats.registry import FORMATS
from rbsample.profile.analysis.names import display_name, file_of
from rbsample.profile.analysis.selection import Selection, select
from rbsample.profile.io.loading import load
from tests.support import readers
from tests.support.profiles import HOSTILE_NAMES, hostile, new_profile, render, shop
from tests.support.tools import ROOT


def recorded():
    return load([ROOT / "tests" / "profile" / "io" / "fixtures" / "version1.raw"])


@pytest.fixture(params=[shop, hostile, recorded])
def profile(request):
    return request.param()


@pytest.fixture
def active(profile):
    return select(profile, Selection())


@pytest.fixture
def written(profile, tmp_path):
    def written(format_name):
        path = tmp_path / f"profile{FORMATS[format_name].extension}"
        path.write_bytes(render(profile, format_name))
        return path

    return written


def test_pprof(active, written):
    assert readers.pprof_counts(written("pprof")) == readers.expected(active)


def test_callgrind(active, written):
    own, total = Counter(), Counter({"???:(all)": sum(active.runs.samples)})
    for run in active.runs:
        places = [f"{file_of(f) or '???'}:{display_name(f)}" for f in active.stacks.frames_of(run.stack)]
        own[places[-1]] += run.samples
        total.update(dict.fromkeys(places, run.samples))
    path = written("callgrind")
    assert readers.callgrind_counts(path) == own
    assert readers.callgrind_counts(path, inclusive="yes") == total


def test_collapsed(active, written):
    path = written("collapsed")
    assert readers.flamegraph_pl_total(path) == sum(active.runs.samples)
    depths = {len(active.stacks.frame_ids(stack)) for stack in active.runs.stacks}
    assert {line.count(";") + 1 for line in path.read_text().splitlines()} == depths
    assert render(load([path]), "collapsed") == path.read_bytes()


def test_flamegraph(profile, active):
    assert readers.svg_counts(render(profile, "flamegraph", min_width=0)) == readers.expected(active)[0]


def test_speedscope(profile, active):
    document = readers.speedscope_document(render(profile, "speedscope"))
    found, wanted = Counter(), Counter()
    for thread in document["profiles"]:
        for stack, weight in zip(thread["samples"], thread["weights"], strict=True):
            found[tuple(document["shared"]["frames"][frame]["name"] for frame in stack)] += weight
    for run in active.runs:
        wanted[tuple(map(display_name, active.stacks.frames_of(run.stack)))] += run.duration_ns
    assert found == wanted
    assert len({thread["name"] for thread in document["profiles"]}) == len(set(active.runs.threads))


def test_firefox(profile, active, written):
    with readers.firefox_profiler(written("firefox")) as ask:
        own, _ = readers.firefox_counts(ask, len(set(profile.runs.threads)))
    assert own == readers.expected(active)[0]


@pytest.mark.parametrize("format_name", ["summary", "summary-by-line", "collapsed", "callgrind"])
def test_text_formats_hold_nothing_that_drives_a_terminal(format_name):
    text = render(hostile(), format_name, Selection(by_process=True, by_thread=True)).decode()
    assert text.replace("\n", "").isprintable()
    assert all(name.replace(";", r"\x3b") in text.replace(";", r"\x3b") for name in HOSTILE_NAMES)


def test_every_format_can_hold_no_samples(tmp_path):
    written = {name: render(new_profile(), name) for name in FORMATS}
    assert written["collapsed"] == b""
    assert b"No samples." in written["flamegraph"]
    assert readers.svg_tooltips(written["flamegraph"]) == []
    assert readers.speedscope_document(written["speedscope"])["profiles"] == []
    assert json.loads(written["firefox"])["threads"] == []
    (tmp_path / "empty.pb.gz").write_bytes(written["pprof"])
    assert "samples/count wall/nanoseconds" in readers.pprof(tmp_path / "empty.pb.gz", "-raw")
