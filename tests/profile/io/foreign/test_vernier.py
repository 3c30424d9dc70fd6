import gzip
import json
from pathlib import Path

import pytest

from rbsample.profile.analysis.origins import source_of
from rbsample.profile.analysis.selection import Selection
from rbsample.profile.io.loading import load
from rbsample.profile.modes import Mode
from tests.support import readers

FIXTURE = Path(__file__).parent / "fixtures" / "vernier.json"


def by_name(mode):
    own_and_total = readers.expected(load([FIXTURE], Selection(mode)))
    return tuple(
        {name.removesuffix(" [c function]"): n for name, n in each.items()} for each in own_and_total
    )


def test_samples_are_those_that_vernier_view_lists():
    listed = {
        "Kernel#sleep": 8,
        "String#upcase": 5,
        "String#*": 1,
        "Object#spin": 1,
        "Process.clock_gettime": 1,
    }
    assert by_name(Mode.ACTIVE)[0] == listed
    assert load([FIXTURE]).duration_ns == pytest.approx(1e8, rel=0.1)


def test_cpu_mode_agrees_with_the_firefox_profiler_which_leaves_out_idle_samples():
    with readers.firefox_profiler(FIXTURE) as ask:
        assert readers.firefox_counts(ask, 1) == by_name(Mode.CPU)


@pytest.mark.parametrize(
    ("path", "library"), [("gem:rack-3.1.8:lib/rack.rb", "rack"), ("rubylib:3.4.8:json/common.rb", "json")]
)
def test_its_short_paths_still_tell_the_library(tmp_path, path, library):
    text = FIXTURE.read_text().replace('"program.rb"', json.dumps(path))
    (tmp_path / "a.json.gz").write_bytes(gzip.compress(text.encode()))
    frames = load([tmp_path / "a.json.gz"]).stacks.frames
    assert {source_of(frame.path).library for frame in frames if frame.name == "Object#spin"} == {library}
